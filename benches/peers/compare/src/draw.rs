//! Draws shapes from a seed, so that no kernel can be tuned to the shapes that it is judged on.
//!
//! Sizes are log-uniform. Each class has its own stream: its first shapes do not depend on how many
//! are drawn, nor on which other classes are.

use std::ops::RangeInclusive;

use fastrand::Rng;
use harness::{Conv, Gemm, Pool, PoolKind, Rows};

use crate::shapes::{self, POOL_KINDS, Shape};

type Sizes = RangeInclusive<usize>;

/// Each class's name, m, n and k.
const GEMM_CLASSES: [(&str, [Sizes; 3]); 8] = [
    ("tiny", [2..=32, 2..=32, 2..=32]),
    ("medium", [33..=256, 33..=256, 33..=256]),
    ("large", [300..=1400, 300..=1400, 300..=1400]),
    ("decode", [1..=16, 512..=4096, 512..=4096]),
    ("dense", [24..=400, 512..=4096, 512..=4096]),
    ("wide", [1..=64, 1000..=50_000, 1..=200]),
    ("tall", [1000..=50_000, 1..=64, 1..=200]),
    ("deep", [1..=64, 1..=128, 1000..=50_000]),
];

const WEIGHTS_CLASSES: [(&str, Sizes); 3] =
    [("one-row", 1..=1), ("few-rows", 2..=16), ("many-rows", 32..=256)];
/// The sides of models' weights are multiples of this, and ggml's fast kernels count on it.
const WEIGHTS_STEP: usize = 32;

const MOST_POOLED_ELEMENTS: usize = 2_000_000;

/// About 10 ms of one core, and an operand of 4 MB.
const MOST_CONV_FLOPS: f64 = 1e9;
const MOST_IMAGE_ELEMENTS: usize = 1_000_000;

#[derive(Clone, Copy)]
pub enum ConvClass {
    Square3,
    Pointwise,
    Depthwise,
    Strided,
    Stem,
    /// 5×5, dilated or grouped.
    Other,
}

impl ConvClass {
    fn name(self) -> &'static str {
        match self {
            Self::Square3 => "3x3",
            Self::Pointwise => "1x1",
            Self::Depthwise => "depthwise",
            Self::Strided => "strided",
            Self::Stem => "stem",
            Self::Other => "other",
        }
    }

    fn draw(self, rng: &mut Rng) -> Option<Conv> {
        let most = if matches!(self, Self::Pointwise | Self::Depthwise) { 1024 } else { 512 };
        let [mut channels, mut filters] = [(); 2].map(|()| 8 * log_uniform(rng, 2..=most / 8));
        let [kernel, stride, dilation, groups] = match self {
            Self::Square3 => [3, 1, 1, 1],
            Self::Pointwise => [1, 1, 1, 1],
            Self::Depthwise => {
                filters = channels;
                [rng.choice([3, 3, 5, 7])?, rng.choice([1, 1, 1, 2])?, 1, channels]
            }
            Self::Strided => [rng.choice([1, 2, 3, 3])?, 2, 1, 1],
            Self::Stem => {
                (channels, filters) = (3, 8 * log_uniform(rng, 2..=16));
                rng.choice([[3, 1, 1, 1], [3, 2, 1, 1], [7, 2, 1, 1], [4, 4, 1, 1]])?
            }
            Self::Other => {
                let (dilation, groups) = (rng.usize(2..=4), rng.choice([2, 4, 8])?);
                rng.choice([[5, 1, 1, 1], [3, 1, dilation, 1], [3, 1, 1, groups]])?
            }
        };
        // An odd window is centred on its pixel, and even ones tile the image.
        let pad = if kernel % 2 == 1 { kernel / 2 * dilation } else { 0 };
        let [height, width] = [(); 2].map(|()| stride * log_uniform(rng, 7..=80));
        let input = [log_uniform(rng, 1..=4), channels, height, width];
        shapes::conv(input, [filters, kernel, stride, pad, dilation, groups]).ok().filter(|conv| {
            let fits = |image: &[usize; 4]| image.iter().product::<usize>() <= MOST_IMAGE_ELEMENTS;
            conv.flops() <= MOST_CONV_FLOPS && fits(&conv.input) && fits(&conv.output)
        })
    }
}

/// The shapes to draw.
#[derive(Clone, Copy)]
pub struct Draw {
    pub seed: u64,
    pub per_class: usize,
}

impl Draw {
    pub fn gemms(self) -> Vec<Shape<Gemm>> {
        let class = |(class, sizes): (&str, [Sizes; 3])| {
            self.class(class, shapes::gemm_name, |rng| {
                let sizes = sizes.clone().map(|sizes| log_uniform(rng, sizes));
                shapes::gemm(sizes, [rng.bool(), rng.bool()], rng.bool()).ok()
            })
        };
        GEMM_CLASSES.into_iter().flat_map(class).collect()
    }

    /// Rows times the n × k weights of a dense layer, where k is a multiple of `block`.
    pub fn weights(self, block: usize) -> Vec<Shape<Gemm>> {
        let class = |(class, rows): (&str, Sizes)| {
            self.class(class, shapes::gemm_name, |rng| {
                let [n, k] = [WEIGHTS_STEP, block]
                    .map(|step| step * log_uniform(rng, 768 / step..=4096 / step));
                shapes::gemm([log_uniform(rng, rows.clone()), n, k], [false, true], false).ok()
            })
        };
        WEIGHTS_CLASSES.into_iter().flat_map(class).collect()
    }

    pub fn rows(self) -> Vec<Shape<Rows>> {
        self.class(
            "rows",
            |Rows { m, n, .. }| format!("rows-{m}x{n}"),
            |rng| shapes::rows([64..=2000, 40..=2048].map(|sizes| log_uniform(rng, sizes))).ok(),
        )
    }

    pub fn pools(self) -> Vec<Shape<Pool>> {
        let class = |(class, kind)| {
            self.class(class, shapes::pool_name, |rng| {
                let input =
                    [1..=4, 3..=1024, 4..=160, 4..=160].map(|sizes| log_uniform(rng, sizes));
                let kernel = log_uniform(rng, 2..=8);
                let window = [kernel, log_uniform(rng, 1..=kernel), rng.usize(..=kernel / 2)];
                let fits = input.iter().product::<usize>() <= MOST_POOLED_ELEMENTS;
                shapes::pool(kind, input, window, "floor").ok().filter(|_| fits)
            })
        };
        POOL_KINDS.into_iter().flat_map(class).collect()
    }

    pub fn adaptive_pools(self) -> Vec<Shape<Pool>> {
        let class = |(class, kind)| {
            self.class(class, shapes::pool_name, |rng| {
                let input =
                    [1..=4, 3..=1024, 4..=160, 4..=160].map(|sizes| log_uniform(rng, sizes));
                let fits = input.iter().product::<usize>() <= MOST_POOLED_ELEMENTS;
                shapes::adaptive_pool(kind, input, [log_uniform(rng, 1..=14); 2])
                    .ok()
                    .filter(|_| fits)
            })
        };
        [("max", PoolKind::Max), ("avg", PoolKind::AvgExcludePad)]
            .into_iter()
            .flat_map(class)
            .collect()
    }

    pub fn convs(self) -> Vec<Shape<Conv>> {
        use ConvClass::*;
        [Square3, Pointwise, Depthwise, Strided, Stem, Other]
            .into_iter()
            .flat_map(|class| self.convs_of(class))
            .collect()
    }

    pub fn convs_of(self, class: ConvClass) -> Vec<Shape<Conv>> {
        self.class(class.name(), shapes::conv_name, |rng| class.draw(rng))
    }

    /// `attempt` gives nothing for a shape outside the class, and another is drawn.
    fn class<T>(
        self,
        class: &str,
        name: fn(&T) -> String,
        attempt: impl Fn(&mut Rng) -> Option<T>,
    ) -> Vec<Shape<T>> {
        let mix = |seed, byte| Rng::with_seed(seed).u64(..) ^ u64::from(byte);
        let mut rng = Rng::with_seed(class.bytes().fold(self.seed, mix));
        let cases = std::iter::repeat_with(|| attempt(&mut rng)).flatten().take(self.per_class);
        cases.map(|case| Shape { class: class.into(), name: name(&case), case }).collect()
    }
}

fn log_uniform(rng: &mut Rng, sizes: Sizes) -> usize {
    let (least, most) = sizes.into_inner();
    let size = least as f64 * ((most + 1) as f64 / least as f64).powf(rng.f64());
    (size as usize).min(most)
}
