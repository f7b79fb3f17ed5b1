//! Cuts y into tasks, each a band of pixels and a slab of channels, and finishes each while it is hot.
//!
//! Nothing here changes the order of a sum, so it may follow the threads and the caches.

use polyblas_backend::Result;
use polyblas_backend::exhaustive::Activation;

use super::choice::Choice;
use super::layer::{Epilogue, Layer, Slab};
use super::weights::Packed;
use super::{patches, winograd};
use crate::block::Strided;
use crate::caches::Caches;
use crate::gemm::Finish;
use crate::pieces::Pieces;
use crate::spatial::{C, D, H, P, Region, Stage, Tensor, W, volume};
use crate::spread::WORK_PER_THREAD;
use crate::workers::Workers;

/// The pixels of a band: at most so many, and if possible enough to repay bringing its weights near.
const MOST_PIXELS: usize = 1024;
const LEAST_PIXELS: usize = 192;
/// The channels of a slab, at most.
const MOST_CHANNELS: usize = 1024;
/// Enough that threads end together.
pub(super) const TASKS_PER_THREAD: usize = 4;

/// The channels of y, cut into slabs.
pub(super) struct Slabs {
    groups: Pieces,
    cols: Pieces,
}

impl Slabs {
    /// At least `count` slabs if there are so many panels, of at most `most` channels unless that is less than a panel.
    pub fn new(layer: &Layer, most: usize, count: usize, may_join_groups: bool) -> Self {
        let most_groups = if may_join_groups { most / layer.width } else { 1 };
        let groups = Pieces::at_most(layer.groups, most_groups.min(layer.groups / count), 1);
        let most_cols = most.min(layer.width.div_ceil(count.div_ceil(groups.len())));
        Self { groups, cols: Pieces::at_most(layer.width, most_cols, layer.kernels.nr) }
    }

    pub fn len(&self) -> usize {
        self.groups.len() * self.cols.len()
    }

    /// The first is the largest.
    pub fn get(&self, index: usize) -> Slab {
        Slab {
            groups: self.groups.get(index / self.cols.len()),
            cols: self.cols.get(index % self.cols.len()),
        }
    }
}

/// # Safety
/// As for a layer. `packed` must suit it and the choice, and the bias be valid for the channels of y.
pub(super) unsafe fn run(
    layer: &Layer,
    choice: Choice,
    packed: Option<&Packed>,
    epilogue: &Epilogue,
    workers: &Workers,
) -> Result<()> {
    let (kernels, l2, mut all) = (layer.kernels, Caches::of_this_cpu().l2, layer.pixels());
    let threads = workers.threads_for(layer.work(), 4 * WORK_PER_THREAD);
    let tasks = if threads == 1 { 1 } else { threads * TASKS_PER_THREAD };
    let is_copied = layer.copies_x() || !layer.is_usable(&layer.y, layer.groups * layer.width);
    let (mut part, mut tile) = (layer.terms(), 1);
    let (most_channels, least_pixels, most_pixels) = match choice {
        Choice::Winograd(transforms) => {
            tile = transforms.tile;
            let tiles = winograd::band_tiles(layer, transforms, l2);
            (MOST_CHANNELS, winograd::LEAST_TILES * tile * tile, tiles * tile * tile)
        }
        Choice::Patches | Choice::Planes | Choice::Depthwise => {
            part = layer.part(usize::MAX);
            let mut channels = (l2 * 3 / 8 / kernels.bytes(volume(part))).min(MOST_CHANNELS);
            if is_copied && (layer.is_depthwise || layer.groups > 1) {
                // Long runs of each plane make better copies than many planes do.
                channels = channels.min(if layer.is_depthwise {
                    64
                } else {
                    64 * layer.width / layer.depth
                });
            }
            let pixels = l2 / 4 / kernels.bytes(channels.clamp(1, layer.groups * layer.width));
            (channels, LEAST_PIXELS, pixels.clamp(LEAST_PIXELS, MOST_PIXELS))
        }
    };
    let may_join_groups = tile == 1 && part[P] == layer.depth;
    let widest = Slabs::new(layer, most_channels, 1, may_join_groups);
    let share = volume(all).saturating_mul(widest.len()) / tasks;
    let channels = layer.reach(&Region::whole(all), &widest.get(0), &Region::whole(part)).size[C];
    let band = layer.band(share.max(least_pixels).min(most_pixels), tile, part, channels);
    let bands = volume([P, D, H, W, C].map(|axis| all[axis].div_ceil(band[axis])));
    let count = if tile == 1 { tasks } else { threads }.div_ceil(bands);
    let slabs = Slabs::new(layer, most_channels, count, may_join_groups);
    all[C] = slabs.len();

    Region::whole(all).share(band, Some(workers), threads, &|pixels| {
        let slab = slabs.get(pixels.start[C]);
        let outputs = pixels.with(C, layer.outputs_of(&slab));
        let (is_in_place, pitch) =
            (layer.is_usable(&layer.y, layer.groups * layer.width), kernels.pitch(outputs.size[C]));
        let (_stage, [y_room, bias_room]) = Stage::new([
            (kernels.scalar, if is_in_place { 0 } else { volume(pixels.size) * pitch }),
            (kernels.scalar, outputs.size[C]),
        ])?;
        let y = if is_in_place { layer.y } else { y_room.pitched(&outputs, pitch) };
        // SAFETY: no other task has these outputs, which `y` holds as scalars with adjacent channels.
        unsafe {
            if !is_in_place && epilogue.beta != 0.0 {
                (kernels.copy)(&layer.y, &y, &outputs);
            }
            match choice {
                Choice::Winograd(transforms) => {
                    winograd::sum(layer, transforms, packed, (pixels, &slab), &y, epilogue.beta)?;
                }
                Choice::Patches | Choice::Planes | Choice::Depthwise => {
                    patches::sum(layer, packed, (pixels, &slab, part), &y, epilogue.beta)?;
                }
            }
            finish(layer, epilogue, &y, &outputs, bias_room);
            if !is_in_place {
                (kernels.copy)(&y, &layer.y, &outputs);
            }
        }
        Ok(())
    })
}

/// Applies the bias and the activation.
///
/// # Safety
/// As for [`run`]. `y` must hold the outputs as scalars with adjacent channels, and `room` one scalar for each channel.
unsafe fn finish(layer: &Layer, epilogue: &Epilogue, y: &Tensor, outputs: &Region, room: Tensor) {
    let (activation, cols) = (epilogue.activation, outputs.size[C]);
    if epilogue.bias.is_none() && activation == Activation::Identity {
        return;
    }
    let channels = Region::whole([1; 5]).with(C, outputs.range(C));
    let (copy, mut line) = (room.holding(&channels), [1, 1, 1, outputs.size[W], cols]);
    if y.continues(H, W, line[W]) {
        line[H] = outputs.size[H];
    }
    // SAFETY: the room holds the bias of these channels, and each line is evenly spaced pixels of the outputs.
    unsafe {
        let bias = epilogue.bias.map(|bias| {
            (layer.kernels.copy)(&bias, &copy, &channels);
            Strided { ptr: copy.at(channels.start), row_stride: 0, col_stride: 1 }
        });
        for Region { start, .. } in outputs.tiles(line) {
            let (rows, row_stride) = (line[H] * line[W], y.strides[W]);
            let c = Strided {
                ptr: y.block(y.offset(start), &[(rows, row_stride)], cols),
                row_stride,
                col_stride: 1,
            };
            (layer.kernels.finish)(&Finish { rows, cols, sums: c, c, bias, activation });
        }
    }
}
