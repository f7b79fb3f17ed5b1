//! The descriptors of pooling and of its gradient.

use super::{Access, Describe, Operand, ask_by, operation};
use crate::error::invalid;
use crate::layout::Joined;
use crate::{DType, Element, Features, Layout, Pool, PoolGeometry, PoolKind, Result, TensorLayout};

/// Pooling. Its operands are `x`, `y`, and `indices` if any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolForward {
    geometry: PoolGeometry,
    x: TensorLayout,
    y: TensorLayout,
    indices: Option<(DType, TensorLayout)>,
}

impl PoolForward {
    /// `pool` from `x` into `y`, which must have the [output shape](Pool::output_shape).
    pub fn new(pool: &Pool, x: TensorLayout, y: TensorLayout) -> Result<Self> {
        let geometry = pool.geometry(x.shape())?;
        require_output_shape("pool: y", &geometry, &x, &y)?;
        Ok(Self { geometry, x, y, indices: None })
    }

    /// Also writes where each max was found.
    pub fn with_indices(self, dtype: DType, indices: TensorLayout) -> Result<Self> {
        require_indices("pool: indices", &self.geometry, dtype, &self.x, &indices)?;
        Ok(Self { indices: Some((dtype, indices)), ..self })
    }

    /// The windows.
    #[inline]
    pub fn geometry(&self) -> &PoolGeometry {
        &self.geometry
    }

    /// The layout of the input.
    #[inline]
    pub fn x(&self) -> &TensorLayout {
        &self.x
    }

    /// The layout of the output.
    #[inline]
    pub fn y(&self) -> &TensorLayout {
        &self.y
    }

    /// The type and layout of the indices to write, if any ([`Features::INDICES`]).
    #[inline]
    pub fn indices(&self) -> Option<(DType, &TensorLayout)> {
        self.indices.as_ref().map(|(dtype, layout)| (*dtype, layout))
    }
}

/// The gradient of pooling. Its operands are `dy`, `dx`, and for a max either `x` or `indices`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PoolBackward {
    geometry: PoolGeometry,
    dy: TensorLayout,
    dx: TensorLayout,
    x: Option<TensorLayout>,
    indices: Option<(DType, TensorLayout)>,
}

impl PoolBackward {
    /// The gradient of `pool`. A max needs the forward input `x`; an average ignores it.
    pub fn new(
        pool: &Pool,
        x: Option<TensorLayout>,
        dy: TensorLayout,
        dx: TensorLayout,
    ) -> Result<Self> {
        let op = Self::of_gradients(pool, dy, dx)?;
        match x {
            Some(x) if x.shape() != dx.shape() => {
                let (x, dx) = (Joined(x.shape(), "x"), Joined(dx.shape(), "x"));
                Err(invalid!("pool_backward: shapes do not match: x is {x}, dx is {dx}"))
            }
            _ if op.geometry.kind() != PoolKind::Max => Ok(op),
            None => {
                Err(invalid!("pool_backward: max pooling needs the forward input or its indices"))
            }
            x => Ok(Self { x, ..op }),
        }
    }

    /// The gradient of max pooling, from the indices that the forward pass wrote.
    pub fn from_indices(
        pool: &Pool,
        dtype: DType,
        indices: TensorLayout,
        dy: TensorLayout,
        dx: TensorLayout,
    ) -> Result<Self> {
        let op = Self::of_gradients(pool, dy, dx)?;
        require_indices("pool_backward: indices", &op.geometry, dtype, &dx, &indices)?;
        Ok(Self { indices: Some((dtype, indices)), ..op })
    }

    fn of_gradients(pool: &Pool, dy: TensorLayout, dx: TensorLayout) -> Result<Self> {
        let geometry = pool.geometry(dx.shape())?;
        require_output_shape("pool_backward: dy", &geometry, &dx, &dy)?;
        Ok(Self { geometry, dy, dx, x: None, indices: None })
    }

    /// The windows.
    #[inline]
    pub fn geometry(&self) -> &PoolGeometry {
        &self.geometry
    }

    /// The layout of the output's gradient.
    #[inline]
    pub fn dy(&self) -> &TensorLayout {
        &self.dy
    }

    /// The layout of the input's gradient, which is overwritten.
    #[inline]
    pub fn dx(&self) -> &TensorLayout {
        &self.dx
    }

    /// The layout of the forward input, if this is a max that reads it.
    #[inline]
    pub fn x(&self) -> Option<&TensorLayout> {
        self.x.as_ref()
    }

    /// The type and layout of the indices, if this is a max that reads them ([`Features::INDICES`]). They come from
    /// the caller: one that is no tap of its window passes no gradient.
    #[inline]
    pub fn indices(&self) -> Option<(DType, &TensorLayout)> {
        self.indices.as_ref().map(|(dtype, layout)| (*dtype, layout))
    }
}

fn require_output_shape(
    name: &str,
    geometry: &PoolGeometry,
    input: &TensorLayout,
    output: &TensorLayout,
) -> Result<()> {
    let expected =
        input.shape()[..2].iter().copied().chain(geometry.axes().iter().map(|axis| axis.output));
    if expected.clone().eq(output.shape().iter().copied()) {
        return Ok(());
    }
    let expected: Vec<_> = expected.collect();
    let [input, output, expected] =
        [input.shape(), output.shape(), &expected].map(|shape| Joined(shape, "x"));
    Err(invalid!("{name} is {output}, but an input of {input} gives {expected}"))
}

fn require_indices(
    name: &str,
    geometry: &PoolGeometry,
    dtype: DType,
    input: &TensorLayout,
    indices: &TensorLayout,
) -> Result<()> {
    if geometry.kind() != PoolKind::Max {
        return Err(invalid!("{name} belong to max pooling, not to an average"));
    }
    require_output_shape(name, geometry, input, indices)?;
    let plane = geometry.axes().iter().fold(1usize, |plane, axis| plane.saturating_mul(axis.input));
    match dtype {
        DType::I32 if i32::try_from(plane - 1).is_err() => {
            Err(invalid!("{name} of type i32 cannot address a plane of {plane} elements: use i64"))
        }
        DType::I32 | DType::I64 => Ok(()),
        _ => Err(invalid!("{name} are i32 or i64, not {dtype}")),
    }
}

fn compacted(indices: Option<(DType, TensorLayout)>) -> Option<(DType, TensorLayout)> {
    indices.map(|(dtype, layout)| (dtype, layout.compacted()))
}

operation!(PoolForward, "pool", ());

impl Describe for PoolForward {
    ask_by!(pool);

    #[inline]
    fn features(&self) -> Features {
        Features::INDICES.when(self.indices.is_some())
            | Features::ADAPTIVE.when(self.geometry.is_adaptive())
    }

    fn each_operand(&self, dtype: DType, _: bool) -> impl Iterator<Item = Operand> {
        let operands = [
            Operand::new("x", dtype, self.x, Access::Read),
            Operand::new("y", dtype, self.y, Access::Write),
        ];
        operands.into_iter().chain(
            self.indices
                .map(|(dtype, layout)| Operand::new("indices", dtype, layout, Access::Write)),
        )
    }

    fn compacted(&self) -> Self {
        Self {
            x: self.x.compacted(),
            y: self.y.compacted(),
            indices: compacted(self.indices),
            ..*self
        }
    }

    #[inline]
    fn has_work(&self, _: bool) -> bool {
        !self.x.is_empty()
    }
}

operation!(PoolBackward, "pool_backward", ());

impl Describe for PoolBackward {
    ask_by!(pool_backward);

    #[inline]
    fn features(&self) -> Features {
        Features::INDICES.when(self.indices.is_some())
            | Features::ADAPTIVE.when(self.geometry.is_adaptive())
    }

    fn each_operand(&self, dtype: DType, _: bool) -> impl Iterator<Item = Operand> {
        let operands = [
            Operand::new("dy", dtype, self.dy, Access::Read),
            Operand::new("dx", dtype, self.dx, Access::Write),
        ];
        let x = self.x.map(|x| Operand::new("x", dtype, x, Access::Read));
        operands.into_iter().chain(x).chain(
            self.indices
                .map(|(dtype, layout)| Operand::new("indices", dtype, layout, Access::Read)),
        )
    }

    fn compacted(&self) -> Self {
        let (x, indices) = (self.x.map(|x| x.compacted()), compacted(self.indices));
        Self { dy: self.dy.compacted(), dx: self.dx.compacted(), x, indices, ..*self }
    }

    #[inline]
    fn has_work(&self, _: bool) -> bool {
        !self.dx.is_empty()
    }
}
