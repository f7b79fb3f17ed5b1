//! The three passes of a convolution. Each sums the products of its first two operands, and differs in which it pairs.

use std::array::from_fn;

use polyblas_backend::{Activation, ConvGeometry, Op, PoolAxis};

use super::activation::activated;
use super::windows::position;
use super::{Expected, Grid, Judge, Problem};
use crate::cost::product;
use crate::operand::{Array, Index, indices};

/// The cost of one term, in the multiply-adds of a gemm.
pub(crate) const TERM: u64 = 4;

/// How much Winograd's transforms may magnify a rounding, how many roundings they add to those of the sum over the
/// channels, and how far past a window they may read.
const WINOGRAD_GROWTH: f64 = 2048.0;
const WINOGRAD_ROUNDINGS: f64 = 32.0;
const WINOGRAD_REACH: i128 = 7;

/// That bound could hide a missing term. So on small integers, up to this many channels, the error must also be too
/// small to reach another result.
const WINOGRAD_INTEGER_CHANNELS: usize = 1024;
const WINOGRAD_INTEGER_ERROR: f64 = 0.25;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Y,
    Dx,
    Dw,
}

/// Any pass of a convolution.
pub(crate) struct Pass<'a> {
    geometry: &'a ConvGeometry,
    output: Output,
    activation: Activation,
    /// Whether Winograd's transforms are allowed, and apply.
    pub is_fast: bool,
    pub w_is_packed: bool,
}

impl<'a> Pass<'a> {
    pub fn of(op: &'a Op) -> Option<Self> {
        let (geometry, output, activation, allows_fast, w_is_packed) = match op {
            Op::Conv(op) => {
                (op.geometry(), Output::Y, op.activation(), op.allows_fast(), op.w_is_packed())
            }
            Op::ConvBackwardData(op) => {
                (op.geometry(), Output::Dx, op.activation(), op.allows_fast(), op.w_is_packed())
            }
            Op::ConvBackwardWeights(op) => {
                (op.geometry(), Output::Dw, Activation::Identity, false, false)
            }
            _ => return None,
        };
        let is_dense = geometry.axes().iter().all(|axis| axis.stride == 1 && axis.dilation == 1);
        Some(Self { geometry, output, activation, is_fast: allows_fast && is_dense, w_is_packed })
    }

    /// The channels and the filters of one group.
    fn group(&self) -> [usize; 2] {
        let geometry = self.geometry;
        [geometry.channels(), geometry.filters()].map(|count| count / geometry.groups())
    }

    /// How many channels, filters or images a result sums over.
    fn depth(&self) -> usize {
        match self.output {
            Output::Y => self.group()[0],
            Output::Dx => self.group()[1],
            Output::Dw => self.geometry.batch(),
        }
    }

    /// The size of the second factor along `axis`.
    fn span(&self, axis: &PoolAxis) -> usize {
        if self.output == Output::Dw { axis.output } else { axis.kernel }
    }

    /// The terms of one result, those on padding included.
    pub fn terms(&self) -> u64 {
        product(self.geometry.axes().iter().map(|axis| self.span(axis)).chain([self.depth()]))
    }

    /// The multiply-adds of the whole pass, which are the same for all three.
    pub fn multiply_adds(&self) -> u64 {
        let geometry = self.geometry;
        let spatial = geometry.axes().iter().flat_map(|axis| [axis.output, axis.kernel]);
        product(spatial.chain([geometry.batch(), geometry.filters(), self.group()[0]]))
    }

    /// The positions along `axis` in both factors whose products add to position `at` of the output, found by trying
    /// every position of the second.
    fn pairs(&self, axis: &PoolAxis, at: usize) -> Vec<[usize; 2]> {
        let (at, stride) = (at as i128, axis.stride as i128);
        let pair = |second: usize| {
            let (first, len) = match self.output {
                Output::Y => (position(axis, at, second as i128), axis.input),
                Output::Dw => (position(axis, second as i128, at), axis.input),
                Output::Dx => {
                    let distance = at - position(axis, 0, second as i128);
                    (if distance % stride == 0 { distance / stride } else { -1 }, axis.output)
                }
            };
            (0..len as i128).contains(&first).then_some([first as usize, second])
        };
        (0..self.span(axis)).filter_map(pair).collect()
    }

    /// For the output's first two indices: those of each factor's first term, and the axis along which its others lie.
    fn starts(&self, outer: usize, inner: usize) -> [([usize; 2], usize); 2] {
        let [channels, filters] = self.group();
        match self.output {
            Output::Y => [([outer, inner / filters * channels], 1), ([inner, 0], 1)],
            Output::Dx => {
                let first = inner / channels * filters;
                [([outer, first], 1), ([first, inner % channels], 0)]
            }
            Output::Dw => [([0, outer / filters * channels + inner], 0), ([0, outer], 0)],
        }
    }

    /// Whether a tile of Winograd's that holds the output `at` could read the element `input` of the first factor.
    fn is_in_reach(&self, at: Index, input: Index) -> bool {
        let ([image, first], _) = self.starts(at[0], at[1])[0];
        let is_near = |(axis, own): (&PoolAxis, usize)| {
            let (window, element) =
                if self.output == Output::Y { (at, input) } else { (input, at) };
            let tap = element[own] as i128 - position(axis, window[own] as i128, 0);
            (-WINOGRAD_REACH..axis.kernel as i128 + WINOGRAD_REACH).contains(&tap)
        };
        input[0] == image
            && (first..first + self.depth()).contains(&input[1])
            && self.geometry.dhw().iter().zip(2..).all(is_near)
    }
}

/// The elements of one factor that a result sums over, at the first spatial position.
struct Line<'a> {
    array: &'a Array,
    start: usize,
    step: isize,
}

impl<'a> Line<'a> {
    fn new(array: &'a Array, ([outer, inner], axis): ([usize; 2], usize)) -> Self {
        let start = array.elements.offset([outer, inner, 0, 0, 0]);
        Self { array, start, step: array.elements.strides[axis] }
    }

    #[inline]
    fn value(&self, index: usize, shift: isize) -> f64 {
        self.array.value(self.start.wrapping_add_signed(index as isize * self.step + shift))
    }

    /// The sum of the absolute values at every spatial position.
    fn total(&self, len: usize) -> f64 {
        let [_, _, depth, height, width] = self.array.elements.shape;
        let size =
            |[index, _, d, h, w]: Index| self.value(index, shift(self.array, [d, h, w])).abs();
        indices([len, 1, depth, height, width]).map(size).sum()
    }
}

/// The distance to a spatial position.
#[inline]
fn shift(array: &Array, at: [usize; 3]) -> isize {
    (0..3).map(|axis| at[axis] as isize * array.elements.strides[2 + axis]).sum()
}

/// What Winograd's bound needs to know of the first factor.
#[derive(Default)]
struct Survey {
    largest_finite: f64,
    non_finite: Vec<Index>,
}

impl Survey {
    fn of(array: &Array) -> Self {
        let mut survey = Self::default();
        for at in indices(array.elements.shape) {
            match array.at(at).abs() {
                size if size.is_finite() => survey.largest_finite = survey.largest_finite.max(size),
                _ => survey.non_finite.push(at),
            }
        }
        survey
    }
}

pub(super) fn solve(problem: &Problem<'_>, pass: &Pass<'_>, grid: &Grid, judge: Judge<'_>) {
    let (factors, axes, depth) = (&problem.arrays[..2], pass.geometry.dhw(), pass.depth());
    let survey = pass.is_fast.then(|| Survey::of(&factors[0]));
    let pairs: [Vec<_>; 3] =
        from_fn(|axis| grid.0[2 + axis].iter().map(|&at| pass.pairs(&axes[axis], at)).collect());
    for [_, _, i, j, k] in indices([1, 1, pairs[0].len(), pairs[1].len(), pairs[2].len()]) {
        let own = [&pairs[0][i], &pairs[1][j], &pairs[2][k]];
        let shifts =
            Vec::from_iter(indices([own[0].len(), own[1].len(), own[2].len(), 1, 1]).map(|pick| {
                [0, 1].map(|at| shift(&factors[at], from_fn(|axis| own[axis][pick[axis]][at])))
            }));
        let meets_zeros = product([shifts.len(), depth]) < pass.terms();
        for (&outer, &inner) in grid.0[0].iter().flat_map(|n| grid.0[1].iter().map(move |c| (n, c)))
        {
            let at = [outer, inner, grid.0[2][i], grid.0[3][j], grid.0[4][k]];
            let starts = pass.starts(outer, inner);
            let [first, second] = [0, 1].map(|index| Line::new(&factors[index], starts[index]));
            let (mut sum, mut magnitude) = (0.0, 0.0);
            for &[in_first, in_second] in &shifts {
                for index in 0..depth {
                    let term = first.value(index, in_first) * second.value(index, in_second);
                    (sum, magnitude) = (sum + term, magnitude + term.abs());
                }
            }
            let mut expected = with_epilogue(problem, pass, at, sum, magnitude);
            if let Expected::Near { value, error } = &mut expected
                && (meets_zeros || pass.is_fast)
                && !value.is_nan()
            {
                // The contract leaves open whether a non-finite value meets the zeros of the padding.
                let total = second.total(depth);
                *error += match &survey {
                    _ if !total.is_finite() => f64::INFINITY,
                    Some(survey) => winograd_error(problem, pass, survey, at, total),
                    None => 0.0,
                };
            }
            judge(2, at, activated(problem, pass.activation, expected));
        }
    }
}

/// `sum + beta·output + bias`
fn with_epilogue(
    problem: &Problem<'_>,
    pass: &Pass<'_>,
    at: Index,
    sum: f64,
    magnitude: f64,
) -> Expected {
    let beta = problem.call.beta();
    let precision = problem.precision.scaled_by(beta);
    let earlier = if beta == 0.0 { 0.0 } else { beta * problem.arrays[2].at(at) };
    let bias = problem.arrays.get(3).map_or(0.0, |bias| bias.at([at[1], 0, 0, 0, 0]));
    let relative_error = precision.relative_error(pass.terms() as f64 + 4.0);
    precision.sum(sum + earlier + bias, magnitude + earlier.abs() + bias.abs(), relative_error)
}

/// What the transforms may add to the error of the output `at`, whose weights' absolute values add up to `weights`.
fn winograd_error(
    problem: &Problem<'_>,
    pass: &Pass<'_>,
    survey: &Survey,
    at: Index,
    weights: f64,
) -> f64 {
    if survey.non_finite.iter().any(|&input| pass.is_in_reach(at, input)) {
        return f64::INFINITY;
    }
    let relative = problem.precision.relative_error(pass.depth() as f64 + WINOGRAD_ROUNDINGS);
    let error = WINOGRAD_GROWTH * relative * survey.largest_finite * weights;
    match problem.precision.is_exact() && pass.depth() <= WINOGRAD_INTEGER_CHANNELS {
        true => error.min(WINOGRAD_INTEGER_ERROR),
        false => error,
    }
}
