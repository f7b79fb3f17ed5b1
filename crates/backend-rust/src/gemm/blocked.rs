//! The driver of tiles: it keeps the microkernel fed from the caches.
//!
//! A block of KC × NC of B lies in the L2 cache while strips of A pass over it. The first rows of A, the head, take the
//! block one band of columns at a time: their arithmetic hides the packing of each band, and the prefetching of the next.
//! If A has few rows they are all the head, and each band overwrites the last.

use std::iter::once;
use std::ops::Range;

use polyblas_backend::Result;

use super::kernels::{CACHE_LINE, GROUP_COLS, KernelRecord, Prefetch};
use super::matrix::{Buffer, Layout, Matrix, buffers, bytes, padded, size};
use super::panels::{PanelsMut, Source};
use super::plan::{Method, Plan};
use super::product::{Output, Product};
use crate::pieces::Pieces;

/// The strips in the head, and the most that are all taken as the head.
const HEAD_STRIPS: usize = 8;
const MOST_HEAD_STRIPS: usize = 22;

/// The fewest panels in a band.
const BAND_PANELS: usize = 4;

/// How one product is cut up. Nothing here changes the order of a sum.
struct Blocking {
    /// MC rows each.
    slabs: Pieces,
    /// NC columns each. They leave out the `leftover` ones, which are inner products.
    blocks: Pieces,
    leftover: usize,
    head_rows: usize,
    /// The later rows that are packed, prefetched and finished together.
    group_rows: usize,
    band_cols: usize,
    packs_a: bool,
    packs_b: bool,
    /// Whether all of a slab of A, or all of a block of B, stays packed.
    keeps_a: bool,
    keeps_b: bool,
    prefetches_a: bool,
    prefetches_b: bool,
    prefetches_c: bool,
}

impl Blocking {
    fn new(product: &Product<'_>, plan: &Plan, record: &KernelRecord, kc: usize) -> Self {
        let (a, b, [m, n, k]) = (&product.a, product.b.layout(), product.sizes());
        let KernelRecord { caches, scalar, mr, nr, .. } = *record;
        let (line_bytes, granule) = (record.packed_bytes(kc), nr.max(product.b.granule()));
        let leftover = if plan.dots_for_leftover { n & (record.lanes - 1) } else { 0 };
        let packs_b = plan.method == Method::PackingTiles;
        let is_far = |bytes| bytes > caches.l2 / 2;
        // The hardware follows a few rows in place, and the caller's panels while they come from a cache.
        let is_streamed = !packs_b && product.b.granule() > 1;
        let prefetches_b = match is_streamed {
            true => m > mr && b.bytes() > caches.l3 / 2,
            false => is_far(b.bytes()) && (packs_b || kc > 32),
        };
        // The rows of a tile would fall into the same sets of the L1 cache, where B would evict them.
        let rows_collide =
            (a.row_stride.unsigned_abs().wrapping_mul(size(a.float))).is_multiple_of(4096);
        let packs_a =
            plan.packs_a || a.float != scalar || rows_collide && m > 3 && n >= 4 * nr && k >= 64;

        // The hardware follows a few columns that are read in place.
        let prefetches_a = is_far(a.bytes()) && (packs_a || a.has_dense_rows() || kc > 32);

        let fits_head = m <= MOST_HEAD_STRIPS * mr && m * line_bytes <= caches.l2 / 2;
        let is_all_head = fits_head && 2 * n > m;
        let blocks =
            Pieces::at_most(n - leftover, if is_all_head { n } else { record.nc(kc) }, granule);
        let head_rows = match is_all_head {
            true => m,
            false if packs_b || prefetches_b => HEAD_STRIPS * mr,
            false => 0,
        };
        // A group and the next, which is prefetched, share the L2 cache with B. A transposed one has whole cache lines.
        let fewest_rows = if a.has_dense_rows() { 48 } else { 3 * CACHE_LINE } / size(scalar);
        let row_bytes = line_bytes + bytes(scalar, blocks.longest(), 1);
        let group_bytes = match packs_a {
            true => caches.l1 / 2,
            false if prefetches_a => 2 * caches.l1,
            false => 4 * caches.l1,
        };
        let band_bytes = if packs_b || kc > 32 { caches.l1 / 2 } else { caches.l2 / 4 };
        let fewest_band_cols = match product.b.granule() {
            // Runs that are long enough to stream.
            1 => BAND_PANELS * nr,
            // The caller's panels are such runs as they are. One strip never rereads them, so it takes many whole tiles.
            _ if !packs_b && m <= mr => 1536,
            _ => (BAND_PANELS * nr).min(64),
        };
        Self {
            slabs: Pieces::at_most(m, if blocks.len() == 1 { m } else { record.mc(kc) }, mr),
            blocks,
            leftover,
            head_rows,
            group_rows: fewest_rows.max(group_bytes / row_bytes),
            band_cols: (band_bytes / line_bytes)
                .max(1)
                .next_multiple_of(fewest_band_cols.max(record.tile_cols(m)).max(GROUP_COLS)),
            packs_a,
            packs_b,
            keeps_a: packs_a && blocks.len() > 1,
            keeps_b: packs_b && !is_all_head,
            prefetches_a,
            prefetches_b,
            prefetches_c: is_far(product.output.c.bytes()),
        }
    }

    /// The rows of the head, which leaves no lone strip.
    fn head(&self, m: usize, record: &KernelRecord) -> usize {
        if self.head_rows != 0 && m < self.head_rows + record.mr { m } else { self.head_rows }
    }
}

struct Driver<'a> {
    record: &'a KernelRecord,
    blocking: Blocking,
    a_buffer: Buffer<'a>,
    b_buffer: Buffer<'a>,
    leftover_buffer: Buffer<'a>,
}

/// Computes a product whose C has dense rows of the scalar type.
pub(super) fn blocked(product: &Product<'_>, plan: &Plan, record: &KernelRecord) -> Result<()> {
    let ([_, n, k], scalar) = (product.sizes(), record.scalar);
    let steps = plan.steps(k);
    let blocking = Blocking::new(product, plan, record, steps.longest());
    let (depth, slab_rows) = (record.packed_len(steps.longest()), blocking.slabs.longest());
    let a_rows = match (blocking.packs_a, blocking.keeps_a) {
        (false, _) => 0,
        (true, true) => slab_rows,
        (true, false) => slab_rows.min(blocking.group_rows.max(blocking.head_rows) + record.mr),
    };
    let b_cols = match (blocking.packs_b, blocking.keeps_b) {
        (false, _) if product.b.layout().float == scalar => 0,
        (false, _) => record.nr,
        (true, true) => padded(scalar, blocking.blocks.longest() + record.nr),
        (true, false) => padded(scalar, blocking.band_cols.min(n + record.nr)),
    };
    let (row_len, mut scratch) = (padded(scalar, depth), None);
    let lens = [depth * b_cols, a_rows * row_len, blocking.leftover * row_len];
    let [b_buffer, a_buffer, leftover_buffer] = buffers(&mut scratch, scalar, lens)?;
    let driver = Driver { record, blocking, a_buffer, b_buffer, leftover_buffer };

    for rows in driver.blocking.slabs.iter() {
        let slab = product.block(rows, 0..n);
        for steps in steps.iter() {
            for cols in driver.blocking.blocks.iter() {
                driver.block(&slab, &steps, &cols);
            }
        }
    }
    Ok(())
}

/// The range that follows `range` and is as long, up to `end`.
fn after(range: &Range<usize>, end: usize) -> Range<usize> {
    range.end..end.min(range.end + range.len())
}

impl<'a> Driver<'a> {
    /// Adds the product of a slab of A and one block of B.
    fn block(&self, slab: &Product<'_>, steps: &Range<usize>, cols: &Range<usize>) {
        let (Self { record, blocking, .. }, [m, n, k]) = (self, slab.sizes());
        let (output, depth) = (slab.output.for_steps(steps, k), record.packed_len(steps.len()));
        let leftover_cols = n - blocking.leftover..n;
        let leftover =
            slab.b.as_matrix().filter(|_| cols.start == 0 && blocking.leftover != 0).map(|b| {
                record
                    .pack_a(b.block(steps.clone(), leftover_cols.clone()).t(), self.leftover_buffer)
            });
        let b = slab.b.block(steps.clone(), cols.clone());
        let kept = blocking.keeps_b.then(|| self.panels(&b.layout()));
        let kept_a = blocking.keeps_a.then(|| self.a_buffer.matrix(m, depth));

        let head = blocking.head(m, record);
        let groups = Pieces::at_most(
            m - head,
            blocking.group_rows,
            record.tile_rows(record.scalar, cols.len()),
        );
        let later = groups.iter().map(|rows| rows.start + head..rows.end + head);
        for rows in once(0..head).chain(later).filter(|rows| !rows.is_empty()) {
            let source = slab.a.block(rows.clone(), steps.clone());
            let a = match kept_a.map(|kept| kept.block(rows.clone(), 0..depth)) {
                Some(packed) if cols.start == 0 => {
                    record.pack(source.t(), packed.t());
                    *packed
                }
                Some(packed) => *packed,
                None if blocking.packs_a => record.pack_a(source, self.a_buffer),
                None => source,
            };
            let group = output.block(rows.clone(), cols.clone());
            if rows.end <= head {
                self.head(a, slab.b, steps, cols, kept, &group);
            } else {
                let mut prefetch = Prefetch { c: blocking.prefetches_c, ..Prefetch::NOTHING };
                if blocking.prefetches_a {
                    let is_last_block = cols.end == leftover_cols.start;
                    let next_rows = if rows.end < m { after(&rows, m) } else { 0..rows.len() };
                    let next = match kept_a {
                        _ if rows.end == m && is_last_block => {
                            slab.a.block(next_rows, after(steps, k))
                        }
                        Some(kept) if cols.start > 0 || rows.end == m => {
                            *kept.block(next_rows, 0..depth)
                        }
                        _ => slab.a.block(next_rows, steps.clone()),
                    };
                    let calls = record.lookahead_calls([rows.len(), cols.len(), steps.len()]);
                    prefetch.lookahead = next.lookahead(calls);
                }
                match kept {
                    Some(panels) => record.tiles(a, &panels, &group, &mut prefetch),
                    None => tiles_in_place(record, a, b, &group, self.b_buffer, &mut prefetch),
                }
                record.finish(&group);
            }
            if let Some(columns) = leftover {
                let output = output.block(rows, leftover_cols.clone());
                record.dots(columns, a.t(), &output.t(), None);
                record.finish(&output);
            }
        }
    }

    /// Where a block or band of B is packed to. Few steps make short panels, which are better packed all at once.
    fn panels(&self, b: &Layout) -> PanelsMut<'a> {
        let depth = self.record.packed_len(b.rows);
        match depth <= 32 && !b.has_dense_rows() {
            true => PanelsMut::whole(self.b_buffer.matrix(depth, b.cols)),
            false => PanelsMut::new(self.b_buffer, depth, b.cols, self.record.nr),
        }
    }

    /// Multiplies `a` by a block of `b`, one band at a time, and packs the block into `kept` if it is to stay.
    fn head(
        &self,
        a: Matrix<'_>,
        b: Source<'_>,
        steps: &Range<usize>,
        cols: &Range<usize>,
        kept: Option<PanelsMut<'_>>,
        output: &Output<'_>,
    ) {
        let (Self { record, blocking, .. }, k) = (self, b.layout().rows);
        let band_at = |start: usize| start..cols.end.min(start + blocking.band_cols);
        let calls =
            record.lookahead_calls([a.rows, blocking.band_cols.min(cols.len()), steps.len()]);
        let mut band = band_at(cols.start);
        while !band.is_empty() {
            let mut prefetch = Prefetch { c: blocking.prefetches_c, ..Prefetch::NOTHING };
            if b.granule() > 1 {
                prefetch.lead = Some((8 * CACHE_LINE) as isize);
            }
            if blocking.prefetches_b && calls != 0 {
                let next = match band.end < cols.end {
                    true => b.block(steps.clone(), band_at(band.end)),
                    false => b.block(after(steps, k), band_at(cols.start)),
                };
                prefetch.lookahead = next.lookahead(calls);
            }
            let within = band.start - cols.start..band.end - cols.start;
            let (source, output) =
                (b.block(steps.clone(), band.clone()), output.block(0..a.rows, within.clone()));
            if blocking.packs_b {
                let to = kept.map_or_else(
                    || self.panels(&source.layout()),
                    |kept| kept.block(0..a.cols, within),
                );
                packing_tiles(record, a, source, to, &output, &mut prefetch);
            } else {
                tiles_in_place(record, a, source, &output, self.b_buffer, &mut prefetch);
            }
            record.finish(&output);
            band = band_at(band.end);
        }
    }
}

/// Multiplies by B where it lies. Columns that the kernels cannot read go through `spare`, which holds one panel.
#[inline]
pub(super) fn tiles_in_place(
    record: &KernelRecord,
    a: Matrix<'_>,
    b: Source<'_>,
    output: &Output<'_>,
    spare: Buffer<'_>,
    prefetch: &mut Prefetch,
) {
    let (Layout { rows, cols, float, .. }, mut done) = (b.layout(), 0);
    if let Some(panels) = b.in_place() {
        done = record.cols_in_place(float, rows, cols);
        if done == cols {
            return record.tiles(a, &panels, output, prefetch);
        }
        if done != 0 {
            record.tiles(
                a,
                &panels.block(0..rows, 0..done),
                &output.block(0..a.rows, 0..done),
                prefetch,
            );
        }
    }
    while done < cols {
        let panel = done..cols.min(done + record.nr);
        let to = PanelsMut::new(spare, a.cols, panel.len(), record.nr);
        b.block(0..rows, panel.clone()).pack(to, record);
        record.tiles(a, &to, &output.block(0..a.rows, panel.clone()), prefetch);
        done = panel.end;
    }
}

/// Packs B into `to`, and multiplies by it. Where it can, the first strip does both at once.
fn packing_tiles(
    record: &KernelRecord,
    a: Matrix<'_>,
    b: Source<'_>,
    to: PanelsMut<'_>,
    output: &Output<'_>,
    prefetch: &mut Prefetch,
) {
    let (Layout { rows, cols, float, .. }, KernelRecord { mr, nr, .. }) = (b.layout(), *record);
    let whole = record.cols_in_place(float, rows, cols) & !(nr - 1);
    let fuses =
        a.rows >= mr + 4 && a.has_dense_rows() && whole != 0 && record.packs_as_it_reads(float);
    let Some(panels) = b.in_place().filter(|_| fuses) else {
        b.pack(to, record);
        return record.tiles(a, &to, output, prefetch);
    };
    let (first, depth) = (a.block(0..mr, 0..a.cols), 0..a.cols);
    // It waits for the caches as it is, so it leaves the lookahead to the other strips if there are enough.
    let mut alone = Prefetch { lookahead: Prefetch::NOTHING.lookahead, ..*prefetch };
    record.tiles_that_pack(
        first,
        &panels.block(0..rows, 0..whole),
        to.block(depth.clone(), 0..whole),
        &output.block(0..mr, 0..whole),
        if a.rows >= 5 * mr { &mut alone } else { prefetch },
    );
    if whole < cols {
        let edge = to.block(depth.clone(), whole..cols);
        b.block(0..rows, whole..cols).pack(edge, record);
        record.tiles(first, &edge, &output.block(0..mr, whole..cols), prefetch);
    }
    record.tiles(a.block(mr..a.rows, depth), &to, &output.block(mr..a.rows, 0..cols), prefetch);
}
