//! Decides from the command line what is measured.

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use harness::{Activate, Activation, Case, Gemm, Type, Vector, VectorOp};

use crate::draw::{ConvClass, Draw};
use crate::library::{Library, Locations};
use crate::row::{Row, Series};
use crate::shapes::{self, Shape};
use crate::suite::{LARGE_VECTOR_BYTES, Set, Suite};

#[derive(Args)]
#[command(next_help_heading = "What to measure")]
pub struct Selection {
    /// [default: all]
    suites: Vec<Suite>,
    /// Only these shapes [default: both, or the shapes that are given]
    #[arg(long)]
    set: Option<Set>,
    /// Draws the seeded shapes. Tune on some seeds, and report on another
    #[arg(long, default_value = "1")]
    pub seed: u64,
    /// Seeded shapes in each class [default: 3 to 48, by the suite]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..))]
    per_class: Option<u16>,
    /// Only these classes or names; * stands for any text (tiny,resnet-*,dot-64)
    #[arg(long, value_delimiter = ',', value_name = "PATTERNS")]
    only: Vec<String>,
    /// Only this type of B or of vectors; the other suites are f32
    #[arg(long = "type", value_parser = ["f32", "f64", "f16", "bf16", "q8_0", "q4_0", "q4_k", "q6_k"])]
    ty: Option<String>,
    /// Only this layout of pooling and convolution
    #[arg(long, value_parser = ["nchw", "nhwc"])]
    layout: Option<String>,
    /// Thread counts
    #[arg(long, value_delimiter = ',', default_value = "1,2")]
    threads: Vec<NonZeroUsize>,
    /// Only these beside polyblas and the baseline [default: all]
    #[arg(long, value_delimiter = ',')]
    peers: Vec<Library>,
    /// Given shapes, named as the seeded ones are: MxNxK-NT-BETA, rows-MxN, KIND-NxCxHxW-WINDOW-STRIDE-PAD, KIND-NxCxHxW-to-HxW or
    /// conv-NxCxHxW-FILTERS-KERNEL-STRIDE-PAD-DILATION-GROUPS
    #[arg(long, value_delimiter = ',', value_name = "NAMES", value_parser = shapes::from_name)]
    shape: Vec<Shape<Case>>,
    /// Given shapes for the gemm suites
    #[arg(long, value_name = "FILE")]
    gemm_shapes: Option<PathBuf>,
    /// Given shapes for the pooling suites
    #[arg(long, value_name = "FILE")]
    pool_shapes: Option<PathBuf>,
    /// Given shapes for the convolution suites
    #[arg(long, value_name = "FILE")]
    conv_shapes: Option<PathBuf>,
    /// Given vector lengths, in elements
    #[arg(long, value_delimiter = ',', value_parser = shapes::size)]
    lengths: Vec<usize>,
}

impl Selection {
    /// With `capped`, the libraries that cannot be kept to AVX2 have declined.
    pub fn rows(&self, locations: &Locations, capped: bool) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        let suites = Suite::value_variants().iter().copied();
        for suite in suites.filter(|suite| self.suites.is_empty() || self.suites.contains(suite)) {
            for set in self.sets() {
                let shapes =
                    if set == Set::Seeded { self.seeded(suite) } else { self.named(suite)? };
                for shape in shapes.iter().filter(|shape| self.wants_shape(shape)) {
                    rows.extend(self.rows_of(suite, set, shape));
                }
            }
        }
        ensure!(!rows.is_empty(), "no shape matches these suites and filters");
        for row in &mut rows {
            row.entries.retain(|entry| locations.has(entry.library) && self.wants(entry.library));
            for entry in &mut row.entries {
                if capped && !entry.library.can_be_capped(entry.case) {
                    entry.declined = Some("it cannot be capped to AVX2".into());
                }
            }
        }
        Ok(rows)
    }

    fn rows_of(&self, suite: Suite, set: Set, shape: &Shape<Case>) -> Vec<Row> {
        let mut rows = Vec::new();
        for (variant, case) in suite.variants(shape.case) {
            let (ty, layout) = match case {
                Case::Pool(_) | Case::Conv(_) => ("f32", variant.split(' ').next()),
                Case::Rows(_) => ("f32", None),
                Case::Gemm(_) | Case::Quantised(_) | Case::Activate(_) | Case::Vector(_) => {
                    (variant, None)
                }
            };
            if self.ty.as_deref().is_some_and(|wanted| wanted != ty)
                || self.layout.as_deref().zip(layout).is_some_and(|(wanted, own)| wanted != own)
            {
                continue;
            }
            let threads = self.threads.iter().map(|threads| threads.get());
            rows.extend(threads.filter(|&threads| threads == 1 || suite != Suite::Small).map(
                |threads| Row {
                    series: Series { suite, set, variant, threads },
                    class: shape.class.clone(),
                    name: shape.name.clone(),
                    case,
                    entries: suite.entries(set, case),
                },
            ));
        }
        rows
    }

    fn sets(&self) -> Vec<Set> {
        let has_file = [&self.gemm_shapes, &self.pool_shapes, &self.conv_shapes]
            .iter()
            .any(|file| file.is_some());
        match self.set {
            Some(set) => vec![set],
            None if has_file || !self.shape.is_empty() => vec![Set::Named],
            None => vec![Set::Seeded, Set::Named],
        }
    }

    fn wants_shape(&self, shape: &Shape<Case>) -> bool {
        let matches = |pattern: &String| glob(pattern, &shape.class) || glob(pattern, &shape.name);
        self.only.is_empty() || self.only.iter().any(matches)
    }

    fn wants(&self, library: Library) -> bool {
        matches!(library, Library::Polyblas | Library::Baseline | Library::Auto)
            || self.peers.is_empty()
            || self.peers.contains(&library)
    }

    fn seeded(&self, suite: Suite) -> Vec<Shape<Case>> {
        let per_class = self.per_class.map_or(suite.shapes_per_class(), usize::from);
        let draw = Draw { seed: self.seed, per_class };
        match suite {
            Suite::Gemm => cases(draw.gemms(), Case::Gemm),
            Suite::Small => {
                // libxsmm takes no transposed B.
                let with_plain_b = |Shape { class, case, .. }| {
                    let case = Gemm { b_transposed: false, ..case };
                    Shape { class, name: shapes::gemm_name(&case), case: Case::Gemm(case) }
                };
                draw.gemms().into_iter().map(with_plain_b).collect()
            }
            Suite::Packed | Suite::Half | Suite::Bf16 => cases(draw.weights(32), Case::Gemm),
            Suite::Quantised => cases(draw.weights(256), Case::Gemm),
            Suite::Rows => cases(draw.rows(), Case::Rows),
            Suite::Pool | Suite::Indices | Suite::Backward => cases(draw.pools(), Case::Pool),
            Suite::Routes => {
                [cases(draw.gemms(), Case::Gemm), cases(draw.pools(), Case::Pool)].concat()
            }
            Suite::Adaptive => cases(draw.adaptive_pools(), Case::Pool),
            Suite::Conv | Suite::ConvBackward => cases(draw.convs(), Case::Conv),
            Suite::ConvFast => cases(draw.convs_of(ConvClass::Square3), Case::Conv),
            Suite::Activate | Suite::Level1 => Vec::new(),
        }
    }

    fn named(&self, suite: Suite) -> Result<Vec<Shape<Case>>> {
        if !self.shape.is_empty() {
            return Ok(self.shape.clone());
        }
        let gemms = |built_in| shapes::read(self.gemm_shapes.as_deref(), built_in, shapes::gemms);
        Ok(match suite {
            Suite::Routes | Suite::Adaptive | Suite::Quantised | Suite::Rows => Vec::new(),
            Suite::Conv | Suite::ConvFast | Suite::ConvBackward => cases(
                shapes::read(self.conv_shapes.as_deref(), shapes::CONV, shapes::convs)?,
                Case::Conv,
            ),
            Suite::Activate => self.activations(),
            Suite::Gemm | Suite::Small => cases(gemms(shapes::GEMM)?, Case::Gemm),
            Suite::Packed | Suite::Half | Suite::Bf16 => cases(gemms(shapes::WEIGHTS)?, Case::Gemm),
            Suite::Pool | Suite::Indices | Suite::Backward => cases(
                shapes::read(self.pool_shapes.as_deref(), shapes::POOL, shapes::pools)?,
                Case::Pool,
            ),
            Suite::Level1 => {
                [Type::F32, Type::F64].into_iter().flat_map(|ty| self.vectors(ty)).collect()
            }
        })
    }

    fn activations(&self) -> Vec<Shape<Case>> {
        use Activation::*;
        let lengths =
            if self.lengths.is_empty() { &[1 << 12, 1 << 16, 1 << 22] } else { &self.lengths[..] };
        let shapes = |(class, activation): (&'static str, _)| {
            lengths.iter().map(move |&n| Shape {
                class: class.into(),
                name: format!("{class}-{n}"),
                case: Case::Activate(Activate { activation, n }),
            })
        };
        [("relu", Relu), ("gelu", Gelu), ("gelu_tanh", GeluTanh), ("silu", Silu)]
            .into_iter()
            .flat_map(shapes)
            .collect()
    }

    fn vectors(&self, ty: Type) -> Vec<Shape<Case>> {
        use VectorOp::*;
        let built_in = [64, 1 << 10, 1 << 14, 1 << 18, 1 << 22, LARGE_VECTOR_BYTES / ty.size()];
        let lengths = if self.lengths.is_empty() { &built_in[..] } else { &self.lengths };
        let shape = |op, n: usize| {
            let class = format!("{op:?}").to_lowercase();
            let name = match n.trailing_zeros() {
                _ if n * ty.size() == LARGE_VECTOR_BYTES => format!("{class}-256MB"),
                20.. => format!("{class}-{}M", n >> 20),
                10.. => format!("{class}-{}K", n >> 10),
                _ => format!("{class}-{n}"),
            };
            Shape { class, name, case: Case::Vector(Vector { op, ty, n }) }
        };
        [Copy, Scal, Axpy, Dot, Stats]
            .iter()
            .flat_map(|&op| lengths.iter().map(move |&n| shape(op, n)))
            .collect()
    }
}

fn cases<T>(shapes: Vec<Shape<T>>, wrap: fn(T) -> Case) -> Vec<Shape<Case>> {
    let wrap = |Shape { class, name, case }| Shape { class, name, case: wrap(case) };
    shapes.into_iter().map(wrap).collect()
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((head, tail)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let Some(rest) = text.strip_prefix(head) else {
        return false;
    };
    (0..=rest.len()).filter_map(|skip| rest.get(skip..)).any(|rest| glob(tail, rest))
}
