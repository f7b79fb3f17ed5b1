//! What needs the crate's insides: the list of kernels, and a model of an instruction that no emulator has.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::num::NonZeroUsize;
use std::sync::Arc;

use polyblas_backend::{Backend, Call, DType, Op, bf16};
use polyblas_conformance::{Level, Suite};

use super::KernelRecord;
use super::plan::{Method, Plan, SMALL};
use crate::cpu::Cpu;
use crate::simd::bf16_pairs::Bf16Pairs;
use crate::simd::{MAX_LANES, Vector, portable};
use crate::workers::Workers;
use crate::{Isa, RustBackend};

const THREADS: NonZeroUsize = NonZeroUsize::new(3).unwrap();

/// The methods of a record of the scalar type.
fn methods(isa: Isa, dtype: DType) -> impl Iterator<Item = Method> {
    let has_int8 = dtype == DType::F32 && isa != Isa::Portable;
    let has_interleaved = matches!(isa, Isa::Avx512 | Isa::Avx2);
    let has_cached = matches!(isa, Isa::Avx512 | Isa::Neon);
    std::iter::successors(Some(Method::Axpys), move |method| match method {
        Method::Axpys => Some(Method::Dots),
        Method::Dots if has_interleaved => Some(Method::InterleavedDots { rows: 0 }),
        Method::Dots | Method::InterleavedDots { .. } => Some(Method::StreamedTiles),
        Method::StreamedTiles if has_cached => Some(Method::CachedTiles),
        Method::StreamedTiles | Method::CachedTiles => Some(Method::TilesInPlace),
        Method::TilesInPlace => Some(Method::PackingTiles),
        Method::PackingTiles if has_int8 => Some(Method::Int8Tiles),
        Method::PackingTiles | Method::Int8Tiles => None,
    })
}

/// The names of the kernels that the kit's products of this type reach.
fn reached(backend: &dyn Backend, dtype: DType) -> BTreeSet<&'static str> {
    let names = RefCell::new(BTreeSet::new());
    let note = |call: &Call| {
        if matches!(call.op(), Op::Gemm(_)) && call.dtype() == dtype {
            names.borrow_mut().insert(call.kernel_name(backend).unwrap());
        }
        false
    };
    drop(Suite::new().only(note).run(backend));
    names.into_inner()
}

#[test]
fn the_kit_reaches_every_kernel() {
    for isa in Isa::available() {
        let backend = RustBackend::with_isa(isa, THREADS).unwrap();
        for dtype in [DType::F32, DType::F64] {
            let names = reached(&backend, dtype);
            let methods = methods(isa, dtype);
            let expected = methods.map(|method| Plan::name_of(method, false, false));
            for name in expected.chain([SMALL, Plan::name_of(Method::Dots, false, true)]) {
                assert!(names.contains(name), "{isa}, {dtype}: {name} is not among {names:?}");
            }
        }
    }
}

/// Portable loads, for [`Modelled`] to stand on where the CPU lacks AVX-512.
struct PortablePairs;

impl PortablePairs {
    fn vector(halves: [bf16; 8]) -> portable::F32 {
        let bits = |half: bf16| u32::from(half.to_bits());
        portable::Lanes(std::array::from_fn(|lane| {
            f32::from_bits(bits(halves[2 * lane]) | bits(halves[2 * lane + 1]) << 16)
        }))
    }
}

impl Bf16Pairs for PortablePairs {
    type Vector = portable::F32;

    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    unsafe fn load(from: *const bf16, len: usize) -> portable::F32 {
        // SAFETY: `len` halves are readable.
        let half = |index| if index < len { unsafe { *from.add(index) } } else { bf16::ZERO };
        Self::vector(std::array::from_fn(half))
    }

    unsafe fn interleave(first: *const bf16, second: *const bf16) -> portable::F32 {
        // SAFETY: four halves are readable at each.
        Self::vector(std::array::from_fn(|index| unsafe {
            *[first, second][index % 2].add(index / 2)
        }))
    }

    unsafe fn dot(_: portable::F32, _: portable::F32, _: portable::F32) -> portable::F32 {
        unreachable!("the model replaces it")
    }
}

/// `P`, with a scalar model of VDPBF16PS as Intel's manual defines it.
struct Modelled<P>(PhantomData<P>);

impl<P: Bf16Pairs> Bf16Pairs for Modelled<P> {
    type Vector = P::Vector;

    unsafe fn enter<R>(body: impl FnOnce() -> R) -> R {
        // SAFETY: the CPU has the vector.
        unsafe { P::Vector::enter(body) }
    }

    unsafe fn load(from: *const bf16, len: usize) -> P::Vector {
        // SAFETY: `len` halves are readable, and loads need only the vector's instruction set.
        unsafe { P::load(from, len) }
    }

    unsafe fn interleave(first: *const bf16, second: *const bf16) -> P::Vector {
        // SAFETY: a half for each lane is readable at both, and loads need only the vector's instruction set.
        unsafe { P::interleave(first, second) }
    }

    #[inline(never)]
    unsafe fn dot(a: P::Vector, b: P::Vector, sums: P::Vector) -> P::Vector {
        let [a, b, mut sums] = [a, b, sums].map(|vector| {
            let mut lanes = [0.0; MAX_LANES];
            // SAFETY: the array has all the lanes.
            unsafe { vector.store(lanes.as_mut_ptr()) };
            lanes
        });
        let flushed = |value: f32| if value.is_subnormal() { 0f32.copysign(value) } else { value };
        for lane in 0..P::Vector::LANES {
            for shift in [16, 0] {
                let half = |pair: f32| flushed(f32::from_bits(pair.to_bits() >> shift << 16));
                // The product is exact in f64.
                let product = f64::from(half(a[lane])) * f64::from(half(b[lane]));
                sums[lane] = flushed((product + f64::from(flushed(sums[lane]))) as f32);
            }
        }
        // SAFETY: the array has all the lanes.
        unsafe { P::Vector::load(sums.as_ptr()) }
    }
}

/// A backend whose bf16 products run on the model, with AVX-512's tiles and loads if the CPU has them.
fn modelled_backend() -> RustBackend {
    let record = || {
        #[cfg(target_arch = "x86_64")]
        if Isa::Avx512.is_available() {
            // SAFETY: the model needs only AVX-512.
            return unsafe {
                KernelRecord::pairing::<Modelled<crate::simd::bf16_pairs::Avx512Bf16>>()
            };
        }
        // SAFETY: every CPU runs it.
        unsafe { KernelRecord::pairing::<Modelled<PortablePairs>>() }
    };
    // SAFETY: every CPU has the portable vector.
    let bf16 =
        unsafe { Cpu::<portable::F32, _>::boxed(&Arc::new(Workers::new(THREADS)), record()) };
    RustBackend { bf16, ..RustBackend::with_isa(Isa::Portable, THREADS).unwrap() }
}

fn is_bf16_gemm(call: &Call) -> bool {
    matches!(call.op(), Op::Gemm(_)) && call.dtype() == DType::Bf16
}

#[test]
fn bf16_pairs_keep_the_contract_on_a_model_of_the_instruction() {
    let backend = modelled_backend();
    Suite::new()
        .level(Level::Light)
        .only(is_bf16_gemm)
        .must_accept(|_| true)
        .run(&backend)
        .assert_passed();
    let cases = [
        ("m=7 n=21 k=301 b=t", "dots on bf16 pairs"),
        ("m=3 n=5 k=9001 b=t beta=1", "dots on bf16 pairs, split along k"),
        ("m=2 n=531 k=251", "streamed tiles on bf16 pairs"),
        ("m=1 n=150 k=1101 b=packed", "tiles in place on bf16 pairs"),
        ("m=11 n=131 k=70 b=packed bias=per_column", "tiles in place on bf16 pairs"),
        ("m=67 n=131 k=70 b=packed", "packing tiles on bf16 pairs"),
        ("m=64 n=64 k=131 a=t b=t beta=1", "packing tiles on bf16 pairs"),
    ];
    let calls = cases.map(|(line, name)| {
        let call: Call = format!("gemm bf16 {line}").parse().unwrap();
        assert_eq!(call.kernel_name(&backend), Some(name), "{call}");
        call
    });
    Suite::of_calls(calls).must_accept(|_| true).run(&backend).assert_passed();
}

#[test]
#[ignore = "takes seconds; ci/instruction-sets runs it"]
fn bf16_pairs_keep_the_whole_contract_on_a_model_of_the_instruction() {
    Suite::new().only(is_bf16_gemm).must_accept(|_| true).run(&modelled_backend()).assert_passed();
}
