//! A call with given inputs, and outputs that were not computed by the oracle.

use std::sync::Arc;

use polyblas_backend::{Backend, Call, DType};

use crate::Workload;
use crate::bits::{encode, lowest};
use crate::blocks::Blocks;
use crate::operand::{Array, Data, Fence, Index, Placement, indices};
use crate::oracle::{Expected, Precision};
use crate::trial::{Tried, run_and_judge, unprepared};

/// The name under which the value that a dot returns is given.
pub(crate) const RESULT: &str = "result";

/// The elements of operands by name, in row-major order. A short list repeats.
pub(crate) type Given = Vec<(&'static str, Arc<[f64]>)>;

#[derive(Clone, Debug)]
pub(crate) struct Known {
    /// Where it comes from, for a failure to say.
    pub source: String,
    pub before: Given,
    pub after: Given,
    /// Whether `after` is exact. Otherwise it was computed in `f32`, with errors of its own.
    pub is_exact: bool,
    /// A power of two that every term of its sums is a multiple of, if one is known.
    pub grain: Option<f64>,
}

fn lookup(given: &Given, name: &str, shape: Index, at: Index) -> Option<f64> {
    let (_, values) = given.iter().find(|(known, _)| *known == name)?;
    let position = shape.iter().zip(at).fold(0, |position, (len, at)| position * len + at);
    values.get(position.checked_rem(values.len())?).copied()
}

impl Known {
    pub fn run(&self, backend: &dyn Backend, call: &Call) -> Tried {
        let assign = |array: &mut Array| {
            let bytes =
                self.before.iter().find(|(name, _)| *name == "b" && array.operand.name == "b");
            if let Some((blocks, (_, given))) = Blocks::of(call).zip(bytes) {
                return blocks.set(array, |block, bytes| {
                    let first = block * bytes.len();
                    bytes
                        .iter_mut()
                        .zip(first..)
                        .for_each(|(byte, at)| *byte = given[at % given.len()] as u8);
                });
            }
            for at in indices(array.elements.distinct_shape()) {
                if let Some(value) =
                    lookup(&self.before, array.operand.name, array.elements.shape, at)
                {
                    array.set(at, encode(array.operand.dtype, value));
                }
            }
        };
        let trial = (Data::Given, Placement::Fenced(Fence::After));
        let mut workload =
            Workload::seeded(call, backend.memory(), trial, 0, &assign).map_err(unprepared)?;
        if !self.is_exact {
            workload.precision = Precision::new(DType::F32, false);
        }
        workload.precision =
            self.grain.into_iter().fold(workload.precision, Precision::of_multiples);
        let amend = |array: &Array, at, oracle| {
            let name = if array.is_output() { array.operand.name } else { RESULT };
            let given = lookup(&self.after, name, array.elements.shape, at);
            given.map_or(oracle, |value| self.expectation(value, array.operand.dtype, oracle))
        };
        // No given value may be left out of a sample.
        run_and_judge(backend, workload, u64::MAX, &amend)
            .map_err(|trouble| trouble.during(|| self.source.clone()))
    }

    fn expectation(&self, value: f64, dtype: DType, oracle: Expected) -> Expected {
        match oracle {
            // The max of no element is the lowest value of the type in use.
            _ if value == lowest(DType::F32)
                && oracle.allows(dtype, encode(dtype, lowest(dtype))) =>
            {
                oracle
            }
            Expected::NonFinite if !value.is_finite() => oracle,
            Expected::Near { error, .. } if !self.is_exact => {
                Expected::Near { value, error: 2.0 * error }
            }
            _ => Expected::exactly(value),
        }
    }
}
