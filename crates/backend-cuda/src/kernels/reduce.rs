//! Launches of the kernels in `reduce.cu`, and the combining of their blocks' results.

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{DType, FiniteStats, MatLayout, Result, Stats};

use super::index::{Points, Source, Strided, Walk};
use crate::runtime::{Entry, Matrices, Session};

type Word = [u8; 8];

#[repr(C)]
pub(super) struct Reduce {
    walk: Walk,
    operands: [Strided; 2],
    partials: u64,
}

impl Session<'_> {
    /// Runs a kernel whose blocks each write `WORDS` words, and waits for them.
    fn reduce<const WORDS: usize>(
        &mut self,
        name: &'static str,
        dtype: Float,
        points: &Points<2>,
    ) -> Result<Vec<[Word; WORDS]>> {
        let entry = Entry { name, dtype, width: points.width };
        // More than the device holds at once would only give the host more to read.
        let blocks = points.blocks().min(self.resident_blocks(entry)?);
        let partials = self.scratch(DType::I64, MatLayout::row_major(blocks, WORDS)?)?;
        let parameters = Reduce {
            walk: Walk::over(points.shape),
            operands: points.operands,
            partials: partials.address(),
        };
        // SAFETY: these kernels take a `Reduce`, read only the points of their regions, and write one row of `partials`
        // from each block.
        unsafe { self.launch(entry, blocks, &parameters) }?;
        Ok(self.read_words(&partials)?.as_chunks().0.to_vec())
    }

    /// The inner product, summed in `f64` from parts of at most eight terms.
    pub fn dot(&mut self, x: Matrices<'_>, y: Matrices<'_>) -> Result<f64> {
        let (points, mut total) = (Points::new(x.layout().shape(), [x.into(), y.into()]), 0.0);
        for (name, part) in points.split(x.dtype().size(), ["dot", "dot_packed"]) {
            let sums = self.reduce(name, x.float()?, &part)?;
            total += sums.into_iter().map(|[sum]| f64::from_le_bytes(sum)).sum::<f64>();
        }
        Ok(total)
    }

    pub fn stats(&mut self, x: Matrices<'_>) -> Result<Stats> {
        let [batch, rows, cols] = x.layout().shape();
        let row_major = MatLayout::row_major(rows, cols)?.batched(batch, (rows * cols) as isize)?;
        let points = Points::new([batch, rows, cols], [x.into(), Source::new(0, 1, &row_major)]);
        let summaries = self.reduce("stats", x.float()?, &points)?;
        let blocks = summaries.into_iter().map(stats_of_block);
        let mut stats = blocks.clone().fold(Stats::default(), Stats::followed_by);
        // The blocks' elements are interleaved, and their indices already count from the start.
        stats.first_non_finite = blocks.filter_map(|block| block.first_non_finite).min();
        Ok(stats)
    }
}

/// Reads the kernel's `Summary`.
fn stats_of_block([nan, positive, negative, first, finite, reals @ ..]: [Word; 10]) -> Stats {
    let count = |word| u64::from_le_bytes(word) as usize;
    let ([min, max, scale, mean, squares], finite) = (reals.map(f64::from_le_bytes), count(finite));
    let mut stats = Stats::default();
    (stats.nan, stats.positive_infinity, stats.negative_infinity) =
        (count(nan), count(positive), count(negative));
    stats.first_non_finite = (stats.non_finite() > 0).then(|| count(first));
    stats.finite = (finite > 0).then(|| {
        FiniteStats::new(finite, min, max, mean * scale, (squares / finite as f64).sqrt() * scale)
    });
    stats
}
