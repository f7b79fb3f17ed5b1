//! The weights as the tiles read them: panels of filters, with a dense row for each tap and channel.

use std::ops::Range;

use polyblas_backend::Result;

use super::choice::Choice;
use super::kernels::Operand;
use super::layer::{Layer, Slab};
use super::winograd;
use crate::scratch::Allocation;
use crate::spatial::{C, D, P, Point, Region, Tensor, W, volume};

/// The weights of a slab, for some terms. It keeps the coordinates of the terms, and counts columns from its first.
#[derive(Clone, Copy)]
pub(super) struct Block {
    /// The first panel.
    pub tensor: Tensor,
    panel_stride: isize,
    group_stride: isize,
}

/// The distance between the rows of a panel. A depthwise layer has one panel, as wide as the slab.
fn pitch(layer: &Layer, slab: &Slab) -> usize {
    let (lanes, cols) = (layer.kernels.lanes, slab.cols.len());
    match layer.is_depthwise {
        true => layer.kernels.pitch(cols.next_multiple_of(lanes)),
        false if cols < lanes => cols.next_power_of_two(),
        false => cols.next_multiple_of(lanes).min(layer.kernels.nr),
    }
}

/// The panels of one group.
fn panels(layer: &Layer, slab: &Slab) -> usize {
    if layer.is_depthwise { 1 } else { slab.cols.len().div_ceil(layer.kernels.nr) }
}

impl Block {
    /// The scalars that it takes for terms of this size.
    pub fn len(layer: &Layer, slab: &Slab, terms: Point) -> usize {
        volume(terms)
            .saturating_mul(pitch(layer, slab) * panels(layer, slab))
            .saturating_mul(slab.groups.len())
    }

    /// Its place at the start of `room`.
    pub fn within(room: Tensor, layer: &Layer, slab: &Slab, terms: &Region) -> Self {
        let (mut strides, mut len) = ([1; 5], pitch(layer, slab));
        for axis in [P, W, W - 1, D] {
            (strides[axis], len) = (len as isize, len * terms.size[axis]);
        }
        Self {
            tensor: room.laid_out(strides, terms.with(C, 0..0).start, 0),
            panel_stride: if layer.is_depthwise { layer.kernels.nr } else { len } as isize,
            group_stride: (len * panels(layer, slab)) as isize,
        }
    }

    /// A copy of the layer's weights in `room`.
    ///
    /// # Safety
    /// As for a layer. The room must hold [`Self::len`] scalars.
    pub unsafe fn packed(layer: &Layer, slab: &Slab, terms: &Region, room: Tensor) -> Self {
        let block = Self::within(room, layer, slab, terms);
        // SAFETY: each panel lies in the weights, and in the room.
        block.each_panel(layer, slab, &mut |w, panel, cols| unsafe {
            (layer.kernels.copy)(w, panel, &terms.with(C, cols));
        });
        block
    }

    /// Visits the layer's weights and its own, both from the first column of a panel on, and the columns of that panel.
    pub fn each_panel(
        &self,
        layer: &Layer,
        slab: &Slab,
        visit: &mut dyn FnMut(&Tensor, &Tensor, Range<usize>),
    ) {
        let width = if layer.is_depthwise { slab.cols.len() } else { layer.kernels.nr };
        for (index, group) in slab.groups.clone().enumerate() {
            for (panel, first) in slab.cols.clone().step_by(width).enumerate() {
                let from = layer
                    .w_group_stride
                    .wrapping_mul(group as isize)
                    .wrapping_add(layer.w.step(C, first));
                let to = self.group_stride * index as isize + self.panel_stride * panel as isize;
                visit(
                    &layer.w.shifted(from),
                    &self.tensor.shifted(to),
                    0..width.min(slab.cols.end - first),
                );
            }
        }
    }

    pub fn operand(&self) -> Operand<'_> {
        Operand {
            tensor: &self.tensor,
            offset: 0,
            panel_stride: self.panel_stride,
            group_stride: self.group_stride,
        }
    }

    /// The block without so many of its first groups, and whole panels of each.
    pub fn skip(self, groups: usize, panels: usize) -> Self {
        let offset = self.group_stride * groups as isize + self.panel_stride * panels as isize;
        Self { tensor: self.tensor.shifted(offset), ..self }
    }
}

/// All the weights of a layer as one block, which packed weights keep between calls.
pub(super) struct Packed {
    _memory: Allocation,
    all: Block,
    /// What decides the form, besides the shape: the terms of a filter, and the vectors.
    form: (Point, [usize; 2]),
}

impl Packed {
    fn form(layer: &Layer, choice: Choice) -> (Point, [usize; 2]) {
        let terms = match choice {
            Choice::Winograd(transforms) => winograd::terms(transforms, 0..layer.depth).size,
            Choice::Patches | Choice::Planes | Choice::Depthwise => layer.terms(),
        };
        (terms, [layer.kernels.lanes, layer.kernels.nr])
    }

    pub fn suits(&self, layer: &Layer, choice: Choice) -> bool {
        self.form == Self::form(layer, choice)
    }

    /// # Safety
    /// As for a layer.
    pub unsafe fn new(layer: &Layer, choice: Choice) -> Result<Self> {
        let (form, slab) =
            (Self::form(layer, choice), Slab { groups: 0..layer.groups, cols: 0..layer.width });
        let bytes = layer.kernels.bytes(Block::len(layer, &slab, form.0));
        let memory = Allocation::exactly(bytes)?;
        let (room, terms) =
            (Tensor::of_bytes(memory.start(), bytes, layer.kernels.scalar), Region::whole(form.0));
        // SAFETY: the room has the length of the block.
        let all = unsafe {
            match choice {
                Choice::Winograd(transforms) => {
                    winograd::pack(layer, transforms, &slab, 0..layer.depth, room)?
                }
                Choice::Patches | Choice::Planes | Choice::Depthwise => {
                    Block::packed(layer, &slab, &terms, room)
                }
            }
        };
        Ok(Self { _memory: memory, all, form })
    }

    /// The block of a slab that starts at a whole panel.
    pub fn block(&self, layer: &Layer, slab: &Slab) -> Block {
        self.all.skip(slab.groups.start, slab.cols.start / layer.kernels.nr)
    }
}

// SAFETY: it owns the memory that its block points to, which nothing writes once it is made.
unsafe impl Send for Packed {}
// SAFETY: as for `Send`.
unsafe impl Sync for Packed {}
