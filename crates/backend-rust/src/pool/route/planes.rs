//! Small channels-first planes, whose rows would not fill vectors: a table has the test of each window of a few planes.

use polyblas_backend::PoolIndex;

use super::ColumnTest;
use super::batch::{AHEAD, Batch, RUN};
use crate::pool::scatter::Adder;
use crate::pool::tensor::Tensor;
use crate::pool::tiles::{C, D, H, N, Region, W};
use crate::simd::lanes::{GROUP, PoolVector, Words};
use crate::simd::prefetch;

/// The table must be used so many times to repay its making.
const USES: usize = 4;

/// Whether the tile is of whole planes, with their windows in one run of memory.
pub(super) fn fits(adder: &Adder<'_>, windows: &Region) -> bool {
    let ([_, planes, slices, rows, cols], [depth, height, width]) =
        (windows.size, adder.axes.map(|axis| axis.windows.input));
    let is_run = |tensor: &Tensor| {
        tensor.is_contiguous(W, cols)
            && (rows == 1 || tensor.strides[H] == cols as isize)
            && tensor.strides[C] == (rows * cols) as isize
    };
    (depth, slices, adder.tile.size[H], adder.tile.size[W]) == (1, 1, height, width)
        && rows * cols <= RUN
        && planes >= USES * GROUP.div_ceil(rows * cols)
        && adder.sums.strides[W] == 1
        && is_run(&adder.indices)
        && is_run(&adder.dy)
}

/// For each window: the first index of its rows, the most that an index may be past that, its column test, and the
/// offset of that first index.
struct Table([[u32; RUN]; 5]);

#[inline(always)]
pub(super) unsafe fn add<V: PoolVector, I: PoolIndex>(
    adder: &Adder<'_>,
    windows: &Region,
    batch: &mut Batch<V::Scalar>,
) {
    let Adder { axes, indices, dy, sums, tile } = *adder;
    let (height, width, plane_stride) = (axes[1].windows, axes[2].windows, sums.strides[C]);
    let (per_plane, planes, unit) =
        (windows.size[H] * windows.size[W], windows.size[C], ColumnTest::unit(&width));
    let together = (RUN / per_plane).min(planes / USES);
    let mut table = Table([[0; RUN]; 5]);
    for slot in 0..together * per_plane {
        if slot >= per_plane {
            for column in &mut table.0 {
                column[slot] = column[slot - per_plane];
            }
            table.0[4][slot] = table.0[4][slot].wrapping_add(plane_stride as u32);
            continue;
        }
        let (row, col) =
            (slot as u32 / windows.size[W] as u32, slot as u32 % windows.size[W] as u32);
        let (lines, test) = (
            height.taps(windows.start[H] + row as usize),
            ColumnTest::new(&width, unit, windows.start[W] + col as usize),
        );
        let first = (lines.first * width.input) as u32;
        for (column, value) in table.0.iter_mut().zip([
            first,
            (lines.count * width.input - 1) as u32,
            test.start,
            test.limit,
            first,
        ]) {
            column[slot] = value;
        }
    }
    for image in windows.range(N) {
        let mut plane = 0;
        while plane < planes {
            let count = together.min(planes - plane);
            let at = [
                image,
                windows.start[C] + plane,
                windows.start[D],
                windows.start[H],
                windows.start[W],
            ];
            let offset = (image - tile.start[N]) as isize * sums.strides[N]
                + (at[C] - tile.start[C]) as isize * plane_stride;
            // A run too short for a vector reaches back over windows that are done, and gives them zeros.
            let (len, back) =
                (count * per_plane, if count * per_plane < GROUP { together - count } else { 0 });
            let (skipped, offset) = (back * per_plane, offset - back as isize * plane_stride);
            batch.expect(
                offset
                    + (back + count - 1) as isize * plane_stride
                    + (height.input * width.input - 1) as isize,
            );
            // SAFETY: the caller's promise; the run lies in `windows`, and the table's offsets in its planes.
            unsafe {
                let (indices, dy) =
                    (indices.at::<I>(at).sub(skipped), dy.at::<V::Scalar>(at).sub(skipped));
                let ((offsets, values), last) = (batch.room(), skipped + len - GROUP);
                for group in 0..(skipped + len).div_ceil(GROUP) {
                    let first = last.min(group * GROUP);
                    prefetch(indices.wrapping_add(first + AHEAD));
                    prefetch(dy.wrapping_add(first + AHEAD));
                    let entry = |column: usize| table.0[column].as_ptr().add(first);
                    let index =
                        V::Words::load_indices(indices.add(first)).minus(V::Words::load(entry(0)));
                    let column = index.times(V::Words::splat(unit)).minus(V::Words::load(entry(2)));
                    let is_tap = index
                        .at_most(V::Words::load(entry(1)))
                        .and(column.at_most(V::Words::load(entry(3))));
                    index
                        .and(is_tap)
                        .plus(V::Words::load(entry(4)))
                        .plus(V::Words::splat(offset as u32))
                        .store(offsets.add(first));
                    is_tap.copy_selected(dy.add(first), values.add(first));
                }
                values.write_bytes(0, skipped);
                batch.commit(skipped + len);
            }
            plane += count;
        }
    }
}
