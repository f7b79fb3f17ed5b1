//! Launches of the kernels in `pool.cu` and `pool_backward.cu`, and the twins of the structs in `window.cuh`.
//!
//! Every tensor here is `[N, C, D, H, W]`.

use std::array::from_fn;

use polyblas_backend::exhaustive::{DType, Float, PoolKind};
use polyblas_backend::{
    ChannelOrder, Error, ErrorKind, Layout, PoolAxis, PoolGeometry, Result, TensorLayout,
};

use super::index::{Divisor, LANES};
use crate::runtime::{Entry, Session, THREADS, Tensor, WARP, Width};

/// A window with fewer taps is not worth a team's barriers.
const FEWEST_SHARED_TAPS: usize = 32;
/// A team grows only while each member is left with this many taps.
const FEWEST_TAPS_EACH: usize = 4;
/// How many `f32` are in the 32 bytes that memory moves at a time.
const SECTOR: usize = 8;

#[repr(C)]
struct Axis {
    input: i64,
    output: i64,
    kernel: i64,
    pad_lo: i64,
    padded: i64,
    stride: Divisor,
    dilation: Divisor,
    common: Divisor,
    period: Divisor,
    inverse: i64,
    inputs: Divisor,
    outputs: Divisor,
    is_adaptive: u32,
    unused: u32,
}

impl Axis {
    fn new(axis: &PoolAxis) -> Self {
        let (common, inverse) = gcd_and_inverse(axis.stride, axis.dilation);
        Self {
            input: axis.input as i64,
            output: axis.output as i64,
            kernel: axis.kernel as i64,
            pad_lo: axis.pad_lo as i64,
            padded: (axis.pad_lo + axis.input + axis.pad_hi) as i64,
            stride: Divisor::new(axis.stride),
            dilation: Divisor::new(axis.dilation),
            common: Divisor::new(common),
            period: Divisor::new(axis.dilation / common),
            inverse,
            inputs: Divisor::new(axis.input),
            outputs: Divisor::new(axis.output),
            is_adaptive: axis.is_adaptive.into(),
            unused: 0,
        }
    }
}

/// `g = gcd(a, m)`, and the inverse of `a / g` modulo `m / g`, by Euclid's algorithm.
pub(crate) fn gcd_and_inverse(a: usize, m: usize) -> (usize, i64) {
    let (mut previous, mut last) = ((a as i64, 1i64), (m as i64, 0));
    while last.0 != 0 {
        let times = previous.0 / last.0;
        (previous, last) = (last, (previous.0 - times * last.0, previous.1 - times * last.1));
    }
    let (gcd, factor) = previous;
    (gcd as usize, factor.rem_euclid(m as i64 / gcd))
}

/// The default is an absent tensor.
#[derive(Default)]
#[repr(C)]
struct TensorArgument {
    address: u64,
    strides: [i64; 5],
}

#[repr(C)]
struct Cells {
    count: i64,
    channels: i64,
    groups: Divisor,
    sizes: [Divisor; 3],
    channels_last: u32,
    unused: u32,
}

#[repr(C)]
pub(super) struct Pooling {
    cells: Cells,
    axes: [Axis; 3],
    /// x, y and the indices.
    tensors: [TensorArgument; 3],
    has_long_indices: u32,
    counts_padding: u32,
    team: [u32; 3],
    unused: u32,
}

/// Whether channels or positions lie closer together, whatever the strides.
pub(crate) fn channel_order(layout: &TensorLayout) -> ChannelOrder {
    let (channel, spatial) = (layout.strides()[1].unsigned_abs(), &layout.strides()[2..]);
    match channel != 0
        && spatial.iter().all(|&stride| stride == 0 || stride.unsigned_abs() > channel)
    {
        true => ChannelOrder::Last,
        false => ChannelOrder::First,
    }
}

/// One pass over the cells of x or y, in the order in which x is stored.
struct Pass {
    parameters: Pooling,
    dtype: Float,
    width: Width,
    order: ChannelOrder,
    cells: usize,
}

impl Pass {
    fn new(
        geometry: &PoolGeometry,
        sizes: [usize; 3],
        x: Tensor<'_>,
        y: Option<Tensor<'_>>,
        indices: Option<Tensor<'_>>,
    ) -> Result<Self> {
        let (batch, channels, order) =
            (x.layout().shape()[0], x.layout().shape()[1], channel_order(x.layout()));
        let groups = channels.div_ceil(LANES);
        let cells = batch * groups * sizes.iter().product::<usize>();
        let tensors = [Some(x), y, indices];
        let reaches = geometry.dhw().map(|axis| {
            let padded = axis.pad_lo + axis.input + axis.pad_hi;
            let product = if axis.is_adaptive { axis.input * axis.output } else { 0 };
            product.max(padded + axis.stride + axis.kernel * axis.dilation)
        });
        let spans = tensors
            .iter()
            .flatten()
            .map(|tensor| tensor.layout().span().max(tensor.layout().count()));
        let width = Width::holding(spans.chain(reaches));
        let argument = |tensor: Tensor<'_>| TensorArgument {
            address: tensor.address(),
            strides: from_fn(|axis| tensor.layout().strides()[axis] as i64),
        };
        let parameters = Pooling {
            cells: Cells {
                count: cells as i64,
                channels: channels as i64,
                groups: Divisor::new(groups),
                sizes: sizes.map(Divisor::new),
                channels_last: (order == ChannelOrder::Last).into(),
                unused: 0,
            },
            axes: geometry.dhw().each_ref().map(Axis::new),
            tensors: tensors.map(|tensor| tensor.map(argument).unwrap_or_default()),
            has_long_indices: match indices.map(|indices| indices.dtype().exhaustive()) {
                Some(DType::I64) => 1,
                Some(DType::I32) | None => 0,
                Some(DType::F32 | DType::F64 | DType::F16 | DType::Bf16 | DType::U8) => {
                    return Err(Error::new(ErrorKind::InvalidArgument, "indices must be integers"));
                }
            },
            counts_padding: match geometry.kind().exhaustive() {
                PoolKind::AvgIncludePad => 1,
                PoolKind::AvgExcludePad | PoolKind::Max => 0,
            },
            team: [0; 3],
            unused: 0,
        };
        Ok(Self { parameters, dtype: x.float()?, width, order, cells })
    }

    fn entry(&self, name: &'static str) -> Entry {
        Entry { name, dtype: self.dtype, width: self.width }
    }

    /// How many threads share a window along each axis: powers of two, whose product is at most a block. Teams grow
    /// until they fill `device_threads`, since fewer threads leave the device waiting for memory.
    fn team(&self, axes: &[PoolAxis; 3], device_threads: usize) -> [usize; 3] {
        let taps = axes.map(|axis| axis.kernel.min(axis.input.div_ceil(axis.dilation)));
        let (all_taps, mut team) = (taps.iter().product::<usize>(), [1; 3]);
        if all_taps < FEWEST_SHARED_TAPS {
            return team;
        }
        let mut largest = THREADS;
        if self.order == ChannelOrder::Last {
            // A block must still span a sector of channels.
            largest /= (self.parameters.cells.channels as usize)
                .div_ceil(LANES)
                .next_power_of_two()
                .min(SECTOR);
        } else if axes[2].output == 1 || axes[2].stride >= SECTOR {
            // Neighbouring windows are too far apart to coalesce, but a window's own row is not.
            team[2] = taps[2].next_power_of_two().min(WARP);
        }
        for axis in [2, 1, 0] {
            loop {
                let size = team.iter().product::<usize>();
                let has_room = size < largest
                    && team[axis] < taps[axis]
                    && all_taps >= 2 * size * FEWEST_TAPS_EACH;
                if !has_room || self.cells.saturating_mul(size) >= device_threads {
                    break;
                }
                team[axis] *= 2;
            }
        }
        team
    }
}

impl Session<'_> {
    /// A max may leave out y or the indices.
    pub fn pool(
        &mut self,
        geometry: &PoolGeometry,
        x: Tensor<'_>,
        y: Option<Tensor<'_>>,
        indices: Option<Tensor<'_>>,
    ) -> Result<()> {
        let mut pass = Pass::new(geometry, geometry.dhw().map(|axis| axis.output), x, y, indices)?;
        let (alone, in_teams) = match geometry.kind().exhaustive() {
            PoolKind::Max => ("max_pool", "max_pool_in_teams"),
            PoolKind::AvgIncludePad | PoolKind::AvgExcludePad => ("avg_pool", "avg_pool_in_teams"),
        };
        let team = pass.team(geometry.dhw(), self.resident_blocks(pass.entry(in_teams))? * THREADS);
        pass.parameters.team = team.map(usize::ilog2);
        let name = if team == [1; 3] { alone } else { in_teams };
        self.launch_pass(name, &pass, THREADS / team.iter().product::<usize>())
    }

    /// A max must have its indices.
    pub fn pool_backward(
        &mut self,
        geometry: &PoolGeometry,
        indices: Option<Tensor<'_>>,
        dy: Tensor<'_>,
        dx: Tensor<'_>,
    ) -> Result<()> {
        let pass =
            Pass::new(geometry, geometry.dhw().map(|axis| axis.input), dx, Some(dy), indices)?;
        let name = match geometry.kind().exhaustive() {
            PoolKind::Max if indices.is_none() => {
                return Err(Error::new(ErrorKind::InvalidArgument, "a max has no indices"));
            }
            PoolKind::Max => "max_pool_backward",
            PoolKind::AvgIncludePad | PoolKind::AvgExcludePad => "avg_pool_backward",
        };
        self.launch_pass(name, &pass, THREADS)
    }

    fn launch_pass(
        &mut self,
        name: &'static str,
        pass: &Pass,
        cells_per_block: usize,
    ) -> Result<()> {
        let blocks = pass.cells.div_ceil(cells_per_block);
        // SAFETY: every kernel that this file names takes a `Pooling`, and reaches only the real elements of its
        // geometry, which is that of the regions. No index is followed.
        unsafe { self.launch(pass.entry(name), blocks, &pass.parameters) }
    }
}

#[cfg(test)]
mod tests {
    use super::gcd_and_inverse;

    #[test]
    fn the_inverse_undoes_the_stride_modulo_the_period() {
        let sizes = || (1..40).chain([(1 << 60) - 1, 1 << 60, 999_999_937 * 6]);
        for (stride, dilation) in
            sizes().flat_map(|stride| sizes().map(move |dilation| (stride, dilation)))
        {
            let (gcd, inverse) = gcd_and_inverse(stride, dilation);
            assert_eq!((stride % gcd, dilation % gcd), (0, 0));
            let period = (dilation / gcd) as i128;
            assert_eq!((stride / gcd) as i128 * i128::from(inverse) % period, 1 % period);
        }
    }
}
