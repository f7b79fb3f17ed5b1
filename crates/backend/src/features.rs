//! The options of an op that a backend must opt in to.

use std::fmt;
use std::ops::BitOr;

/// A set of options that a kernel could overlook, and so get wrong.
///
/// A backend lists those that it reads in [`Ops::features`](crate::Ops::features). An op that uses any other is
/// declined without asking it. There is no "all" on purpose: the set grows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Features(u32);

impl Features {
    /// No option.
    pub const NONE: Self = Self(0);
    /// A gemm, copy, scal, fill, axpy, stats, activate, softmax or norm of more than one matrix.
    pub const BATCH: Self = Self(1);
    /// A gemm or convolution with a bias or ReLU. Such a gemm is not lowered to scal, so it can have `k = 0`.
    pub const EPILOGUE: Self = Self(1 << 1);
    /// A gemm whose B is [`Packed`](crate::Packed).
    pub const PACKED: Self = Self(1 << 2);
    /// An f32 gemm whose A or B is stored in half precision.
    pub const HALF_FACTORS: Self = Self(1 << 3);
    /// Max pooling that writes indices, or whose backward pass reads them.
    pub const INDICES: Self = Self(1 << 4);
    /// An epilogue with any other [`Activation`](crate::Activation) than ReLU. It comes with [`Self::EPILOGUE`].
    pub const ACTIVATIONS: Self = Self(1 << 5);
    /// Pooling whose windows are [adaptive](crate::PoolAxis::is_adaptive).
    pub const ADAPTIVE: Self = Self(1 << 6);
    /// A gemm whose B is [quantised blocks](crate::Gemm::b_blocks), packed or not.
    pub const QUANTISED: Self = Self(1 << 7);

    pub(crate) const NAMES: [(Self, &str); 8] = [
        (Self::BATCH, "batches"),
        (Self::EPILOGUE, "a bias or ReLU epilogue"),
        (Self::PACKED, "a packed operand"),
        (Self::HALF_FACTORS, "half-precision factors in an f32 gemm"),
        (Self::INDICES, "pooling indices"),
        (Self::ACTIVATIONS, "an epilogue with another activation than ReLU"),
        (Self::ADAPTIVE, "adaptive pooling"),
        (Self::QUANTISED, "quantised weights"),
    ];

    /// Whether every option of `other` is in this set.
    #[inline]
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    #[inline]
    pub(crate) const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline]
    pub(crate) const fn when(self, used: bool) -> Self {
        if used { self } else { Self::NONE }
    }
}

impl BitOr for Features {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Features {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let used = Self::NAMES.iter().filter(|(feature, _)| self.contains(*feature));
        f.write_str(&used.map(|(_, name)| *name).collect::<Vec<_>>().join(", "))
    }
}
