//! The drivers for products with few rows or a short sum, which need no blocks of packed B.

use polyblas_backend::Result;

use super::blocked::tiles_in_place;
use super::kernels::{CACHE_LINE, KernelRecord, Prefetch};
use super::matrix::{buffers, bytes, padded, size};
use super::plan::{Method, Plan};
use super::product::Product;
use crate::pieces::Pieces;

/// Adds up rows of B, which must be a matrix, for each row of C.
pub(super) fn axpys(product: &Product<'_>, plan: &Plan, record: &KernelRecord) -> Result<()> {
    let (KernelRecord { scalar, caches, nr, .. }, [m, n, k]) = (*record, product.sizes());
    let b = product.b.as_matrix().expect("only matrices are planned as axpys");
    let packs_b = !b.has_dense_rows() || !record.has_axpys(b.float);
    // What is reread stays in a cache: a piece of B, or else the one row of C.
    let most_cols = match m > 1 || packs_b {
        true => (caches.l1 / 2) / bytes(scalar, k, 1),
        false => (caches.l2 / 2) / size(scalar),
    };
    let (columns, steps) = (Pieces::at_most(n, most_cols, 4 * nr), plan.steps(k));
    let groups = Pieces::at_most(m, 64, 1);
    let lead = (b.bytes() > caches.l3 / 8).then_some(record.stream_lead());
    let a_len = if product.a.float == scalar {
        0
    } else {
        groups.longest() * padded(scalar, steps.longest())
    };
    let b_len = if packs_b { k * padded(scalar, columns.longest()) } else { 0 };
    let mut scratch = None;
    let [a_buffer, b_buffer] = buffers(&mut scratch, scalar, [a_len, b_len])?;

    for cols in columns.iter() {
        let mut b = b.block(0..k, cols.clone());
        if packs_b {
            let packed = b_buffer.matrix(k, b.cols);
            record.convert(b, packed);
            b = *packed;
        }
        for rows in groups.iter() {
            let output = product.output.block(rows.clone(), cols.clone());
            for steps in steps.iter() {
                let a = product.a.block(rows.clone(), steps.clone());
                let a = if a_len == 0 { a } else { record.pack_a(a, a_buffer) };
                record.axpys(
                    a,
                    b.block(steps.clone(), 0..b.cols),
                    &output.for_steps(&steps, k),
                    lead,
                );
            }
            record.finish(&output);
        }
    }
    Ok(())
}

/// Takes inner products of the rows of A with each column of B, which must be a matrix. C may have any strides unless
/// there is a bias or an activation.
pub(super) fn dots(product: &Product<'_>, plan: &Plan, record: &KernelRecord) -> Result<()> {
    let (KernelRecord { scalar, caches, .. }, [m, n, k]) = (*record, product.sizes());
    let b = product.b.as_matrix().expect("only matrices are planned as inner products");
    let packs_b = !b.has_dense_cols() || record.dot_rows(b.float) == 0;
    let float = if packs_b { scalar } else { b.float };
    let interleaved = match plan.method {
        Method::InterleavedDots { rows } => Some(rows),
        Method::Axpys
        | Method::Dots
        | Method::StreamedTiles
        | Method::CachedTiles
        | Method::TilesInPlace
        | Method::PackingTiles
        | Method::Int8Tiles => None,
    };
    let groups = Pieces::at_most(m, interleaved.unwrap_or(record.dot_rows(float)), 1);
    // A copy has aligned rows that do not share cache sets.
    let repays_copy = interleaved.is_none() && m > 1 && n >= 24;
    let packs_a = product.a.float != scalar || !product.a.has_dense_rows() || repays_copy;
    // So few columns are still in a near cache for the next rows. Every kernel takes them whole.
    let band = match (packs_b, groups.len()) {
        (true, _) => 24,
        (false, 1) => n,
        (false, _) => 12,
    };
    let lead = match groups.len() {
        _ if packs_b => None,
        1 => (b.bytes() > caches.l2).then_some(record.stream_lead()),
        _ => (b.bytes() > caches.l2 / 2 && n > band)
            .then_some(b.raw().offset(0, band).wrapping_mul(size(float) as isize)),
    };
    let (steps, mut scratch) = (plan.steps(k), None);
    let row_len = padded(scalar, record.packed_len(steps.longest()));
    let rows = [if packs_a { m } else { 0 }, if packs_b { band } else { interleaved.unwrap_or(0) }];
    let [a_buffer, buffer] = buffers(&mut scratch, scalar, rows.map(|rows| rows * row_len))?;

    for steps in steps.iter() {
        let (a, output) =
            (product.a.block(0..m, steps.clone()), product.output.for_steps(&steps, k));
        let a = if packs_a { record.pack_a(a, a_buffer) } else { a };
        for cols in (0..n).step_by(band).map(|start| start..n.min(start + band)) {
            let b = b.block(steps.clone(), cols.clone());
            let b = if packs_b { record.pack_a(b.t(), buffer).t() } else { b };
            for rows in groups.iter() {
                let (a, output) =
                    (a.block(rows.clone(), 0..a.cols), output.block(rows, cols.clone()));
                match interleaved {
                    Some(rows) => record.interleaved_dots(a, b, &output, rows, buffer),
                    None => record.dots(a, b, &output, lead),
                }
            }
        }
        record.finish(&output);
    }
    Ok(())
}

/// Adds a few rows of B at a time into a piece of C that stays in a cache. Few rows mean few streams, and no fight over
/// cache sets however far apart they are.
pub(super) fn stream(product: &Product<'_>, plan: &Plan, record: &KernelRecord) -> Result<()> {
    let (KernelRecord { scalar, caches, nr, .. }, [m, n, k]) = (*record, product.sizes());
    let (b, steps) = (product.b.layout(), plan.steps(k));
    // Long runs of B matter more than a nearer C.
    let columns = Pieces::at_most(n, (caches.l2 / 8) / bytes(scalar, m, 1), 4 * nr);
    let packs_a = product.a.float != scalar || plan.packs_a || m > 3;
    let (depth, mut scratch) = (record.packed_len(steps.longest()), None);
    let lens = [
        if packs_a { m * padded(scalar, depth) } else { 0 },
        if b.float == scalar { 0 } else { depth * nr },
    ];
    let [a_buffer, spare] = buffers(&mut scratch, scalar, lens)?;
    // Short rows end before the hardware has begun to prefetch them, so the next ones are asked for. Wide tiles
    // would push those out of the L1 cache again.
    let lead = match bytes(b.float, n, 1) <= 4096 && !record.is_wide() {
        true => b.row_stride.wrapping_mul((steps.longest() * size(b.float)) as isize),
        false => (4 * CACHE_LINE) as isize,
    };
    let mut prefetch = Prefetch { lead: Some(lead), ..Prefetch::NOTHING };

    for cols in columns.iter() {
        let piece = product.block(0..m, cols);
        for steps in steps.iter() {
            let Product { a, b, output } = piece.steps(steps);
            let a = if packs_a { record.pack_a(a, a_buffer) } else { a };
            tiles_in_place(record, a, b, &output, spare, &mut prefetch);
        }
        record.finish(&piece.output);
    }
    Ok(())
}

/// Passes all of A over one strip of B after another, which the L1 cache holds. B must be a matrix.
pub(super) fn cached(product: &Product<'_>, record: &KernelRecord) -> Result<()> {
    let (KernelRecord { scalar, caches, mr, nr, .. }, [m, n, k]) = (*record, product.sizes());
    let b = product.b.as_matrix().expect("only matrices are planned as cached tiles");
    // A copy has aligned rows.
    let packs_b =
        !b.has_dense_rows() || m >= 16 * mr && b.row_stride as usize & (record.lanes - 1) != 0;
    // A piece of B is still in the L1 cache when it is read, and one of C in the L2 cache when it is finished.
    let most_cols = if packs_b { (caches.l1 / 2) / bytes(scalar, k.max(4), 1) } else { 2048 };
    let columns = Pieces::at_most(n, most_cols.max(2 * nr), nr);
    let row_bytes = bytes(scalar, k + columns.longest(), 1);
    let most_rows = if m * row_bytes <= caches.l2 / 4 { m } else { caches.l2 / 4 / row_bytes };
    let (groups, mut scratch) = (Pieces::at_most(m, most_rows, 4 * mr), None);
    let len = if packs_b { k * padded(scalar, columns.longest()) } else { 0 };
    let [buffer] = buffers(&mut scratch, scalar, [len])?;

    for cols in columns.iter() {
        let b = b.block(0..k, cols.clone());
        let b = if packs_b { record.pack_a(b, buffer) } else { b };
        for rows in groups.iter() {
            let output = product.output.block(rows.clone(), cols.clone());
            record.cached_tiles(product.a.block(rows, 0..k), b, &output);
            record.finish(&output);
        }
    }
    Ok(())
}
