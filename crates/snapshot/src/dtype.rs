//! Element types: their names in a file, and the Rust types that stand for them.

use std::convert::identity;
use std::fmt;

use half::slice::HalfFloatSliceExt;
use half::vec::HalfBitsVecExt;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $ours:ident = $theirs:ident,)*) => {
        /// The type of a tensor's elements. It displays as safetensors spells it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $($(#[$doc])* $ours,)*
        }

        impl DType {
            pub(crate) fn to_safetensors(self) -> safetensors::Dtype {
                match self {
                    $(Self::$ours => safetensors::Dtype::$theirs,)*
                }
            }

            pub(crate) fn named(name: &str) -> Option<Self> {
                match name {
                    $(stringify!($theirs) => Some(Self::$ours),)*
                    _ => None,
                }
            }

            /// The name in a file's header, such as `F32` or `F8_E4M3`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$ours => stringify!($theirs),)*
                }
            }
        }
    };
}

dtypes! {
    /// `bool`, one byte each.
    Bool = BOOL,
    /// `u8`.
    U8 = U8,
    /// `i8`.
    I8 = I8,
    /// `u16`.
    U16 = U16,
    /// `i16`.
    I16 = I16,
    /// `u32`.
    U32 = U32,
    /// `i32`.
    I32 = I32,
    /// `u64`.
    U64 = U64,
    /// `i64`.
    I64 = I64,
    /// `half::f16`.
    F16 = F16,
    /// `half::bf16`.
    Bf16 = BF16,
    /// `f32`.
    F32 = F32,
    /// `f64`.
    F64 = F64,
    /// `num_complex::Complex32`: two `f32`, the real part first.
    C64 = C64,
    /// `float8::F8E4M3`.
    F8E4M3 = F8_E4M3,
    /// `float8::F8E5M2`.
    F8E5M2 = F8_E5M2,
    /// An 8-bit float with 4 exponent bits, no infinity and no negative zero. Raw bytes only.
    F8E4M3Fnuz = F8_E4M3FNUZ,
    /// An 8-bit float with 5 exponent bits, no infinity and no negative zero. Raw bytes only.
    F8E5M2Fnuz = F8_E5M2FNUZ,
    /// An 8-bit power of two. Raw bytes only.
    F8E8M0 = F8_E8M0,
    /// A packed 6-bit float with 2 exponent bits. Raw bytes only.
    F6E2M3 = F6_E2M3,
    /// A packed 6-bit float with 3 exponent bits. Raw bytes only.
    F6E3M2 = F6_E3M2,
    /// A packed 4-bit float with 2 exponent bits. Raw bytes only.
    F4 = F4,
}

impl DType {
    /// The size of one element in bits.
    pub fn bits(self) -> usize {
        self.to_safetensors().bitsize()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust type that a tensor can hold. The trait is sealed.
pub trait Element: Copy + Send + Sync + 'static + sealed::Plain {
    /// Its type in a file.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    /// A buffer to load into. `bool` is apart because not every byte is a valid one.
    pub enum Slots<'a> {
        Bytes(&'a mut [u8]),
        Bools(&'a mut [bool]),
    }

    pub trait Plain: Sized {
        fn bytes(values: &[Self]) -> &[u8];
        fn zeroed(len: usize) -> Option<Vec<Self>>;
        fn slots(buffer: &mut [Self]) -> Slots<'_>;
    }
}

/// Implements [`Element`] for types that are stored as `$bits`, with the casts to and from those.
macro_rules! element {
    ($rust:ty = $dtype:ident as $bits:ty, $to_bits:expr, $from_bits:expr, $slots:expr) => {
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Plain for $rust {
            fn bytes(values: &[Self]) -> &[u8] {
                bytemuck::cast_slice::<$bits, u8>($to_bits(values))
            }

            fn zeroed(len: usize) -> Option<Vec<Self>> {
                bytemuck::try_zeroed_vec::<$bits>(len).ok().map($from_bits)
            }

            fn slots(buffer: &mut [Self]) -> sealed::Slots<'_> {
                $slots(buffer)
            }
        }
    };
}

macro_rules! elements {
    ($($rust:ty = $dtype:ident),*) => {$(
        element!($rust = $dtype as $rust, identity, identity, byte_slots);
    )*};
}

// Halves go through their bits. The `bytemuck` feature of `half` would make every crate that
// uses halves, the kernels among them, compile once more for each set of features.
macro_rules! halves {
    ($($rust:ty = $dtype:ident),*) => {$(
        element!(
            $rust = $dtype as u16,
            HalfFloatSliceExt::reinterpret_cast,
            HalfBitsVecExt::reinterpret_into,
            half_slots
        );
    )*};
}

fn byte_slots<T: bytemuck::Pod>(buffer: &mut [T]) -> sealed::Slots<'_> {
    sealed::Slots::Bytes(bytemuck::cast_slice_mut(buffer))
}

fn half_slots(buffer: &mut (impl HalfFloatSliceExt + ?Sized)) -> sealed::Slots<'_> {
    byte_slots(buffer.reinterpret_cast_mut())
}

element!(bool = Bool as bool, identity, identity, sealed::Slots::Bools);
elements!(u8 = U8, u16 = U16, u32 = U32, u64 = U64);
elements!(i8 = I8, i16 = I16, i32 = I32, i64 = I64);
elements!(f32 = F32, f64 = F64);
halves!(half::f16 = F16, half::bf16 = Bf16);
#[cfg(feature = "complex")]
elements!(num_complex::Complex32 = C64);
#[cfg(feature = "float8")]
elements!(float8::F8E4M3 = F8E4M3, float8::F8E5M2 = F8E5M2);
