//! The suites: which variants of a shape each measures, and on which libraries.

use clap::ValueEnum;
use harness::{
    BlockFormat, Case, Conv, ConvPass, Gemm, Pass, Pool, PoolKind, Quantised, RowFunction, Rows,
    Type, Vector, VectorOp,
};

use crate::library::Library;
use crate::row::Entry;

/// Vectors of this size are far beyond the caches.
pub const LARGE_VECTOR_BYTES: usize = 256 << 20;
/// One row meets this many bytes of weights in turn, which no cache holds.
const DECODED_BYTES: usize = 128 << 20;
/// Products with every dimension this long are bound by arithmetic.
const LARGE_GEMM_SIDE: usize = 512;
/// libxsmm's kernels do no cache blocking, so they are meant for no longer sides.
const SMALL_GEMM_SIDE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Suite {
    /// f32 and f64 products.
    Gemm,
    /// Products of up to 256 a side beside libxsmm, on one thread.
    Small,
    /// f32 products of 2 to 64 rows with packed weights.
    Packed,
    /// f32 rows on f16 and bf16 weights, packed and not.
    Half,
    /// bf16 products, on weights that are packed and not.
    Bf16,
    /// f32 rows on quantised weights with precision=int8, packed and not.
    Quantised,
    /// Softmax, layer norm and RMS norm.
    Rows,
    /// Forward pooling.
    Pool,
    /// Max pooling with indices.
    Indices,
    /// Backward pooling.
    Backward,
    /// Adaptive pooling and its gradients.
    Adaptive,
    /// Forward convolution, on weights that are packed and not.
    Conv,
    /// 3x3 convolution at stride 1 with precision=fast.
    ConvFast,
    /// The gradients of a convolution's input and of its weights.
    ConvBackward,
    /// relu, gelu, gelu_tanh and silu.
    Activate,
    /// copy, scal, axpy, dot and stats.
    Level1,
    /// f32 products and pooling by the default route, beside each single backend.
    Routes,
}

/// Where shapes come from.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Set {
    /// Drawn from --seed.
    Seeded,
    /// Layers of real models, or shapes that are given.
    Named,
}

impl Suite {
    pub fn title(self) -> &'static str {
        match self {
            Self::Gemm => "gemm",
            Self::Small => "Small gemm",
            Self::Packed => "Packed f32 weights",
            Self::Half => "f32 rows on half weights",
            Self::Bf16 => "bf16 gemm",
            Self::Quantised => "Quantised weights",
            Self::Rows => "Softmax and norms",
            Self::Pool => "Pooling",
            Self::Indices => "Max pooling with indices",
            Self::Backward => "Backward pooling",
            Self::Adaptive => "Adaptive pooling",
            Self::Conv => "Convolution",
            Self::ConvFast => "Fast convolution",
            Self::ConvBackward => "Backward convolution",
            Self::Activate => "Activations",
            Self::Level1 => "Level 1",
            Self::Routes => "The default route",
        }
    }

    /// Whether our figure is that of packed weights.
    pub fn packs(self) -> bool {
        matches!(
            self,
            Self::Packed | Self::Half | Self::Bf16 | Self::Quantised | Self::Conv | Self::ConvFast
        )
    }

    /// As many as keep a whole run to a few minutes.
    pub fn shapes_per_class(self) -> usize {
        match self {
            Self::Small => 48,
            Self::Pool | Self::ConvFast | Self::Rows => 10,
            Self::Gemm => 8,
            Self::Indices | Self::Routes => 6,
            Self::Conv | Self::Adaptive => 5,
            Self::Half | Self::Bf16 | Self::Quantised | Self::Backward | Self::ConvBackward => 3,
            Self::Packed | Self::Activate | Self::Level1 => 0,
        }
    }

    /// The cases that it makes of a shape, each with its variant's name. None, if the shape is not for it.
    pub fn variants(self, shape: Case) -> Vec<(&'static str, Case)> {
        let typed = |g, types: &[(Type, Type)]| {
            let case = |&(ty, b_type): &(Type, Type)| {
                (b_type.name(), Case::Gemm(Gemm { ty, b_type, ..g }))
            };
            types.iter().map(case).collect()
        };
        const FORWARD: [&str; 2] = ["nchw", "nhwc"];
        const DX: [&str; 2] = ["nchw dx", "nhwc dx"];
        const DW: [&str; 2] = ["nchw dw", "nhwc dw"];
        let pools = |[first, last]: [_; 2], pool, pass| {
            let case = |channels_last| Case::Pool(Pool { pass, channels_last, ..pool });
            vec![(first, case(false)), (last, case(true))]
        };
        let convs = |[first, last]: [_; 2], conv, pass| {
            let case = |channels_last| Case::Conv(Conv { pass, channels_last, ..conv });
            vec![(first, case(false)), (last, case(true))]
        };
        use Type::*;
        match (self, shape) {
            (Self::Gemm, Case::Gemm(g)) => typed(g, &[(F32, F32), (F64, F64)]),
            (Self::Small, Case::Gemm(g)) if g.m.max(g.n).max(g.k) <= SMALL_GEMM_SIDE => {
                typed(g, &[(F32, F32), (F64, F64)])
            }
            (Self::Packed, Case::Gemm(g)) if (2..=64).contains(&g.m) => typed(g, &[(F32, F32)]),
            (Self::Half, Case::Gemm(g)) => typed(g, &[(F32, F16), (F32, Bf16)]),
            (Self::Bf16, Case::Gemm(g)) => typed(g, &[(Bf16, Bf16)]),
            (Self::Quantised, Case::Gemm(Gemm { m, n, k, .. })) => {
                use BlockFormat::*;
                let case = |(name, format): (_, BlockFormat)| {
                    let one = Quantised { format, m, n, k, copies: 1, packed: false };
                    let copies = || {
                        if m == 1 {
                            DECODED_BYTES.div_ceil(n * one.row_bytes()).min(500)
                        } else {
                            1
                        }
                    };
                    k.is_multiple_of(format.block().0)
                        .then(|| (name, Case::Quantised(Quantised { copies: copies(), ..one })))
                };
                [("q8_0", Q8_0), ("q4_0", Q4_0), ("q4_k", Q4K), ("q6_k", Q6K)]
                    .into_iter()
                    .filter_map(case)
                    .collect()
            }
            (Self::Rows, Case::Rows(rows)) => {
                use RowFunction::*;
                let functions =
                    [("softmax", Softmax), ("layer_norm", LayerNorm), ("rms_norm", RmsNorm)];
                functions
                    .map(|(name, function)| (name, Case::Rows(Rows { function, ..rows })))
                    .into()
            }
            (Self::Routes, Case::Gemm(g)) => typed(g, &[(F32, F32)]),
            (Self::Adaptive, Case::Pool(pool)) if pool.adaptive => {
                [pools(FORWARD, pool, Pass::Forward), pools(DX, pool, Pass::Backward)].concat()
            }
            (_, Case::Pool(pool)) if pool.adaptive => Vec::new(),
            (Self::Pool | Self::Routes, Case::Pool(pool)) => pools(FORWARD, pool, Pass::Forward),
            (Self::Indices, Case::Pool(pool)) if pool.kind == PoolKind::Max => {
                pools(FORWARD, pool, Pass::Indices)
            }
            (Self::Backward, Case::Pool(pool)) => pools(FORWARD, pool, Pass::Backward),
            (Self::Conv, Case::Conv(conv)) => convs(FORWARD, conv, ConvPass::Forward),
            (
                Self::ConvFast,
                Case::Conv(conv @ Conv { kernel: 3, stride: 1, dilation: 1, groups: 1, .. }),
            ) => convs(FORWARD, Conv { fast: true, ..conv }, ConvPass::Forward),
            (Self::ConvBackward, Case::Conv(conv)) => [
                convs(DX, conv, ConvPass::BackwardData),
                convs(DW, conv, ConvPass::BackwardWeights),
            ]
            .concat(),
            (Self::Activate, Case::Activate(_)) => vec![("f32", shape)],
            (Self::Level1, Case::Vector(v)) => vec![(v.ty.name(), shape)],
            _ => Vec::new(),
        }
    }

    /// Every library's ways to run a case. One that has no call for such work is not listed.
    pub fn entries(self, set: Set, case: Case) -> Vec<Entry> {
        use Library::*;
        let mut plain = vec![Polyblas, Baseline];
        let mut packed = if self.packs() { plain.clone() } else { Vec::new() };
        match case {
            _ if self == Self::Routes => plain = vec![Auto, Polyblas, OnMkl, OnOnednn],
            Case::Gemm(_) if self == Self::Small => plain.push(Libxsmm),
            Case::Gemm(g) if matches!(self, Self::Half | Self::Bf16) => {
                plain.extend([OnednnMatmul, Ggml]);
                plain.extend((g.ty == Type::Bf16).then_some(Torch));
                packed.push(OnednnMatmul);
            }
            Case::Gemm(g) => {
                plain.extend([Mkl, Openblas, Blis, Faer, Gemm, Matrixmultiply]);
                if g.ty == Type::F32 {
                    plain.extend([Onednn, OnednnMatmul, Rten]);
                }
                if self == Self::Packed {
                    packed.extend([Mkl, OnednnMatmul, Rten]);
                } else if set == Set::Named {
                    plain.push(DropIn);
                    plain.extend((g.m.min(g.n).min(g.k) >= LARGE_GEMM_SIDE).then_some(Ceiling));
                }
            }
            Case::Conv(conv) => return conv_entries(conv),
            Case::Activate(_) => plain.extend([Torch, Onednn]),
            Case::Rows(_) => plain.extend([Torch, Ort]),
            Case::Quantised(q) => {
                plain.push(Ggml);
                packed.push(Ggml);
                plain.extend((q.m == 1).then_some(Ceiling));
                packed.extend((q.m > 1 && q.format.block().0 == 32).then_some(Ort));
            }
            Case::Pool(pool) if pool.adaptive => plain.push(Torch),
            Case::Pool(pool) => {
                plain.push(Torch);
                plain.extend((pool.pass != Pass::Indices).then_some(Onednn));
                if pool.pass == Pass::Forward && !pool.channels_last {
                    plain.extend([Ort, OrtBlocked]);
                }
            }
            Case::Vector(v) => {
                if v.op != VectorOp::Stats {
                    plain.extend([Mkl, Openblas]);
                }
                plain.extend((v.op == VectorOp::Stats || is_large(v)).then_some(Ceiling));
            }
        }
        let packed_case = match case {
            Case::Gemm(g) => Case::Gemm(harness::Gemm { packed: true, ..g }),
            Case::Quantised(q) => Case::Quantised(Quantised { packed: true, ..q }),
            _ => case,
        };
        let packed = packed.into_iter().map(|library| Entry::new(library, packed_case));
        packed.chain(plain.into_iter().map(|library| Entry::new(library, case))).collect()
    }
}

fn conv_entries(conv: Conv) -> Vec<Entry> {
    use Library::*;
    const OURS: &[Library] = &[Polyblas, Baseline];
    let packed = Conv { packed: true, ..conv };
    let exact = Conv { fast: false, ..packed };
    let onednn: &[_] =
        if conv.channels_last { &[Onednn] } else { &[Onednn, OnednnChosen, OnednnBlocked] };
    let mut forms = match (conv.pass, conv.fast) {
        (ConvPass::Forward, false) => vec![(OURS, packed), (OURS, conv)],
        (ConvPass::Forward, true) => vec![(OURS, packed), (&[Polyblas], exact)],
        (ConvPass::BackwardData | ConvPass::BackwardWeights, _) => {
            vec![(OURS, conv), (onednn, conv)]
        }
    };
    forms.push((onednn, exact));
    forms.extend(match (conv.pass, conv.channels_last) {
        (ConvPass::Forward, true) => {
            vec![
                (&[Torch][..], exact),
                (&[OnednnBlocked, Ort, OrtBlocked], Conv { own_layout: true, ..exact }),
            ]
        }
        // PyTorch's packed weights give only channels-last results.
        (ConvPass::Forward, false) => {
            vec![(&[Torch][..], Conv { packed: false, ..exact }), (&[Ort, OrtBlocked], exact)]
        }
        (ConvPass::BackwardData | ConvPass::BackwardWeights, _) => Vec::new(),
    });
    let entries = |(libraries, conv): (&'static [Library], Conv)| {
        libraries.iter().map(move |&library| Entry::new(library, Case::Conv(conv)))
    };
    forms.into_iter().flat_map(entries).collect()
}

pub fn is_large(vector: Vector) -> bool {
    vector.n * vector.ty.size() >= LARGE_VECTOR_BYTES
}
