//! A tiny call allocates nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use polyblas::{Engine, MatMut, MatRef, Result};

use crate::mocks::{Device, Does, mocked};
use crate::ran;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it hands every request to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(ptr, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// The allocations of whole 4×4×4 calls, with their views, for each pair of transposes. None is a warm-up.
fn allocations_of_tiny_gemms(engine: &Engine) -> Result<usize> {
    let (before, ones, mut c) = (ALLOCATIONS.get(), [1.0f32; 16], [0.0f32; 16]);
    let factors = [MatRef::row_major(&ones, 4, 4)?, MatRef::col_major(&ones, 4, 4)?];
    for (a, b) in factors.into_iter().flat_map(|a| factors.map(|b| (a, b))) {
        engine.gemm(1.0, a, b, 1.0, MatMut::row_major(&mut c, 4, 4)?)?;
    }
    assert_eq!(c, [16.0; 16]);
    Ok(ALLOCATIONS.get() - before)
}

#[test]
fn the_counter_counts() {
    let before = ALLOCATIONS.get();
    std::hint::black_box(vec![0u8; 1]);
    assert_eq!(ALLOCATIONS.get(), before + 1);
}

#[test]
fn passing_over_other_backends_allocates_nothing() {
    let engine = mocked(&Device::new(), [Does::Run, Does::RunSlowly, Does::Decline, Does::Run])
        .build()
        .unwrap();
    assert_eq!(allocations_of_tiny_gemms(&engine).unwrap(), 0);
    assert_eq!(ran(&engine), ["rust 4/0"]);
}

#[test]
#[cfg(feature = "rust")]
fn a_tiny_gemm_on_the_default_engine_allocates_nothing() {
    let engine = Engine::builder().threads(2).build().unwrap();
    assert_eq!(allocations_of_tiny_gemms(&engine).unwrap(), 0);
    assert_eq!(ran(&engine), ["rust 4/0"]);
}

#[test]
#[cfg(feature = "rust")]
fn ops_on_tensors_allocate_nothing() -> Result<()> {
    use polyblas::{GemmOptions, TensorMut, TensorRef};

    let engine = Engine::builder().backends(["rust"]).build()?;
    let (before, ones, mut c) = (ALLOCATIONS.get(), [1.0f32; 64], [0.0f32; 64]);
    let x = TensorRef::dense(&ones, [2; 6])?.permuted([3, 2, 1, 0, 4, 5])?;
    engine.tensor_copy(x, TensorMut::dense(&mut c, [2; 6])?)?;
    engine.tensor_gemm(1.0, x, x, 1.0, TensorMut::dense(&mut c, [2; 6])?, GemmOptions::new())?;
    assert_eq!((c, ALLOCATIONS.get()), ([3.0; 64], before));
    Ok(())
}
