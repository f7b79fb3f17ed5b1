//! The choice of kernel.
//!
//! Whatever decides the order of a sum is decided here, from the layouts of the whole product and the instruction set.
//! The drivers then compute any block of C to the same bits, however threads and caches cut it up.

use polyblas_backend::BlockFormat;
use polyblas_backend::exhaustive::Float;

use super::kernels::KernelRecord;
use super::matrix::{Layout, bytes, size};
use super::panels::WIDENED_STEPS;
use crate::caches::Caches;
use crate::pieces::Pieces;
use crate::spread::WORK_PER_THREAD;

const TYPICAL: Caches = Caches::TYPICAL;

/// The name of the kernel for small products, which needs no plan.
pub(super) const SMALL: &str = "small";

/// An output of at most this many elements gives threads too little to share, so its sums are split along k.
const SPLIT_OUTPUT: usize = 8192;

/// The fewest steps of k in one part of a split sum, and the most parts.
const SPLIT_STEPS: usize = 1024;
const SPLIT_PARTS: usize = 32;

/// The layouts of one product. If B is packed, its strides are those of a panel.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub a: Layout,
    pub b: Layout,
    pub c: Layout,
    pub b_form: Form,
}

/// How B is stored.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Strided,
    Packed,
    Quantised { format: BlockFormat, allows_int8: bool },
}

impl Shape {
    fn sizes(&self) -> [usize; 3] {
        [self.c.rows, self.c.cols, self.a.cols]
    }

    fn t(&self) -> Self {
        Self { a: self.b.t(), b: self.a.t(), c: self.c.t(), ..*self }
    }

    pub fn work(&self) -> usize {
        work(self.sizes(), self.c.float)
    }
}

/// The cost of an m × n × k product in the units of [`WORK_PER_THREAD`]. A thin product waits for memory, so it counts as
/// a thicker one.
pub(super) fn work(sizes: [usize; 3], float: Float) -> usize {
    let [m, n, k] = sizes.map(|len| len.saturating_add(3));
    m.saturating_mul(n).saturating_mul(k).saturating_mul(size(float).max(4))
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Method {
    /// For one row, or a very short sum: each row of C is a combination of rows of B.
    Axpys,
    /// Inner products of a few rows at a time with each column of B.
    Dots,
    /// The same for up to `rows` rows at once, which share vectors.
    InterleavedDots { rows: usize },
    /// Tiles over a few rows of a large B at a time, in place.
    StreamedTiles,
    /// The tiles of small products, over strips of B that stay in the L1 cache.
    CachedTiles,
    /// Tiles over blocks of a B that is small, used once, or packed by the caller.
    TilesInPlace,
    /// Tiles over blocks of B, each packed just before its use.
    PackingTiles,
    /// Tiles on integers, over quantised weights and a rounded A.
    Int8Tiles,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub method: Method,
    /// Whether `Cᵀ = Bᵀ·Aᵀ` is computed. The other fields speak of that product.
    pub transposes: bool,
    /// The parts of k that threads share.
    pub parts: usize,
    /// KC: the most steps of k that are summed in registers.
    kc: usize,
    /// Whether tiles read A from a packed copy, because of its strides.
    pub packs_a: bool,
    /// Whether the few columns past the last whole vector are inner products, not a mostly empty vector.
    pub dots_for_leftover: bool,
}

impl Plan {
    /// The plan that is estimated to take the fewest cycles.
    pub fn new(shape: &Shape, record: &KernelRecord) -> Self {
        match shape.b_form {
            Form::Strided => {}
            Form::Packed => return Self::for_packed(shape, record),
            Form::Quantised { format, allows_int8 } => {
                let is_int8 = allows_int8 && record.int8(format).is_some();
                let method = if is_int8 { Method::Int8Tiles } else { Method::PackingTiles };
                return Self {
                    packs_a: !shape.a.has_dense_rows(),
                    ..Self::of(method, WIDENED_STEPS)
                };
            }
        }
        let (mut best, mut fewest) =
            (Self { packs_a: true, ..Self::of(Method::PackingTiles, record.kc) }, f32::INFINITY);
        let mut consider = |candidate: Option<(Self, f32)>, transposes| {
            if let Some((plan, cycles)) = candidate.filter(|(_, cycles)| *cycles < fewest) {
                (best, fewest) = (Self { transposes, ..plan }, cycles);
            }
        };
        let transposed = shape.t();
        // Whole vectors and several strips, all in place, leave nothing to gain.
        let [m, n, k] = shape.sizes();
        let is_in_place = shape.b.has_dense_rows() && shape.c.has_dense_rows();
        if is_in_place
            && m > 18
            && n >= 2 * record.lanes
            && (5..=96).contains(&k)
            && is_cached(shape, record)
        {
            return Self::of(Method::CachedTiles, k);
        }
        // A row that lies in place along a row of C gains nothing as a column.
        let is_row = |shape: &Shape| shape.c.rows == 1 && shape.b.has_dense_rows();
        if !is_row(&transposed) || is_row(shape) {
            consider(Some(Self::tiles(shape, record)), false);
        }
        if !is_row(shape) {
            consider(Some(Self::tiles(&transposed, record)), true);
        }
        consider(Self::dots(shape, record), false);
        consider(Self::dots(&transposed, record), true);
        Self { parts: parts(shape), ..best }
    }

    const fn of(method: Method, kc: usize) -> Self {
        Self { method, transposes: false, parts: 1, kc, packs_a: false, dots_for_leftover: false }
    }

    /// Nothing that sets the order of a sum depends on m, so each row gets the bits that it would get alone.
    fn for_packed(shape: &Shape, record: &KernelRecord) -> Self {
        let Shape { a, b, .. } = shape;
        let most_rows = if record.is_wide() { 24 } else { 64 };
        let widens_cheaply = a.rows <= most_rows && record.packs_as_it_reads(b.float);
        let is_in_place = b.float == record.scalar || widens_cheaply;
        let method = if is_in_place { Method::TilesInPlace } else { Method::PackingTiles };
        Self { packs_a: !a.has_dense_rows(), ..Self::of(method, 1024 * record.kr) }
    }

    /// The plan that adds up rows of B, and its cycles, where it beats tiles.
    fn axpys(shape: &Shape, record: &KernelRecord) -> Option<(Self, f32)> {
        let (Shape { b, c, .. }, [m, n, k]) = (shape, shape.sizes());
        let KernelRecord { lanes, scalar, .. } = *record;
        let is_in_place = b.has_dense_rows() && record.has_axpys(b.float);
        let is_short = record.has_axpys(scalar) && k <= if m == 1 { 32 } else { 4 };
        let least_vectors = if m == 1 { 8 } else { 16 };
        if k == 0 || n < least_vectors * lanes || !(is_short || m == 1 && is_in_place) {
            return None;
        }
        let vectors = real(m) * real(record.vectors(n));
        let b_copy = if is_in_place { 0.0 } else { copy_cycles(b, scalar) };
        let cycles = vectors * (0.7 * real(k) + 1.0) + b_copy + 2.0 * copy_cycles(c, scalar);
        Some((Self::of(Method::Axpys, 4096), cycles))
    }

    /// The best plan with dense rows in B, and its cycles.
    fn tiles(shape: &Shape, record: &KernelRecord) -> (Self, f32) {
        if let Some(axpys) = Self::axpys(shape, record) {
            return axpys;
        }
        let (Shape { a, b, c, .. }, [m, n, k]) = (shape, shape.sizes());
        let KernelRecord { lanes, nr, scalar, .. } = *record;
        let (method, kc) = tile_method(shape, record);
        let a_is_near = a.col_stride.unsigned_abs() <= 128 || k <= 16 || a.bytes() <= TYPICAL.l1;
        // A copy of A must be reread often enough to repay itself.
        let is_read_once = n <= nr && k <= 64 || n.saturating_mul(k) <= 2048;
        let is_few_reads = method != Method::PackingTiles && (m <= 8 || n <= 4 * nr && a_is_near);
        let reads_strided_a =
            b.float == scalar && a.has_dense_cols() && (is_read_once || is_few_reads);
        let packs_a = !a.has_dense_rows() && !reads_strided_a;
        let leftover = n & (lanes - 1);
        let dots_for_leftover = (1..=record.dot_rows(scalar).min(lanes / 2)).contains(&leftover)
            && k >= 12 * lanes
            && m > 3
            && n > if m > 64 { lanes } else { nr }
            && (a.has_dense_rows() || packs_a)
            && method != Method::StreamedTiles;

        let is_cached =
            method != Method::StreamedTiles && !dots_for_leftover && is_cached(shape, record);
        let (method, packs_a) =
            if is_cached { (Method::CachedTiles, false) } else { (method, packs_a) };

        // Two vectors are multiplied in a cycle, but a tile takes four cycles a step however few sums it has.
        let strips = record.strips(m, n);
        let tiled = if dots_for_leftover { n - leftover } else { n };
        let (whole, edge_vectors) = (tiled & !(nr - 1), record.vectors(tiled & (nr - 1)));
        let across = whole >> record.tile_cols(m).trailing_zeros();
        let [m, n, k, strips, whole, edge_vectors, across, tiled, lanes] =
            [m, n, k, strips, whole, edge_vectors, across, tiled, lanes].map(real);
        let edges = edge_vectors.min(1.0);
        // With one wide vector across, the loads of A take longer than the arithmetic.
        let edge_step = if record.is_wide() { 0.7 * m } else { 0.0 }.max(4.0 * strips);
        let step = (m * whole / lanes / 2.0).max(4.0 * strips * across)
            + (m * edge_vectors / 2.0).max(edge_step * edges)
            + m * (n - tiled) / lanes * 0.8;
        let stores = m * (whole / lanes + 3.0 * edges) + 12.0 * strips * (across + edges);
        let a_copy =
            if a.has_dense_rows() || packs_a { copy_cycles(a, scalar) } else { 0.05 * step * k };
        let b_copy =
            if method == Method::PackingTiles || is_cached { copy_cycles(b, scalar) } else { 0.0 };
        let cycles = step * real(record.packed_len(shape.a.cols))
            + stores
            + a_copy
            + b_copy
            + 2.0 * copy_cycles(c, scalar);
        (Self { packs_a, dots_for_leftover, ..Self::of(method, kc) }, cycles)
    }

    /// The best plan with inner products, and its cycles.
    fn dots(shape: &Shape, record: &KernelRecord) -> Option<(Self, f32)> {
        let (Shape { a, b, c, .. }, [m, n, k]) = (shape, shape.sizes());
        let KernelRecord { lanes, scalar, .. } = *record;
        let is_in_place = b.has_dense_cols() && record.dot_rows(b.float) != 0;
        let float = if is_in_place { b.float } else { scalar };
        let most_rows = record.dot_rows(float);
        // All the rows of a block of A are packed together.
        if most_rows == 0 || m > 64 || k < lanes {
            return None;
        }
        let groups = if m <= most_rows { 1 } else { m.div_ceil(most_rows) };
        let rows = if groups == 1 { m } else { m.div_ceil(groups) };
        let cols = record.dot_cols(float, rows);
        let (tiles, sums) = (real(groups) * real(n.div_ceil(cols)), real(rows * cols));
        let vectors = real(record.vectors(record.packed_len(k)));
        // Several groups of rows no longer find both operands in the L1 cache.
        let (regrouping, per_sum) = if record.is_wide() { (1.35, 5.0) } else { (1.2, 2.0) };
        let step = (sums / 2.0).max(4.5) * if groups > 1 { regrouping } else { 1.0 };
        let b_copy = if is_in_place {
            0.0
        } else {
            copy_cycles(&b.t(), scalar).max(0.2 * real(n) * real(k))
        };
        let c_copy = if c.float == scalar { 0.0 } else { copy_cycles(c, scalar) };
        let copies = copy_cycles(a, scalar) + b_copy + c_copy;
        let cycles = tiles * (vectors * step + 15.0 + per_sum * sums) + copies;
        let kc = (64 << 10) / bytes(scalar, m.min(8), 1) * record.kr;
        let kc = if is_in_place { kc } else { 512 };
        let plain = (Self::of(Method::Dots, kc), cycles);

        let interleaves = groups > 1 && is_in_place && b.float == scalar;
        let Some(rows) = record.interleaved_rows(m).filter(|_| interleaves) else {
            return Some(plain);
        };
        let kc = (128 << 10) / bytes(scalar, rows, 1);
        let method = Method::InterleavedDots { rows };
        let [rows, n, k] = [rows, n, k].map(real);
        let cycles = rows * ((n + 2.0) * (vectors / 2.0 + 5.0) + 0.5 * k) + copies;
        Some(if cycles < plain.1 { (Self::of(method, kc), cycles) } else { plain })
    }

    /// The pieces of a sum over `k` that are formed in registers.
    pub fn steps(&self, k: usize) -> Pieces {
        Pieces::at_most(k, self.kc, if self.method == Method::StreamedTiles { 2 } else { 32 })
    }

    pub fn name(&self, record: &KernelRecord) -> &'static str {
        Self::name_of(self.method, record.kr > 1, self.parts > 1)
    }

    pub fn name_of(method: Method, has_pairs: bool, is_split: bool) -> &'static str {
        macro_rules! qualified {
            ($name:literal) => {
                match (has_pairs, is_split) {
                    (false, false) => $name,
                    (false, true) => concat!($name, ", split along k"),
                    (true, false) => concat!($name, " on bf16 pairs"),
                    (true, true) => concat!($name, " on bf16 pairs, split along k"),
                }
            };
        }
        match method {
            Method::Axpys => qualified!("axpys"),
            Method::Dots => qualified!("dots"),
            Method::InterleavedDots { .. } => qualified!("interleaved dots"),
            Method::StreamedTiles => qualified!("streamed tiles"),
            Method::CachedTiles => qualified!("cached tiles"),
            Method::TilesInPlace => qualified!("tiles in place"),
            Method::PackingTiles => qualified!("packing tiles"),
            Method::Int8Tiles => "int8 tiles",
        }
    }
}

/// Whether a strip of B stays in the L1 cache, and the hardware prefetches all else well enough.
fn is_cached(shape: &Shape, record: &KernelRecord) -> bool {
    let (Shape { a, b, c, .. }, [m, n, k]) = (shape, shape.sizes());
    let KernelRecord { nr, scalar, .. } = *record;
    if !record.has_cached_tiles() || a.float != scalar || b.float != scalar {
        return false;
    }
    // The hardware follows only so many streams.
    let is_followed = |matrix: &Layout, streams| k <= streams || matrix.bytes() <= TYPICAL.l2;
    let rows_collide = k > 16
        && m > 8
        && b.row_stride.unsigned_abs().wrapping_mul(size(scalar)).is_multiple_of(1024);
    // A strip has a stream of C in each row, too.
    let c_is_followed = m <= 16 || n <= 4 * nr || c.bytes() <= TYPICAL.l2;
    bytes(scalar, k, nr.min(record.vectors(n) * record.lanes)) <= TYPICAL.l1 * 5 / 4
        && c_is_followed
        && (a.has_dense_rows() || a.has_dense_cols() && is_followed(a, 32))
        && (b.has_dense_cols() || is_followed(b, 16) && !rows_collide)
        && a.bytes().max(b.bytes()).max(c.bytes()) <= TYPICAL.l3 / 8
}

/// How tiles would read B, and their KC.
fn tile_method(shape: &Shape, record: &KernelRecord) -> (Method, usize) {
    let (b, [m, n, k]) = (&shape.b, shape.sizes());
    let KernelRecord { nr, kc, scalar, .. } = *record;
    // With few tiles across, rows of A are hardly reread, and longer runs of them stream better.
    let longer = match record.panels(n) {
        ..=1 => 8,
        2 => 4,
        3..=8 => 2,
        _ => 1,
    };
    let is_scalar = b.float == scalar;
    if !b.has_dense_rows() || !is_scalar && !record.packs_as_it_reads(b.float) {
        return (Method::PackingTiles, longer * kc);
    }
    // So many rows of B fill half of the L1 cache.
    let near_rows = (TYPICAL.l1 / 2) / bytes(b.float, n, 1);
    let is_from_memory = b.bytes() > TYPICAL.l3 / 8;
    let (stream_rows, streams) = match is_from_memory {
        true => (if record.is_wide() { 16 } else { 10 }, 16),
        false => (18, 32),
    };
    let streams = if m <= 3 { 16 } else { streams }.max(near_rows);
    if m <= stream_rows && b.bytes() > TYPICAL.l2 / 2 && n >= 4 * nr && k > streams {
        return (Method::StreamedTiles, streams);
    }
    // Wide vectors that lie across cache lines are slow to load again and again.
    let is_narrow = n <= if record.is_wide() && m > 16 { nr } else { 2 * nr };
    let is_compact = is_narrow && b.row_stride.unsigned_abs() <= 2 * n;
    let two_strips = if record.is_wide() { 16 } else { 8 };
    if m <= two_strips || is_scalar && (b.bytes() <= TYPICAL.l1 || k <= 32 || is_compact) {
        // Wide tiles take B from the L2 cache as it is, so their blocks may fill that.
        let rows = if record.is_wide() { 16 * near_rows } else { near_rows };
        return (Method::TilesInPlace, rows.clamp(256, 8 * kc));
    }
    (Method::PackingTiles, longer * kc)
}

/// Converting a signed number is one instruction, and every length fits one.
fn real(len: usize) -> f32 {
    len as isize as f32
}

/// Roughly what it costs to turn a matrix into dense rows of the scalar type, or back.
fn copy_cycles(matrix: &Layout, scalar: Float) -> f32 {
    let per_byte = match (matrix.has_dense_rows(), matrix.has_dense_cols()) {
        (true, _) if matrix.float == scalar => return 0.0,
        (true, _) => 0.04,
        (_, true) if matrix.rows.min(matrix.cols) >= 4 => 0.11,
        (_, true) => 0.13,
        (false, false) => 0.3,
    };
    per_byte * real(size(scalar)) * real(matrix.rows) * real(matrix.cols)
}

/// The parts of k. Each must repay a thread.
fn parts(shape: &Shape) -> usize {
    let [m, n, k] = shape.sizes();
    // A long row of inner products shares out well by columns.
    let has_many_dots =
        shape.b.has_dense_cols() && n >= 256 || shape.a.has_dense_rows() && m >= 256;
    if m * n > SPLIT_OUTPUT || has_many_dots {
        return 1;
    }
    let most = (k / SPLIT_STEPS).min(shape.work() / (2 * WORK_PER_THREAD));
    1 << most.clamp(1, SPLIT_PARTS).ilog2()
}
