//! Sweeping some rows of A over a B that is yet to be packed, or comes from afar.

use polyblas_backend::Scalar;

use super::grid::Grid;
use super::kernels::{Ahead, GROUP_COLS, Kernels, TILE_ROWS};
use super::product::{Product, bytes_of};
use super::tuning::{BAND_TILES, NEAR_BYTES};

/// The columns of B that are packed together.
pub(super) fn band_cols<S: Scalar>(product: &Product<S>, kernels: &Kernels<S>) -> usize {
    match product.ready_panels() {
        // Narrower tiles are evenly spaced only within one panel.
        Some(_) if kernels.tile_cols < GROUP_COLS => GROUP_COLS,
        _ => BAND_TILES * kernels.tile_cols,
    }
}

/// Whether a sweep packs each band of B over the last, or keeps them all for later rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bands {
    Overwritten,
    Kept,
}

/// Computes `grid` one band of columns after another. Each band of B is packed into the grid's B just before its use,
/// and the next is prefetched meanwhile.
///
/// # Safety
/// `grid` must be the block of `product` whose B starts at `step` and `first_col`, with dense rows in A. Unless the
/// panels are [ready](Product::ready_panels), its B must be room for the bands, in dense panels of one tile each.
pub(super) unsafe fn sweep<S: Scalar>(
    product: &Product<S>,
    grid: &Grid<S>,
    [step, first_col]: [usize; 2],
    bands: Bands,
    kernels: &Kernels<S>,
) {
    let (Product { n, k, b, .. }, width) = (*product, band_cols(product, kernels));
    let is_plain = product.panels.is_none() && b.holds::<S>() && b.has_dense_rows();
    let mut band = Grid { n: width, ..*grid };
    let ahead_steps = band.ahead_steps(kernels);
    for offset in (0..grid.n).step_by(width) {
        let col = first_col + offset;
        (band.n, band.output) = (width.min(grid.n - offset), grid.output.from(0, offset));
        let next = match offset + width < grid.n {
            true => [step, col + width],
            false => [step + grid.k, first_col],
        };
        let mut ahead = match bytes_of::<S>(k, n) > NEAR_BYTES && !product.streams_panels() {
            true => product.b_ahead(next, [grid.k, width], ahead_steps),
            false => Ahead::NOTHING,
        };
        let source = product.b_from(step, col).at.cast();
        // SAFETY: the caller's promise; the band lies within the grid.
        unsafe {
            if let Some(panels) = product.ready_panels() {
                (band.b, band.group_stride) = (source, panels.stride);
                band.tile_stride = match kernels.tile_cols / GROUP_COLS {
                    0 => kernels.tile_cols as isize,
                    groups => groups as isize * panels.stride,
                };
                band.by_rows(kernels, &mut ahead, |_, _| {});
            } else if is_plain && band.m >= TILE_ROWS + 4 {
                band.packing(source, kernels, &mut ahead);
            } else {
                pack(product, &band, [step, col], kernels);
                band.by_rows(kernels, &mut ahead, |_, _| {});
            }
        }
        if bands == Bands::Kept {
            band.b.ptr = band.b.ptr.wrapping_add(width * grid.k);
        }
    }
}

/// Fills the B of `band` from the product's, at `step` and `first_col`.
///
/// # Safety
/// As for [`sweep`].
unsafe fn pack<S: Scalar>(
    product: &Product<S>,
    band: &Grid<S>,
    [step, first_col]: [usize; 2],
    kernels: &Kernels<S>,
) {
    let width = kernels.tile_cols;
    let run = product.panels.map_or(width, |panels| panels.width.min(width));
    for col in (0..band.n).step_by(run) {
        let within = col & (width - 1);
        let mut to = band.b.from(0, within);
        to.ptr = to.ptr.wrapping_add((col - within) * band.k);
        let from = product.b_from(step, first_col + col);
        // SAFETY: the caller's promise; the run lies within one panel on both sides.
        unsafe { from.pack(kernels, band.k, run.min(band.n - col), to) };
    }
}
