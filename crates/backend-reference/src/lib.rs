//! The reference backend of polyblas: the whole contract in plain loops.
//!
//! # Design
//!
//! It runs every op on every type and layout, so any call has somewhere to fall back to. It is written to be read
//! against the contract, not to be fast: it has no `unsafe` and no threads, and shares no kernel
//! with another backend. Every plan is marked slow, so an engine chooses it last.
#![forbid(unsafe_code)]

mod activation;
mod blocks;
mod conv;
mod gemm;
mod level1;
mod pool;
mod rows;
mod stats;

use std::num::NonZeroUsize;

use polyblas_backend::exhaustive::Options;
use polyblas_backend::{Backend, BackendInfo, Element, MatLayout, Ops, Plan, every_op, every_type};

/// The backend named `reference`.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReferenceBackend;

impl Backend for ReferenceBackend {
    every_type!("reference", |self| {
        f32 | f64 | f16 | bf16 => Some(&Loops),
    });

    fn info(&self) -> BackendInfo {
        BackendInfo::new(env!("CARGO_PKG_VERSION"), "plain loops", Some(NonZeroUsize::MIN))
    }
}

/// The kernel of every op.
struct Loops;

impl<T: Element> Ops<T> for Loops {
    every_op!(
        T,
        Options { batch: true, epilogue: true, packed: true, half_factors: true, indices: true, activations: true, adaptive: true, quantised: true },
        |self, op| {
            gemm | copy | convert | scal | fill | axpy | dot | stats | pool | pool_backward
            | activate | softmax | norm | conv | conv_backward_data | conv_backward_weights => {
                Ok(Plan::new(self, op).slow_if(true))
            },
        }
    );
}

/// Every index of a three-axis shape, in row-major order.
fn indices([outer, middle, inner]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> + Clone {
    (0..outer).flat_map(move |i| (0..middle).flat_map(move |j| (0..inner).map(move |k| [i, j, k])))
}

/// Every `[batch, row, col]` of a layout, in row-major order.
fn elements(layout: &MatLayout) -> impl Iterator<Item = [usize; 3]> + Clone + use<> {
    indices(layout.shape())
}

fn to_f64<T: Element>(value: T) -> f64 {
    value.widen().into()
}

/// A sum that carries its own rounding error along (Knuth's two-sum), so its accuracy does not depend on its length.
#[derive(Default)]
struct CompensatedSum {
    sum: f64,
    lost: f64,
}

impl CompensatedSum {
    #[inline]
    fn add(&mut self, term: f64) {
        let next = self.sum + term;
        let taken = next - self.sum;
        self.lost += (self.sum - (next - taken)) + (term - taken);
        self.sum = next;
    }

    #[inline]
    fn total(&self) -> f64 {
        if self.lost.is_finite() { self.sum + self.lost } else { self.sum }
    }
}

fn compensated_sum(terms: impl Iterator<Item = f64>) -> f64 {
    let mut sum = CompensatedSum::default();
    terms.for_each(|term| sum.add(term));
    sum.total()
}
