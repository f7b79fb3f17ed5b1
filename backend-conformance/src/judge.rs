//! Comparing what a run left behind with what the oracle expects.

use polyblas_backend::{Access, DType, Layout, Op, Outcome, Result, Stats};

use crate::bits::encode;
use crate::cost::{arithmetic, product};
use crate::operand::{Array, Index, is_spatial};
use crate::oracle::{self, Expected, Grid, Problem, VISIT, wrong_window_count};

/// What the oracle makes of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Verdict {
    /// Nothing was wrong.
    Right {
        /// The elements that were compared: a sample, if they are fewer than `total`.
        compared: u64,
        /// The elements of the output.
        total: u64,
    },
    /// The first thing that was wrong, such as `c[0, 3, 7] is 5.0, not 6.0`.
    Wrong(String),
    /// Even one element would take too long: it sums far more terms than its overlapping operands hold.
    Unchecked,
}

/// May replace what the oracle expects of an element of an operand.
pub(crate) type Amend<'a> = &'a dyn Fn(&Array, Index, Expected) -> Expected;

/// Judges a run with about `budget` multiply-adds of effort, and a few passes over the operands.
pub(crate) fn judge(
    problem: &Problem<'_>,
    outcome: Outcome,
    budget: u64,
    amend: Amend<'_>,
) -> Result<Verdict> {
    if let Some(fault) = trespass(problem)? {
        return Ok(Verdict::Wrong(fault));
    }
    let stored = problem
        .arrays
        .iter()
        .map(|array| array.operand.layout.span().min(array.operand.layout.count()));
    let cost = problem.cost_of_one();
    if cost > budget.max(product([stored.max().unwrap_or(0), 4 * VISIT as usize])) {
        return Ok(Verdict::Unchecked);
    }
    let Some(output) = problem.arrays.iter().find(|array| array.is_output()) else {
        let fault = wrong_outcome(problem, outcome, amend);
        return Ok(fault.map_or(Verdict::Right { compared: 1, total: 1 }, Verdict::Wrong));
    };
    let total = product(output.elements.shape);
    // The elements of a gradient share the searches of their windows, so all together cost less than each alone.
    let is_cheap = matches!(problem.call.op(), Op::PoolBackward(_))
        && arithmetic(problem.call) <= budget / VISIT;
    let grid =
        Grid::new(output.elements.shape, if is_cheap { total } else { budget / cost.max(1) });
    let fault = wrong_element(problem, &grid, amend)?;
    Ok(fault.map_or(Verdict::Right { compared: grid.count(), total }, Verdict::Wrong))
}

/// Looks for the faults that need no arithmetic: a write outside the outputs, or an element that was never written.
fn trespass(problem: &Problem<'_>) -> Result<Option<String>> {
    let miscount = match problem.call.op() {
        Op::Pool(op) => wrong_window_count(op.geometry()),
        Op::PoolBackward(op) => wrong_window_count(op.geometry()),
        _ => None,
    };
    if miscount.is_some() {
        return Ok(miscount);
    }
    for array in problem.arrays {
        let (contents, name) = (array.contents()?, array.operand.name);
        if let Some(offset) = array.first_stray_write(&*contents) {
            let offset = offset as isize - array.elements.origin as isize;
            let place = if array.is_output() { "outside the elements of" } else { "to the input" };
            return Ok(Some(format!("it wrote {place} {name}, at offset {offset}")));
        }
        if array.operand.access == Access::Write
            && let Some(at) = array.first_unwritten(&*contents)
        {
            let element = element_name(problem, array, at);
            return Ok(Some(format!(
                "{element} was not written, or was computed from what it held before"
            )));
        }
    }
    Ok(None)
}

fn wrong_element(problem: &Problem<'_>, grid: &Grid, amend: Amend<'_>) -> Result<Option<String>> {
    let outputs =
        problem.arrays.iter().map(|array| array.is_output().then(|| array.contents()).transpose());
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let (mut first, mut wrong) = (None, 0u64);
    problem.solve(grid, &mut |operand, at, expected| {
        let (array, Some(contents)) = (&problem.arrays[operand], &outputs[operand]) else {
            return;
        };
        let (dtype, bits) = (array.operand.dtype, contents.bits(array.elements.offset(at)));
        let expected = amend(array, at, expected);
        if !expected.allows(dtype, bits) {
            wrong += 1;
            first.get_or_insert_with(|| {
                format!("{} {}", element_name(problem, array, at), expected.contrast(dtype, bits))
            });
        }
    });
    Ok(first.map(|first| {
        if wrong == 1 { first } else { format!("{first}, and {} more are wrong", wrong - 1) }
    }))
}

fn element_name(problem: &Problem<'_>, array: &Array, at: Index) -> String {
    let shape = array.operand.layout.shape();
    let shown = match problem.call.op() {
        op if is_spatial(op) => [&at[..2], &at[7 - shape.len()..]].concat(),
        Op::TensorGemm(_) | Op::TensorCopy(_) => array.elements.spelt_out(at, shape.len()),
        Op::Gemm(_) if shape[0] == 1 => at[1..3].to_vec(),
        _ => at[shape[..2].iter().take_while(|&&len| len == 1).count()..3].to_vec(),
    };
    format!("{}{shown:?}", array.operand.name)
}

fn wrong_outcome(problem: &Problem<'_>, outcome: Outcome, amend: Amend<'_>) -> Option<String> {
    match outcome {
        Outcome::Scalar(found) => {
            let dtype = if problem.call.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
            wrong_number(
                "the result",
                dtype,
                found,
                amend(&problem.arrays[0], [0; 5], oracle::dot(problem)),
            )
        }
        Outcome::Stats(found) => wrong_stats(problem, found),
        other => Some(format!("it returned {other:?}, and has no output")),
    }
}

fn wrong_number(name: &str, dtype: DType, found: f64, expected: Expected) -> Option<String> {
    let bits = encode(dtype, found);
    (!expected.allows(dtype, bits)).then(|| format!("{name} {}", expected.contrast(dtype, bits)))
}

fn wrong_stats(problem: &Problem<'_>, found: Stats) -> Option<String> {
    let (expected, [mean_error, deviation_error]) = oracle::stats(problem);
    let counts = |stats: Stats| {
        let finite = stats.finite.map(|finite| finite.count);
        (
            stats.nan,
            stats.positive_infinity,
            stats.negative_infinity,
            stats.first_non_finite,
            finite,
        )
    };
    if counts(found) != counts(expected) {
        return Some(format!("the result is {found:?}, not {expected:?}"));
    }
    let (found, expected) = found.finite.zip(expected.finite)?;
    let figures = [
        ("the min", found.min, expected.min, 0.0),
        ("the max", found.max, expected.max, 0.0),
        ("the mean", found.mean, expected.mean, mean_error),
        ("the deviation", found.deviation, expected.deviation, deviation_error),
    ];
    figures.into_iter().find_map(|(name, found, value, error)| match found.is_finite() {
        true => wrong_number(name, DType::F64, found, Expected::Near { value, error }),
        false => Some(format!("{name} of finite values is {found}")),
    })
}
