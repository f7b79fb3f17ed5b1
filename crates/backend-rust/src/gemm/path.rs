//! Choosing the algorithm for a product.
//!
//! Whatever decides the order of a sum is decided here, from the whole product. The drivers then compute any block of
//! C to the same bits, however threads and staging cut it up.

use polyblas_backend::{Result, Scalar};

use super::kernels::{DOT_ROWS, Kernels, TILE_ROWS};
use super::product::{Product, bytes_of};
use super::tuning::{
    BAND_STEPS, BLOCK_STEPS, DOT_A_BYTES, FAR_BYTES, FAR_STREAM, FEW_ROWS, L1_BYTES, NEAR_BYTES,
    NEAR_STREAM, PANEL_ROWS, STREAMED_A_BYTES,
};
use super::{blocked, thin};
use crate::pieces::Pieces;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Algorithm {
    /// One row, or rank 1: each row of C is a combination of rows of B.
    Combine,
    /// Few rows, with B dense along k: inner products.
    Dots,
    /// The same for most of a vector of rows, two steps of k at a time.
    Pairs,
    /// Few rows, with B row-major and large: tiles over a few rows of B at a time.
    Stream,
    /// Tiles over one band of B after another, each packed just before its use, or beforehand by the caller.
    Panels,
    /// Tiles across a block of B, which is packed unless it is small.
    Blocks { packs_b: bool },
}

#[derive(Clone, Copy)]
pub(super) struct Path {
    pub algorithm: Algorithm,
    /// The parts of k that are summed in registers.
    pub steps: Pieces,
    /// Whether the few columns past the last whole vector are inner products, not a mostly empty vector.
    pub dots_for_leftover: bool,
}

/// The product, or its transpose, whichever is faster. C then need not have dense rows.
pub(super) fn oriented<S: Scalar>(product: &Product<S>, kernels: &Kernels<S>) -> Product<S> {
    if product.panels.is_some() {
        return *product;
    }
    let transposed = product.t();
    if moved_elements(&transposed, kernels) < moved_elements(product, kernels) {
        transposed
    } else {
        *product
    }
}

fn suits_dots<S: Scalar>(product: &Product<S>, lanes: usize) -> bool {
    let Product { m, n, k, a, b, .. } = *product;
    // The transposed product is faster unless it would leave many lanes empty.
    let few_rows = m <= lanes.clamp(DOT_ROWS, FEW_ROWS) && k >= 2 * lanes * m.min(DOT_ROWS)
        || 2 * m < 3 * lanes && k >= 32 * lanes;
    let fills_tiles = |len: usize| len.wrapping_neg() % (2 * lanes) <= len / 8;
    let small_output = a.has_dense_rows()
        && m <= 4 * FEW_ROWS
        && n <= 8 * FEW_ROWS
        && k >= 64 * lanes
        && !fills_tiles(m)
        && !fills_tiles(n);
    b.has_dense_cols() && (few_rows || small_output)
}

/// Roughly what a product costs beyond its arithmetic, in elements moved.
fn moved_elements<S: Scalar>(product: &Product<S>, kernels: &Kernels<S>) -> f64 {
    let [m, n, k] = [product.m, product.n, product.k].map(|len| len as f64);
    if suits_dots(product, kernels.lanes) {
        let a = if product.a.has_dense_rows() { 0.0 } else { 1.0 };
        return a * m * k + m * n;
    }
    let cost_per_element = |dense_rows, dense_cols| match (dense_rows, dense_cols) {
        (true, _) => 0.0,
        (_, true) => 1.0,
        _ => 4.0,
    };
    let b = cost_per_element(product.b.has_dense_rows(), product.b.has_dense_cols());
    let c = cost_per_element(product.c.has_dense_rows(), product.c.has_dense_cols());
    let a = cost_per_element(product.a.has_dense_rows(), product.a.has_dense_cols());
    let empty_lanes = (product.n.wrapping_neg() % kernels.lanes) as f64;
    let passes_over_c = if product.beta.is_zero() { 2.0 } else { 3.0 };
    a * m * k + b * n * k + c * passes_over_c * m * n + empty_lanes * m * k / kernels.lanes as f64
}

/// The algorithm, and the most steps of k that it sums in registers.
fn algorithm<S: Scalar>(product: &Product<S>, kernels: &Kernels<S>) -> (Algorithm, usize) {
    let Product { m, n, k, a, b, .. } = *product;
    let (lanes, b_bytes) = (kernels.lanes, bytes_of::<S>(k, n));
    if product.panels.is_some() {
        let steps = match product.streams_panels() {
            true => STREAMED_A_BYTES / bytes_of::<S>(m.clamp(TILE_ROWS, 4 * TILE_ROWS), 1),
            false => BLOCK_STEPS,
        };
        return (Algorithm::Panels, steps);
    }
    if suits_dots(product, lanes) {
        let is_plain = a.holds::<S>() && a.has_dense_rows() && b.holds::<S>();
        if is_plain && (DOT_ROWS.max(lanes / 2) + 1..=lanes).contains(&m) && n >= 8 * TILE_ROWS {
            return (Algorithm::Pairs, DOT_A_BYTES / bytes_of::<S>(lanes, 1));
        }
        return (Algorithm::Dots, DOT_A_BYTES / bytes_of::<S>(m.min(FEW_ROWS), 1));
    }
    if b.has_dense_rows() && (m == 1 && n >= 8 * lanes || k == 1 && n >= 64 * lanes) {
        return (Algorithm::Combine, k);
    }
    let (stream_rows, stream_steps) = if b_bytes > FAR_BYTES { FAR_STREAM } else { NEAR_STREAM };
    if b.has_dense_rows() && m <= stream_rows && b_bytes > NEAR_BYTES && n >= 32 * lanes {
        return (Algorithm::Stream, stream_steps);
    }
    let is_plain_b = b.has_dense_rows() && b.holds::<S>();
    if is_plain_b && (b_bytes <= L1_BYTES || m <= FEW_ROWS) {
        return (Algorithm::Blocks { packs_b: false }, 2 * BLOCK_STEPS);
    }
    if m <= PANEL_ROWS && 2 * n > m && b_bytes > L1_BYTES {
        return (Algorithm::Panels, BAND_STEPS);
    }
    // With few tiles across, rows of A are hardly reread, and longer runs of them stream better.
    let longer = match n.div_ceil(kernels.tile_cols) {
        ..=1 => 8,
        2 => 4,
        3..=8 => 2,
        _ => 1,
    };
    (Algorithm::Blocks { packs_b: true }, longer * BLOCK_STEPS)
}

impl Path {
    pub fn choose<S: Scalar>(product: &Product<S>, kernels: &Kernels<S>) -> Self {
        let (Product { n, k, a, .. }, lanes) = (*product, kernels.lanes);
        let (algorithm, most_steps) = algorithm(product, kernels);
        let granule = if algorithm == Algorithm::Stream { 1 } else { 32 };
        let tiles_pack_a = !a.has_dense_rows() && algorithm != Algorithm::Blocks { packs_b: false };
        let dots_for_leftover = (1..=DOT_ROWS.min(lanes / 2)).contains(&(n % lanes))
            && k >= 12 * lanes
            && (a.has_dense_rows() || tiles_pack_a)
            && matches!(algorithm, Algorithm::Blocks { .. } | Algorithm::Panels);
        Self { algorithm, steps: Pieces::at_most(k, most_steps, granule), dots_for_leftover }
    }

    /// Whether its kernels can write C and read the bias where they are.
    pub fn writes_in_place<S: Scalar>(&self, product: &Product<S>) -> bool {
        let any_strides = matches!(self.algorithm, Algorithm::Dots | Algorithm::Pairs);
        let bias_fits =
            product.bias.is_none_or(|bias| any_strides || matches!(bias.at.col_stride, 0 | 1));
        product.c.holds::<S>() && bias_fits && (any_strides || product.c.has_dense_rows())
    }

    /// Computes a block of the product that this path was chosen for, on this thread.
    ///
    /// # Safety
    /// The product must be valid, and the path must [write it in place](Self::writes_in_place).
    pub unsafe fn run<S: Scalar>(&self, product: &Product<S>, kernels: &Kernels<S>) -> Result<()> {
        // SAFETY: the caller's promise, and `choose` has checked the strides that each driver needs.
        unsafe {
            match self.algorithm {
                Algorithm::Combine => thin::combine(product, kernels),
                Algorithm::Dots => thin::dots(product, self, kernels),
                Algorithm::Pairs => thin::pairs(product, self, kernels),
                Algorithm::Stream => thin::stream(product, self, kernels),
                Algorithm::Panels => blocked::panels(product, self, kernels),
                Algorithm::Blocks { packs_b } => blocked::blocks(product, self, packs_b, kernels),
            }
        }
    }
}
