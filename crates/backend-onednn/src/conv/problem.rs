//! Which convolutions oneDNN is given, and in what slices.

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{ChannelOrder, ConvGeometry, Decline, Layout, PoolAxis, TensorLayout};
use polyblas_vendor::Load;

use crate::dense::{Axes, AxisOrder};
use crate::runtime::require_addressable;
use crate::windows::require_convolvable;

/// The elements of x and y together in a slice of several images. It bounds the copies that a call makes of them.
const SLICE_ELEMENTS: usize = 4 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Pass {
    Forward,
    BackwardData,
    BackwardWeights,
}

impl Pass {
    /// Puts what belongs to x, w and y in the order of the two inputs and the output.
    pub fn order<T>(self, [x, w, y]: [T; 3]) -> [T; 3] {
        match self {
            Self::Forward => [x, w, y],
            Self::BackwardData => [y, w, x],
            Self::BackwardWeights => [x, y, w],
        }
    }
}

/// One pass over dense tensors.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Problem {
    pub pass: Pass,
    pub geometry: ConvGeometry,
    pub float: Float,
    /// Of x and of y.
    orders: [ChannelOrder; 2],
    w_order: AxisOrder,
}

impl Problem {
    pub fn new(
        pass: Pass,
        geometry: &ConvGeometry,
        float: Float,
        [x, w, y]: [&TensorLayout; 3],
    ) -> Result<Self, Decline> {
        let order = |image: &TensorLayout| {
            [ChannelOrder::Last, ChannelOrder::First]
                .into_iter()
                .find(|&order| image.is_dense(order))
                .ok_or(Decline::Because(
                    "the images must be dense, with the channels first or last",
                ))
        };
        let orders = [order(x)?, order(y)?];
        let w_order = AxisOrder::of(w)
            .ok_or(Decline::Because("the weights must be dense, with their axes in any order"))?;
        geometry.axes().iter().try_for_each(require_convolvable)?;
        let [x, y] = [x, y].map(|image| image.count().checked_div(geometry.batch()).unwrap_or(0));
        [x, w.count(), y].into_iter().try_for_each(require_addressable)?;
        Ok(Self { pass, geometry: *geometry, float, orders, w_order })
    }

    /// The elements of one image of x, and of one of y.
    pub fn image_lens(&self) -> [usize; 2] {
        let geometry = &self.geometry;
        let plane =
            |len: fn(&PoolAxis) -> usize| geometry.axes().iter().map(len).product::<usize>();
        [
            geometry.channels() * plane(|axis| axis.input),
            geometry.filters() * plane(|axis| axis.output),
        ]
    }

    /// The images in each slice of the batch but the last, which may have fewer.
    pub fn slice_images(&self) -> usize {
        let batch = self.geometry.batch();
        let most = (SLICE_ELEMENTS / self.image_lens().iter().sum::<usize>()).max(1);
        batch.div_ceil(batch.div_ceil(most))
    }

    /// That of a slice.
    pub fn load(&self) -> Load {
        let (geometry, [_, y]) = (&self.geometry, self.image_lens());
        let depth = geometry.taps() * geometry.channels() / geometry.groups();
        Load::of_multiplications((self.slice_images() * y).saturating_mul(depth))
    }

    pub fn is_channels_last(&self) -> bool {
        self.orders == [ChannelOrder::Last; 2]
    }

    /// x, w and y of a slice. To oneDNN, groups are one more axis of the weights.
    pub fn tensors(&self, images: usize) -> [Axes; 3] {
        let (geometry, spatial) = (&self.geometry, self.geometry.axes());
        let (channels, filters, groups) =
            (geometry.channels(), geometry.filters(), geometry.groups());
        let tensor = |order: AxisOrder, outer: [usize; 2], len: fn(&PoolAxis) -> usize| {
            order.axes(outer.into_iter().chain(spatial.iter().map(len)))
        };
        let [x_order, y_order] =
            self.orders.map(|order| AxisOrder::of_channels(order, 2 + spatial.len()));
        let mut w = tensor(self.w_order, [filters, channels / groups], |axis| axis.kernel);
        if groups > 1 {
            w[0].0 = filters / groups;
            w.insert(0, (groups, w[0].0 * w[0].1));
        }
        [
            tensor(x_order, [images, channels], |axis| axis.input),
            w,
            tensor(y_order, [images, filters], |axis| axis.output),
        ]
    }
}
