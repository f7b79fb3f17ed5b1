//! The sets that may grow, in a form that needs no wildcard.
//!
//! The public enums are `#[non_exhaustive]` and the traits' methods have defaults, so that a later release breaks no
//! outside backend. The crates of this workspace want the opposite: a new type, option or op must not compile until each
//! has handled or declined it. They match on the twins here, implement the traits through `every_type!` and `every_op!`,
//! and pin this crate's version exactly.
#![allow(missing_docs, reason = "each item mirrors a documented one")]

use crate::{Features, Gemm, TensorRef};

/// Defines the twin of an enum without fields, and the method that converts to it.
macro_rules! twin {
    ($name:ident: $($variant:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($variant),*
        }

        impl crate::$name {
            #[doc(hidden)]
            #[inline]
            pub const fn exhaustive(self) -> $name {
                match self { $(Self::$variant => $name::$variant),* }
            }
        }
    };
}
twin!(DType: F32, F64, F16, Bf16, I32, I64, U8);
twin!(BlockFormat: Q8_0, Q4_0, Q4K, Q6K);
twin!(PoolKind: Max, AvgIncludePad, AvgExcludePad);
twin!(Rounding: Floor, Ceil, Full);

/// A type that ops compute on. `T::FLOAT` gives an [`Element`](crate::Element)'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Float {
    F32,
    F64,
    F16,
    Bf16,
}

impl Float {
    #[inline]
    pub const fn dtype(self) -> crate::DType {
        match self {
            Self::F32 => crate::DType::F32,
            Self::F64 => crate::DType::F64,
            Self::F16 => crate::DType::F16,
            Self::Bf16 => crate::DType::Bf16,
        }
    }
}

impl crate::DType {
    /// `None` for a type that ops do not compute on.
    #[doc(hidden)]
    #[inline]
    pub const fn float(self) -> Option<Float> {
        match self {
            Self::F32 => Some(Float::F32),
            Self::F64 => Some(Float::F64),
            Self::F16 => Some(Float::F16),
            Self::Bf16 => Some(Float::Bf16),
            Self::I32 | Self::I64 | Self::U8 => None,
        }
    }
}

/// What a factor of a product is stored as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FactorType {
    /// The product's own type.
    Own,
    /// In an f32 product.
    F16,
    /// In an f32 product.
    Bf16,
    /// The B of an f32 product: see [`Gemm::b_blocks`].
    Blocks,
}

impl FactorType {
    /// `None` if no product has a factor of this type beside its own.
    #[inline]
    pub(crate) const fn half(dtype: crate::DType) -> Option<Self> {
        match dtype.exhaustive() {
            DType::F16 => Some(Self::F16),
            DType::Bf16 => Some(Self::Bf16),
            DType::F32 | DType::F64 | DType::I32 | DType::I64 | DType::U8 => None,
        }
    }
}

impl Gemm {
    /// Of A and of B.
    #[doc(hidden)]
    #[inline]
    pub fn factor_types(&self) -> [FactorType; 2] {
        let [a, b] = [self.a_type, self.b_type]
            .map(|dtype| dtype.and_then(FactorType::half).unwrap_or(FactorType::Own));
        [a, if self.b_format.is_some() { FactorType::Blocks } else { b }]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Identity,
    Relu,
    Clamp { lo: f64, hi: f64 },
    Gelu,
    GeluTanh,
    Silu,
}

impl crate::Activation {
    #[doc(hidden)]
    #[inline]
    pub const fn exhaustive(self) -> Activation {
        match self {
            Self::Identity => Activation::Identity,
            Self::Relu => Activation::Relu,
            Self::Clamp { lo, hi } => Activation::Clamp { lo, hi },
            Self::Gelu => Activation::Gelu,
            Self::GeluTanh => Activation::GeluTanh,
            Self::Silu => Activation::Silu,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Saved<'a, T> {
    Nothing,
    Input(TensorRef<'a, T>),
    Indices32(TensorRef<'a, i32>),
    Indices64(TensorRef<'a, i64>),
}

impl<'a, T> crate::Saved<'a, T> {
    #[doc(hidden)]
    #[inline]
    pub fn exhaustive(self) -> Saved<'a, T> {
        match self {
            Self::Nothing => Saved::Nothing,
            Self::Input(x) => Saved::Input(x),
            Self::Indices32(indices) => Saved::Indices32(indices),
            Self::Indices64(indices) => Saved::Indices64(indices),
        }
    }
}

/// Whether a backend reads each of the [`Features`].
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub batch: bool,
    pub epilogue: bool,
    pub packed: bool,
    pub half_factors: bool,
    pub indices: bool,
    pub activations: bool,
    pub adaptive: bool,
    pub quantised: bool,
}

const _: () = assert!(size_of::<Options>() == Features::NAMES.len(), "a feature has no field");

impl From<Options> for Features {
    #[inline]
    fn from(options: Options) -> Self {
        let Options {
            batch,
            epilogue,
            packed,
            half_factors,
            indices,
            activations,
            adaptive,
            quantised,
        } = options;
        Self::BATCH.when(batch)
            | Self::EPILOGUE.when(epilogue)
            | Self::PACKED.when(packed)
            | Self::HALF_FACTORS.when(half_factors)
            | Self::INDICES.when(indices)
            | Self::ACTIVATIONS.when(activations)
            | Self::ADAPTIVE.when(adaptive)
            | Self::QUANTISED.when(quantised)
    }
}

macro_rules! ops {
    ($($method:ident: $variant:ident($op:ident)),*; by pieces: $($tensor:ident),*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Op<'a> {
            $($variant(&'a crate::$op),)*
            $($tensor(&'a crate::$tensor),)*
        }

        impl crate::Op {
            #[doc(hidden)]
            pub fn exhaustive(&self) -> Op<'_> {
                match self {
                    $(Self::$variant(op) => Op::$variant(op),)*
                    $(Self::$tensor(op) => Op::$tensor(op),)*
                }
            }
        }

        /// The planning methods of [`Ops`](crate::Ops), and the descriptor of each.
        #[allow(non_camel_case_types)]
        pub mod methods {
            pub enum Method {
                $($method),*
            }
            $(pub type $method = crate::$op;)*
        }
    };
}
ops!(
    gemm: Gemm(Gemm),
    copy: Copy(CopyOp),
    scal: Scal(Scal),
    fill: Fill(Fill),
    axpy: Axpy(Axpy),
    dot: Dot(Dot),
    stats: Stats(StatsOp),
    pool: Pool(PoolForward),
    pool_backward: PoolBackward(PoolBackward),
    convert: Convert(Convert),
    activate: Activate(Activate),
    softmax: Softmax(Softmax),
    norm: Norm(NormOp),
    conv: Conv(ConvForward),
    conv_backward_data: ConvBackwardData(ConvBackwardData),
    conv_backward_weights: ConvBackwardWeights(ConvBackwardWeights);
    by pieces: TensorGemm, TensorCopy
);

/// The methods of [`Backend`](crate::Backend) that give the ops of a type, and that type.
#[allow(non_camel_case_types)]
pub mod types {
    pub use std::primitive::{f32, f64};

    pub use half::{bf16, f16};

    pub enum Method {
        f32,
        f64,
        f16,
        bf16,
    }

    const _: fn(super::Float) -> Method = |float| match float {
        super::Float::F32 => Method::f32,
        super::Float::F64 => Method::f64,
        super::Float::F16 => Method::f16,
        super::Float::Bf16 => Method::bf16,
    };
}

/// The body of an `impl Ops<T>`: its [`Options`], and a plan or a decline for each op.
///
/// ```compile_fail,E0004
/// use polyblas_backend::exhaustive::Options;
/// use polyblas_backend::{Decline, Ops, every_op};
///
/// struct Forgetful;
///
/// impl Ops<f32> for Forgetful {
///     every_op!(
///         f32,
///         Options {
///             batch: true, epilogue: true, packed: true, half_factors: true, indices: true,
///             activations: true, adaptive: true, quantised: true,
///         },
///         |self, op| {
///             gemm | copy | scal | fill | axpy | dot | stats | pool => Err(Decline::Op),
///         }
///     );
/// }
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! every_op {
    ($element:ty, $options:expr, |$self:ident, $op:ident| { $($($method:ident)|+ => $plan:expr,)+ }) => {
        fn features(&$self) -> $crate::Features {
            use $crate::exhaustive::methods::Method;
            const _: fn(Method) = |method| match method { $($(Method::$method)|+)|+ => {} };
            $crate::Features::from($options)
        }

        $($(
            #[allow(unused_variables)]
            fn $method<'a>(
                &'a $self,
                $op: &'a $crate::exhaustive::methods::$method,
            ) -> $crate::Planned<'a, $crate::exhaustive::methods::$method, $element> {
                $plan
            }
        )+)+
    };
}

/// The part of an `impl Backend` that gives its name, and its ops or `None` for each type.
///
/// ```compile_fail,E0004
/// struct Forgetful;
///
/// impl polyblas_backend::Backend for Forgetful {
///     polyblas_backend::every_type!("forgetful", |self| {
///         f32 | f64 | f16 => None,
///     });
/// }
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! every_type {
    ($name:expr, |$self:ident| { $($($type:ident)|+ => $ops:expr,)+ }) => {
        fn name(&$self) -> &str {
            use $crate::exhaustive::types::Method;
            const _: fn(Method) = |method| match method { $($(Method::$type)|+)|+ => {} };
            $name
        }

        $($(
            // Inlined, it would have each caller's crate compile the kernels again.
            #[inline(never)]
            fn $type(&$self) -> Option<&dyn $crate::Ops<$crate::exhaustive::types::$type>> {
                $ops
            }
        )+)+
    };
}
