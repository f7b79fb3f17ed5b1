//! The driver of the tiles on integers.
//!
//! A slab of A is rounded into the L2 cache. B passes once for each slab, in the order of memory: a few panels at a time,
//! in chunks that stay in the L1 cache while the strips of the slab pass over them.

use polyblas_backend::Result;

use super::kernels::{GROUP, Int8, KernelRecord, PANEL, Rounded};
use super::matrix::{buffers, padded};
use super::panels::Source;
use super::product::Product;
use crate::pieces::Pieces;
use crate::scratch::Scratch;

/// The steps of k in a chunk, which set the order of sums, and the most that a slab has.
const KC: usize = 512;
const SLAB_STEPS: usize = 16 * KC;

/// Computes a product whose B is quantised, and whose C has dense rows of `f32`.
pub(super) fn multiply(product: &Product<'_>, record: &KernelRecord) -> Result<()> {
    let (Source::Quantised(b), [m, n, k]) = (product.b, product.sizes()) else {
        unreachable!("only blocks are planned as int8")
    };
    let int8: Int8 = record.int8(b.format).expect("the plan has asked");
    let ([mr, nr], depth) = (int8.tile(), k.min(SLAB_STEPS));
    let slabs =
        Pieces::at_most(m, record.caches.l2 / 2 / (depth / GROUP * size_of::<Rounded>()), mr);
    let copies_a = product.a.float != record.scalar || !product.a.has_dense_rows();
    let mut scratch = None;
    let [a_buffer] = buffers(
        &mut scratch,
        record.scalar,
        [if copies_a { mr * padded(record.scalar, depth) } else { 0 }],
    )?;
    let mut rounded = Scratch::<Rounded>::new(slabs.longest() * depth / GROUP)?;
    let panel_bytes = b.block(0..k.min(KC), 0..n).panel_bytes();
    let mut room = Scratch::<u8>::new(2 * panel_bytes)?;
    // SAFETY: any bits are a `Rounded`, and a byte.
    let (rounded, (first_room, second_room)) =
        unsafe { (rounded.as_mut_slice(), room.as_mut_slice().split_at_mut(panel_bytes)) };

    for rows in slabs.iter() {
        let strips = Pieces::at_most(rows.len(), mr, 1);
        for first in (0..k).step_by(SLAB_STEPS) {
            let (end, slab) = (k.min(first + SLAB_STEPS), product.block(rows.clone(), 0..n));
            let groups = (end - first) / GROUP;
            for strip in strips.iter() {
                let a = slab.a.block(strip.clone(), first..end);
                let a = if copies_a { record.pack_a(a, a_buffer) } else { a };
                int8.round(a, &mut rounded[strip.start * groups..strip.end * groups]);
            }
            for col in (0..n).step_by(nr) {
                for step in (first..end).step_by(KC) {
                    let (steps, cols) = (step..end.min(step + KC), col..n.min(col + nr));
                    let (own, count) = (b.block(steps.clone(), cols.clone()), steps.len() / GROUP);
                    let left = own.panel(0, first_room);
                    let panels = [
                        left,
                        if cols.len() > PANEL { own.panel(PANEL, second_room) } else { left },
                    ];
                    let output = slab.output.for_steps(&steps, k).block(0..rows.len(), cols);
                    let shares = Pieces::count(count, strips.len(), 1);
                    for (index, strip) in strips.iter().enumerate() {
                        let start = strip.start * groups + (step - first) / GROUP * strip.len();
                        let (a, tile) = (
                            &rounded[start..][..count * strip.len()],
                            output.block(strip, 0..output.c.cols),
                        );
                        let share = if index < shares.len() { shares.get(index) } else { 0..0 };
                        int8.multiply(a, panels, count, &tile, own.ahead(share, nr / PANEL));
                    }
                    record.finish(&output);
                }
            }
        }
    }
    Ok(())
}
