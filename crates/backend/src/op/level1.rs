//! The descriptors of ops that pass once over their elements. All but dot take matrices; a vector is one row.

use super::{Access, Describe, Operand, ask_by, operation};
use crate::error::invalid;
use crate::{DType, Element, Error, Features, Layout, MatLayout, Result, Stats, VecLayout};

macro_rules! on_one_matrix {
    ($(#[$doc:meta])* $op:ident, $name:literal, $method:ident, $access:ident, $output:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct $op {
            x: MatLayout,
        }

        impl $op {
            /// The op on this layout.
            #[inline]
            pub fn new(x: impl Into<MatLayout>) -> Self {
                Self { x: x.into() }
            }

            /// The layout of x.
            #[inline]
            pub fn x(&self) -> &MatLayout {
                &self.x
            }
        }

        operation!($op, $name, $output);

        impl Describe for $op {
            ask_by!($method);

            #[inline]
            fn features(&self) -> Features {
                Features::BATCH.when(self.x.batch() > 1)
            }

            fn each_operand(&self, dtype: DType, _: bool) -> impl Iterator<Item = Operand> {
                std::iter::once(Operand::new("x", dtype, self.x, Access::$access))
            }

            fn compacted(&self) -> Self {
                Self { x: self.x.compacted() }
            }

            #[inline]
            fn has_work(&self, _: bool) -> bool {
                !self.x.is_empty()
            }
        }
    };
}

on_one_matrix! {
    /// `x = alpha·x`. It multiplies, so 0·NaN and 0·inf are NaN.
    Scal, "scal", scal, ReadWrite, ()
}
on_one_matrix! {
    /// `x = value`
    Fill, "fill", fill, Write, ()
}
on_one_matrix! {
    /// The [`Stats`] of `x`.
    StatsOp, "stats", stats, Read, Stats
}

macro_rules! on_two_operands {
    (
        $(#[$doc:meta])* $op:ident($layout:ty), $name:literal, $method:ident, $output:ty,
        y: $access:ident, skips_zero_alpha: $skips:literal
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub struct $op {
            x: $layout,
            y: $layout,
        }

        impl $op {
            /// The op on these layouts, which must have one shape.
            #[inline]
            pub fn new(x: impl Into<$layout>, y: impl Into<$layout>) -> Result<Self> {
                let (x, y): ($layout, $layout) = (x.into(), y.into());
                let (left, right) = (MatLayout::from(x), MatLayout::from(y));
                if left.batch() != right.batch() || left.rows() != right.rows() || left.cols() != right.cols() {
                    return Err(mismatch($name, left, right));
                }
                Ok(Self { x, y })
            }

            /// The layout of x.
            #[inline]
            pub fn x(&self) -> &$layout {
                &self.x
            }

            /// The layout of y.
            #[inline]
            pub fn y(&self) -> &$layout {
                &self.y
            }
        }

        operation!($op, $name, $output);

        impl Describe for $op {
            ask_by!($method);

            #[inline]
            fn features(&self) -> Features {
                Features::BATCH.when(MatLayout::from(self.x).batch() > 1)
            }

            fn each_operand(&self, dtype: DType, _: bool) -> impl Iterator<Item = Operand> {
                [
                    Operand::new("x", dtype, self.x, Access::Read),
                    Operand::new("y", dtype, self.y, Access::$access),
                ]
                .into_iter()
            }

            fn compacted(&self) -> Self {
                Self { x: self.x.compacted(), y: self.y.compacted() }
            }

            #[inline]
            fn has_work(&self, alpha_is_zero: bool) -> bool {
                !(self.x.is_empty() || $skips && alpha_is_zero)
            }
        }
    };
}

on_two_operands! {
    /// `y = x`, bit for bit.
    CopyOp(MatLayout), "copy", copy, (),
    y: Write, skips_zero_alpha: false
}
on_two_operands! {
    /// `y = alpha·x + y`
    Axpy(MatLayout), "axpy", axpy, (),
    y: ReadWrite, skips_zero_alpha: true
}
on_two_operands! {
    /// The inner product of `x` and `y`.
    Dot(VecLayout), "dot", dot, T::Scalar,
    y: Read, skips_zero_alpha: false
}

#[cold]
fn mismatch(op: &str, x: MatLayout, y: MatLayout) -> Error {
    invalid!("{op}: shapes do not match: x is {}, y is {}", x.dimensions(), y.dimensions())
}
