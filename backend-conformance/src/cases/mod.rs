//! The built-in cases. They are the same on every run, and for every backend.

mod activation;
mod conv;
mod gemm;
mod level1;
mod pool;
mod quantised;
mod reported;
mod rows;
mod tensors;

use std::sync::OnceLock;

use fastrand::Rng;
use polyblas_backend::{Access, Call, DType};

use crate::known::Known;
use crate::{Level, Vectors, cost};

pub(crate) const ELEMENT_TYPES: [DType; 4] = [DType::F32, DType::F64, DType::F16, DType::Bf16];

const POOL_VECTORS: [(&str, &str); 2] = [
    ("pool-pytorch.jsonl, ", include_str!("../../vectors/pool-pytorch.jsonl")),
    ("pool-mxnet.jsonl, ", include_str!("../../vectors/pool-mxnet.jsonl")),
];
const CONV_VECTORS: [(&str, &str); 2] = [
    ("conv-pytorch.jsonl, ", include_str!("../../vectors/conv-pytorch.jsonl")),
    ("adaptive-pytorch.jsonl, ", include_str!("../../vectors/adaptive-pytorch.jsonl")),
];
const QUANTISED_VECTORS: (&str, &str) =
    ("quantised-gguf.jsonl, ", include_str!("../../vectors/quantised-gguf.jsonl"));

/// The [effort](cost::effort) up to which a case is run on every kind of data, and up to which every third case is run
/// on three kinds.
const SMALL: u64 = 1 << 18;
const MEDIUM: u64 = 1 << 22;

pub(crate) struct Case {
    pub call: Call,
    pub method: Method,
}

pub(crate) enum Method {
    /// On up to `runs` kinds of data, and then perhaps from several threads at once.
    Seeded {
        runs: usize,
        together: bool,
    },
    Known(Known),
    /// The expected result has another shape than the contract's, so any backend fails with this message.
    Refuted(String),
}

impl Case {
    /// A call that is run in every way, so that it reproduces any failure of a built-in case.
    pub fn given(call: Call) -> Self {
        // Each caller needs operands of its own.
        let together = cost::effort(&call) <= 16 * MEDIUM && cost::bytes(&call) <= 1 << 24;
        Self { call, method: Method::Seeded { runs: usize::MAX, together } }
    }

    /// The call that the backend is asked about.
    pub fn asked(&self) -> Call {
        self.call.lowered().unwrap_or_else(|| self.call.clone())
    }
}

pub(crate) fn built_in(level: Level) -> &'static [Case] {
    static CASES: [OnceLock<Vec<Case>>; 2] = [const { OnceLock::new() }; 2];
    CASES[usize::from(level == Level::Full)].get_or_init(|| collect(level).0)
}

/// The cases, and the errors of those that could not be made, of which a test allows none.
fn collect(level: Level) -> (Vec<Case>, Vec<String>) {
    let mut cases = Cases {
        level,
        dtype: DType::F32,
        rng: Rng::with_seed(0),
        all: Vec::new(),
        errors: Vec::new(),
    };
    for dtype in ELEMENT_TYPES {
        cases.dtype = dtype;
        for add in [reported::add, gemm::add, level1::add, pool::add] {
            add(&mut cases);
        }
    }
    POOL_VECTORS.into_iter().for_each(|file| cases.add_vectors(file));
    for dtype in ELEMENT_TYPES {
        cases.dtype = dtype;
        tensors::add(&mut cases);
    }
    for dtype in ELEMENT_TYPES {
        cases.dtype = dtype;
        for add in [pool::add_adaptive, activation::add, conv::add] {
            add(&mut cases);
        }
    }
    CONV_VECTORS.into_iter().for_each(|file| cases.add_vectors(file));
    for dtype in ELEMENT_TYPES {
        cases.dtype = dtype;
        rows::add(&mut cases);
    }
    cases.dtype = DType::F32;
    quantised::add(&mut cases);
    cases.add_vectors(QUANTISED_VECTORS);
    (cases.all, cases.errors)
}

pub(crate) fn joined<T: ToString>(values: impl IntoIterator<Item = T>, separator: &str) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(separator)
}

/// Collects cases of one element type at a time, from op lines that lack the type.
struct Cases {
    level: Level,
    dtype: DType,
    rng: Rng,
    all: Vec<Case>,
    errors: Vec<String>,
}

impl Cases {
    fn parse(&mut self, line: &str) -> Option<Call> {
        let (op, rest) = line.split_once(' ').unwrap_or((line, ""));
        let call = format!("{op} {} {rest}", self.dtype).parse();
        call.map_err(|error| self.errors.push(format!("{line}: {error}"))).ok()
    }

    fn push(&mut self, line: &str, together: bool, keep: impl FnOnce(u64) -> bool) {
        let Some(call) = self.parse(line) else { return };
        let effort = cost::effort(&call);
        let runs = match effort {
            ..=SMALL => usize::MAX,
            effort if effort <= MEDIUM && self.is_full() && self.all.len().is_multiple_of(3) => 3,
            _ => 1,
        };
        if keep(effort) {
            self.all.push(Case { call, method: Method::Seeded { runs, together } });
        }
    }

    /// A case that every level has.
    fn always(&mut self, line: &str) {
        self.push(line, false, |_| true);
    }

    /// A case that is run on this many kinds of data, however large it is.
    fn runs(&mut self, line: &str, runs: usize) {
        let method = Method::Seeded { runs, together: false };
        let case = self.parse(line).map(|call| Case { call, method });
        self.all.extend(case);
    }

    /// The same at the full level alone.
    fn runs_if_full(&mut self, line: &str, runs: usize) {
        if self.is_full() {
            self.runs(line, runs);
        }
    }

    fn is_full(&self) -> bool {
        self.level == Level::Full
    }

    /// A case that every level also runs from several threads at once.
    fn together(&mut self, line: &str) {
        self.push(line, true, |_| true);
    }

    /// A case that the light level has only now and then, and never if it is large.
    fn add(&mut self, line: &str) {
        // Drawn at either level, so that the light cases are some of the full ones.
        let (is_full, is_drawn) = (self.is_full(), self.one_in(10));
        if is_full || is_drawn {
            self.push(line, false, |effort| is_full || effort <= MEDIUM / 2);
        }
    }

    /// One of a family of similar cases. `f32` gets all of them, and each other type a share.
    fn sweep(&mut self, line: &str) {
        if self.one_in(self.thinning()) {
            self.add(line);
        }
    }

    /// A case with elements more than 2³¹ and 2³² apart, which takes address space but next to no memory.
    fn far_apart(&mut self, line: &str) {
        if cfg!(all(target_os = "linux", target_pointer_width = "64")) && self.is_full() {
            self.always(line);
        }
    }

    /// A case with sizes that only a 64-bit `usize` holds.
    fn wide(&mut self, line: &str) {
        if cfg!(target_pointer_width = "64") {
            self.always(line);
        }
    }

    fn add_vectors(&mut self, (name, text): (&str, &str)) {
        let vectors = match Vectors::read_named(text.as_bytes(), name) {
            Ok(vectors) => vectors,
            Err(error) => return self.errors.push(error.to_string()),
        };
        let light = if self.is_full() { 1 } else { 16 };
        let cases = vectors.cases(&mut |dtype| {
            self.dtype = dtype;
            self.one_in(self.thinning().pow(3) * light)
        });
        self.all.extend(cases);
    }

    fn thinning(&self) -> u32 {
        match self.dtype {
            DType::F32 => 1,
            DType::F64 => 2,
            _ => 3,
        }
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    /// A number from `low` to `high`, the same on every platform.
    fn size(&mut self, low: usize, high: usize) -> usize {
        self.rng.u32(low as u32..=high as u32) as usize
    }

    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.size(0, options.len() - 1)]
    }

    /// Strides for `shape` with the axes in any order, gaps and either sign. An input's may be zero, or overlap.
    fn strides(&mut self, shape: &[usize], is_input: bool) -> Vec<isize> {
        let (mut axes, mut strides) = (Vec::from_iter(0..shape.len()), vec![0; shape.len()]);
        let mut step = self.pick(&[1, 1, 1, 2, 3]);
        while !axes.is_empty() {
            let axis = axes.swap_remove(self.size(0, axes.len() - 1));
            strides[axis] = match self.size(0, 11) {
                0 if is_input => 0,
                1 if is_input => 1,
                2..5 => -(step as isize),
                _ => step as isize,
            };
            step = step * shape[axis] + self.pick(&[0, 0, 1, 3]);
        }
        strides
    }

    /// The `line` of a pooling or convolution, with any strides or either channel order for each tensor.
    fn with_any_strides(&mut self, mut line: String) -> String {
        for operand in self.parse(&line).iter().flat_map(Call::operands) {
            let strides = self.strides(operand.layout.shape(), operand.access == Access::Read);
            let layout = joined(strides, ",");
            let any = self.pick::<&str>(&[&layout, &layout, "nchw", "nhwc"]);
            line += &match operand.name {
                "w" if line.contains("w=packed") => continue,
                "bias" => format!(" incbias={layout}"),
                "indices" => format!(" idx={any}"),
                name => format!(" {name}={any}"),
            };
        }
        line
    }

    /// The words for a batch of matrices with any strides.
    fn strided(&mut self, name: &str, shape: [usize; 3], is_input: bool) -> String {
        let strides = self.strides(&shape, is_input);
        format!("{name}={},{} {name}_batch={}", strides[1], strides[2], strides[0])
    }

    /// The words for a matrix that BLAS can address, stored as `form` (`n` or `t`), perhaps with gaps between lines.
    fn blas(&mut self, name: &str, form: &str, [rows, cols]: [usize; 2]) -> String {
        let line = if form == "t" { rows } else { cols };
        format!("{name}={form} ld{name}={}", line + self.pick(&[0, 0, 0, 1, 7]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_case_can_be_made_and_prints_a_line_that_reads_back() {
        let (cases, errors) = collect(Level::Full);
        assert_eq!(errors, [""; 0]);
        for Case { call, method } in cases {
            assert_eq!(call.to_string().parse::<Call>().unwrap(), call);
            assert!(call.lowered().is_some(), "{call} would pass without reaching a backend");
            if let Method::Seeded { together: true, .. } = method {
                assert!(matches!(Case::given(call).method, Method::Seeded { together: true, .. }));
            }
        }
    }
}
