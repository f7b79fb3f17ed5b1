//! The op line: one text form for every call. `docs/op-lines.md` has its grammar.

mod fields;
mod parse;
mod parse_windows;
mod print;
mod print_windows;

use crate::{
    Activation, BiasAxis, BlockFormat, ChannelOrder, DType, Layout, MatLayout, PoolKind, Rounding,
};

/// The words for the values of one type. The first word for a value is the one that is printed.
pub(crate) struct Words<T: 'static>(&'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Words<T> {
    pub(crate) fn word(&self, value: T) -> &'static str {
        self.0.iter().find(|(_, known)| *known == value).map_or("?", |(word, _)| word)
    }

    fn value(&self, word: &str) -> Option<T> {
        self.0.iter().find(|(known, _)| *known == word).map(|(_, value)| *value)
    }

    fn list(&self) -> String {
        self.0.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ")
    }
}

const ELEMENT_TYPES: Words<DType> =
    Words(&[("f32", DType::F32), ("f64", DType::F64), ("f16", DType::F16), ("bf16", DType::Bf16)]);
const INDEX_TYPES: Words<DType> = Words(&[("i32", DType::I32), ("i64", DType::I64)]);
pub(crate) const BLOCK_FORMATS: Words<BlockFormat> = Words(&[
    ("q8_0", BlockFormat::Q8_0),
    ("q4_0", BlockFormat::Q4_0),
    ("q4_k", BlockFormat::Q4K),
    ("q6_k", BlockFormat::Q6K),
]);
const BLOCK_PRECISIONS: Words<bool> = Words(&[("full", false), ("int8", true)]);
const BLOCK_FORMS: Words<bool> = Words(&[("t", false), ("packed", true)]);
const NORM_BIASES: Words<()> = Words(&[("per_column", ())]);
const BIAS_AXES: Words<BiasAxis> =
    Words(&[("per_row", BiasAxis::PerRow), ("per_column", BiasAxis::PerColumn)]);
/// All but `clamp:LO:HI`.
const ACTIVATIONS: Words<Activation> = Words(&[
    ("none", Activation::Identity),
    ("relu", Activation::Relu),
    ("gelu", Activation::Gelu),
    ("gelu_tanh", Activation::GeluTanh),
    ("silu", Activation::Silu),
]);
const BOOLEANS: Words<bool> = Words(&[("false", false), ("true", true)]);
const CONV_BIASES: Words<()> = Words(&[("per_filter", ())]);
const CONV_PRECISIONS: Words<bool> = Words(&[("full", false), ("fast", true)]);
const PRECISIONS: Words<bool> = Words(&[("full", false), ("tf32", true)]);
const POOL_KINDS: Words<PoolKind> = Words(&[
    ("max", PoolKind::Max),
    ("avg_include_pad", PoolKind::AvgIncludePad),
    ("avg_exclude_pad", PoolKind::AvgExcludePad),
]);
const ROUNDINGS: Words<Rounding> =
    Words(&[("floor", Rounding::Floor), ("ceil", Rounding::Ceil), ("full", Rounding::Full)]);

/// Pairs for one, two and three spatial axes. Any of them is read for any rank.
const CHANNEL_ORDERS: Words<ChannelOrder> = Words(&[
    ("ncw", ChannelOrder::First),
    ("nwc", ChannelOrder::Last),
    ("nchw", ChannelOrder::First),
    ("nhwc", ChannelOrder::Last),
    ("ncdhw", ChannelOrder::First),
    ("ndhwc", ChannelOrder::Last),
]);

/// The batch strides that a line may leave out: the last axis has the default of one, and each other spans the next.
fn default_batch_strides(batch: &[usize], matrix: &MatLayout) -> Vec<isize> {
    let (mut strides, mut step) = (vec![0; batch.len()], default_batch_stride(matrix));
    for (stride, &len) in strides.iter_mut().zip(batch).rev() {
        *stride = if len > 1 { step } else { 0 };
        step = step.saturating_mul(len as isize);
    }
    strides
}

/// The batch stride that a line may leave out: each matrix starts where another row or column of the last one would.
fn default_batch_stride(matrix: &MatLayout) -> isize {
    let extent = |len: usize, stride: isize| (len as isize).saturating_mul(stride.saturating_abs());
    let longest =
        extent(matrix.rows(), matrix.row_stride()).max(extent(matrix.cols(), matrix.col_stride()));
    if matrix.is_empty() { 0 } else { longest.max(1) }
}
