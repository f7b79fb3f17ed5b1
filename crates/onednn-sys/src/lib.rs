//! The few oneDNN 3 C functions that polyblas calls, bound at run time.
//!
//! # Design
//!
//! Nothing is linked or compiled: [`Api::bind`] takes the functions from a library that the caller has opened, after
//! it has checked the version, since oneDNN 2 gives other signatures to the same names. Types and constants are
//! those of `dnnl.h`, whose names they keep without the prefix. Enums are integers, because a newer library may
//! return values that are not listed here.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::fmt;
use std::ptr::NonNull;

/// The major version whose ABI this is.
pub const MAJOR_VERSION: c_int = 3;

/// The oldest release that is known to pass the conformance kit. 3.11.1 to 3.12.1 corrupt the heap in a matmul.
pub const OLDEST: [c_int; 3] = [MAJOR_VERSION, 13, 4];

/// `dnnl_dims_t`
pub type Dims = [i64; 12];

macro_rules! opaque {
    ($($name:ident: $c_name:literal),*) => {$(
        #[doc = concat!("`struct ", $c_name, "`, which is only ever behind a pointer.")]
        #[repr(C)]
        #[derive(Debug)]
        pub struct $name([u8; 0]);
    )*};
}
opaque!(
    Engine: "dnnl_engine", Stream: "dnnl_stream", MemoryDesc: "dnnl_memory_desc", Memory: "dnnl_memory",
    Attr: "dnnl_primitive_attr", PostOps: "dnnl_post_ops", PrimitiveDesc: "dnnl_primitive_desc",
    Primitive: "dnnl_primitive"
);

macro_rules! enums {
    ($($name:ident: $c_name:literal { $($constant:ident = $value:literal),* })*) => {$(
        #[doc = concat!("`", $c_name, "`")]
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub c_uint);

        impl $name {$(
            #[doc = concat!("The value `", stringify!($constant), "` of `", $c_name, "`.")]
            pub const $constant: Self = Self($value);
        )*}
    )*};
}
enums! {
    Status: "dnnl_status_t" { SUCCESS = 0, OUT_OF_MEMORY = 1, INVALID_ARGUMENTS = 2, UNIMPLEMENTED = 3 }
    DataType: "dnnl_data_type_t" { UNDEF = 0, F16 = 1, BF16 = 2, F32 = 3 }
    FormatTag: "dnnl_format_tag_t" { ANY = 1 }
    EngineKind: "dnnl_engine_kind_t" { CPU = 1 }
    StreamFlags: "dnnl_stream_flags_t" { IN_ORDER = 1 }
    PropKind: "dnnl_prop_kind_t" { FORWARD_TRAINING = 64, FORWARD_INFERENCE = 96 }
    AlgKind: "dnnl_alg_kind_t" {
        CONVOLUTION_DIRECT = 0x1, SOFTMAX_ACCURATE = 0x30000,
        POOLING_MAX = 0x1ff, POOLING_AVG_INCLUDE_PADDING = 0x2ff, POOLING_AVG_EXCLUDE_PADDING = 0x3ff
    }
    NormalizationFlags: "dnnl_normalization_flags_t" { USE_SCALE = 0x2, USE_SHIFT = 0x4, RMS_NORM = 0x20 }
    ScratchpadMode: "dnnl_scratchpad_mode_t" { USER = 1 }
    FpmathMode: "dnnl_fpmath_mode_t" { STRICT = 0 }
    Query: "dnnl_query_t" { IMPL_INFO_STR = 8, EXEC_ARG_MD = 255 }
    CpuIsa: "dnnl_cpu_isa_t" {
        SSE41 = 0x1, AVX = 0x3, AVX2 = 0x7, AVX512_CORE = 0x27, AVX512_CORE_BF16 = 0xe7, AVX512_CORE_AMX = 0xfef
    }
    CpuRuntime: "DNNL_RUNTIME_*" { SEQ = 1, OMP = 2 }
    Arg: "DNNL_ARG_*" {
        SRC = 1, DST = 17, WEIGHTS = 33, WORKSPACE = 64, SCRATCHPAD = 80, DIFF_SRC = 129, DIFF_DST = 145,
        DIFF_WEIGHTS = 161, MEAN = 49, VARIANCE = 50, SCALE = 51, SHIFT = 52, ATTR_SCALES = 4096
    }
}

impl CpuIsa {
    /// Whether it includes `other`. On x86-64, each set has the bits of those that it extends.
    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

/// `dnnl_version_t`
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Version {
    /// The major version.
    pub major: c_int,
    /// The minor version.
    pub minor: c_int,
    /// The patch version.
    pub patch: c_int,
    /// The commit that it was built from.
    pub hash: *const c_char,
    /// What it runs its threads on.
    pub cpu_runtime: CpuRuntime,
    /// What it reaches a GPU with.
    pub gpu_runtime: c_uint,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// `dnnl_exec_arg_t`
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ExecArg {
    /// The part that the memory plays.
    pub arg: Arg,
    /// The memory.
    pub memory: *mut Memory,
}

/// Why a library cannot be bound.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BindError {
    /// It has this version, which is before [`OLDEST`] or past [`MAJOR_VERSION`].
    Version(String),
    /// It lacks this function.
    Missing(&'static str),
}

impl fmt::Display for BindError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Version(version) => {
                let [major, minor, patch] = OLDEST;
                write!(
                    f,
                    "it is version {version}, and {major}.{minor}.{patch} or a later {major}.x is needed"
                )
            }
            Self::Missing(name) => write!(f, "it has no function {name}"),
        }
    }
}

impl std::error::Error for BindError {}

macro_rules! api {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        /// The functions of one oneDNN 3 library.
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        pub struct Api {$(
            #[doc = concat!("`dnnl_", stringify!($name), "`")]
            pub $name: unsafe extern "C" fn($($argument: $type),*) -> $result,
        )*}

        impl Api {
            /// Takes each function from `lookup`, which gives the address of a symbol.
            ///
            /// # Safety
            /// The addresses must be those of a oneDNN library, of any version, that stays loaded.
            pub unsafe fn bind(lookup: impl Fn(&str) -> Option<NonNull<c_void>>) -> Result<Self, BindError> {
                // SAFETY: every version has this signature, and returns a static struct.
                let version = unsafe { *function::<unsafe extern "C" fn() -> *const Version>(&lookup, "dnnl_version")?() };
                if version.major != MAJOR_VERSION || [version.major, version.minor, version.patch] < OLDEST {
                    return Err(BindError::Version(version.to_string()));
                }
                // SAFETY: these are the signatures of this major version.
                unsafe { Ok(Self { $($name: function(&lookup, concat!("dnnl_", stringify!($name)))?),* }) }
            }
        }
    };
}

api! {
    fn version() -> *const Version;
    fn get_effective_cpu_isa() -> CpuIsa;
    fn get_primitive_cache_capacity(capacity: *mut c_int) -> Status;
    fn set_primitive_cache_capacity(capacity: c_int) -> Status;

    fn sgemm(
        trans_a: c_char, trans_b: c_char, m: i64, n: i64, k: i64, alpha: f32, a: *const f32, lda: i64, b: *const f32,
        ldb: i64, beta: f32, c: *mut f32, ldc: i64
    ) -> Status;

    fn engine_create(engine: *mut *mut Engine, kind: EngineKind, index: usize) -> Status;
    fn engine_destroy(engine: *mut Engine) -> Status;
    fn stream_create(stream: *mut *mut Stream, engine: *mut Engine, flags: StreamFlags) -> Status;
    fn stream_wait(stream: *mut Stream) -> Status;
    fn stream_destroy(stream: *mut Stream) -> Status;

    fn memory_desc_create_with_strides(
        desc: *mut *mut MemoryDesc, rank: c_int, dims: *const Dims, data_type: DataType, strides: *const Dims
    ) -> Status;
    fn memory_desc_create_with_tag(
        desc: *mut *mut MemoryDesc, rank: c_int, dims: *const Dims, data_type: DataType, tag: FormatTag
    ) -> Status;
    fn memory_desc_clone(desc: *mut *mut MemoryDesc, existing: *const MemoryDesc) -> Status;
    fn memory_desc_equal(left: *const MemoryDesc, right: *const MemoryDesc) -> c_int;
    fn memory_desc_get_size(desc: *const MemoryDesc) -> usize;
    fn memory_desc_destroy(desc: *mut MemoryDesc) -> Status;
    fn memory_create(memory: *mut *mut Memory, desc: *const MemoryDesc, engine: *mut Engine, data: *mut c_void) -> Status;
    fn memory_destroy(memory: *mut Memory) -> Status;

    fn primitive_attr_create(attr: *mut *mut Attr) -> Status;
    fn primitive_attr_set_scratchpad_mode(attr: *mut Attr, mode: ScratchpadMode) -> Status;
    fn primitive_attr_set_fpmath_mode(attr: *mut Attr, mode: FpmathMode) -> Status;
    fn primitive_attr_set_scales_mask(attr: *mut Attr, arg: Arg, mask: c_int) -> Status;
    fn primitive_attr_set_post_ops(attr: *mut Attr, post_ops: *const PostOps) -> Status;
    fn primitive_attr_destroy(attr: *mut Attr) -> Status;
    fn post_ops_create(post_ops: *mut *mut PostOps) -> Status;
    fn post_ops_append_sum(post_ops: *mut PostOps, scale: f32, zero_point: i32, data_type: DataType) -> Status;
    fn post_ops_destroy(post_ops: *mut PostOps) -> Status;

    fn matmul_primitive_desc_create(
        desc: *mut *mut PrimitiveDesc, engine: *mut Engine, src: *const MemoryDesc, weights: *const MemoryDesc,
        bias: *const MemoryDesc, dst: *const MemoryDesc, attr: *const Attr
    ) -> Status;
    fn pooling_forward_primitive_desc_create(
        desc: *mut *mut PrimitiveDesc, engine: *mut Engine, prop_kind: PropKind, alg_kind: AlgKind,
        src: *const MemoryDesc, dst: *const MemoryDesc, strides: *const Dims, kernel: *const Dims,
        dilation: *const Dims, padding_l: *const Dims, padding_r: *const Dims, attr: *const Attr
    ) -> Status;
    fn pooling_backward_primitive_desc_create(
        desc: *mut *mut PrimitiveDesc, engine: *mut Engine, alg_kind: AlgKind,
        diff_src: *const MemoryDesc, diff_dst: *const MemoryDesc, strides: *const Dims, kernel: *const Dims,
        dilation: *const Dims, padding_l: *const Dims, padding_r: *const Dims, forward: *const PrimitiveDesc,
        attr: *const Attr
    ) -> Status;
    fn convolution_forward_primitive_desc_create(
        desc: *mut *mut PrimitiveDesc, engine: *mut Engine, prop_kind: PropKind, alg_kind: AlgKind,
        src: *const MemoryDesc, weights: *const MemoryDesc, bias: *const MemoryDesc, dst: *const MemoryDesc,
        strides: *const Dims, dilation: *const Dims, padding_l: *const Dims, padding_r: *const Dims, attr: *const Attr
    ) -> Status;
    fn convolution_backward_data_primitive_desc_create(
        desc: *mut *mut PrimitiveDesc, engine: *mut Engine, alg_kind: AlgKind,
        diff_src: *const MemoryDesc, weights: *const MemoryDesc, diff_dst: *const MemoryDesc,
        strides: *const Dims, dilation: *const Dims, padding_l: *const Dims, padding_r: *const Dims,
        forward: *const PrimitiveDesc, attr: *const Attr
    ) -> Status;
    fn convolution_backward_weights_primitive_desc_create(
        desc: *mut *mut PrimitiveDesc, engine: *mut Engine, alg_kind: AlgKind,
        src: *const MemoryDesc, diff_weights: *const MemoryDesc, diff_bias: *const MemoryDesc,
        diff_dst: *const MemoryDesc, strides: *const Dims, dilation: *const Dims, padding_l: *const Dims,
        padding_r: *const Dims, forward: *const PrimitiveDesc, attr: *const Attr
    ) -> Status;
    fn softmax_forward_primitive_desc_create(
        desc: *mut *mut PrimitiveDesc, engine: *mut Engine, prop_kind: PropKind, alg_kind: AlgKind,
        src: *const MemoryDesc, dst: *const MemoryDesc, axis: c_int, attr: *const Attr
    ) -> Status;
    fn layer_normalization_forward_primitive_desc_create(
        desc: *mut *mut PrimitiveDesc, engine: *mut Engine, prop_kind: PropKind, src: *const MemoryDesc,
        dst: *const MemoryDesc, stats: *const MemoryDesc, eps: f32, flags: NormalizationFlags, attr: *const Attr
    ) -> Status;
    fn reorder_primitive_desc_create(
        desc: *mut *mut PrimitiveDesc, src: *const MemoryDesc, src_engine: *mut Engine, dst: *const MemoryDesc,
        dst_engine: *mut Engine, attr: *const Attr
    ) -> Status;
    fn primitive_desc_query(desc: *const PrimitiveDesc, what: Query, index: c_int, result: *mut c_void) -> Status;
    fn primitive_desc_query_md(desc: *const PrimitiveDesc, what: Query, arg: Arg) -> *const MemoryDesc;
    fn primitive_desc_destroy(desc: *mut PrimitiveDesc) -> Status;

    fn primitive_create(primitive: *mut *mut Primitive, desc: *const PrimitiveDesc) -> Status;
    fn primitive_execute(primitive: *const Primitive, stream: *mut Stream, count: c_int, args: *const ExecArg) -> Status;
    fn primitive_destroy(primitive: *mut Primitive) -> Status;
}

/// # Safety
/// `F` must be the function pointer type of the symbol `name`.
unsafe fn function<F>(
    lookup: &impl Fn(&str) -> Option<NonNull<c_void>>,
    name: &'static str,
) -> Result<F, BindError> {
    let address = lookup(name).ok_or(BindError::Missing(name))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { std::mem::transmute_copy(&address) })
}

#[cfg(test)]
mod tests {
    use super::*;

    extern "C" fn version<const MAJOR: c_int, const MINOR: c_int, const PATCH: c_int>()
    -> *const Version {
        &const {
            Version {
                major: MAJOR,
                minor: MINOR,
                patch: PATCH,
                hash: std::ptr::null(),
                cpu_runtime: CpuRuntime::OMP,
                gpu_runtime: 0,
            }
        }
    }

    /// Why a library with this one function cannot be bound.
    fn fault(version: extern "C" fn() -> *const Version) -> String {
        let lookup =
            |name: &str| NonNull::new(version as *mut c_void).filter(|_| name == "dnnl_version");
        // SAFETY: the only address has the signature of its name.
        unsafe { Api::bind(lookup) }.unwrap_err().to_string()
    }

    #[test]
    fn an_older_release_or_another_major_version_is_refused_before_any_other_function() {
        let refusal = |name| format!("it is version {name}, and 3.13.4 or a later 3.x is needed");
        assert_eq!(fault(version::<2, 16, 3>), refusal("2.16.3"));
        assert_eq!(fault(version::<3, 1, 1>), refusal("3.1.1"));
        assert_eq!(fault(version::<3, 13, 3>), refusal("3.13.3"));
        assert_eq!(fault(version::<4, 0, 0>), refusal("4.0.0"));
    }

    #[test]
    fn a_missing_function_is_named() {
        for admitted in [version::<3, 13, 4>, version::<3, 14, 0>] {
            assert_eq!(fault(admitted), "it has no function dnnl_get_effective_cpu_isa");
        }
    }
}
