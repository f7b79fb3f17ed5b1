//! Which blocks of C the tasks of a product compute.
//!
//! Each thread has one block. Cores differ in speed and threads wake late, so where that is cheap a block ends in a few
//! ever smaller pieces, which a thread that is done takes over.

use std::ops::Range;

use super::plan::{Method, Plan, work};
use super::product::Product;
use crate::caches::Caches;
use crate::pieces::Pieces;
use crate::spread::WORK_PER_THREAD;

/// The least work in a piece, which exists only to be taken over by a faster thread.
const WORK_PER_PIECE: usize = 4 * WORK_PER_THREAD;

/// A block is cut into pieces until reading its operands again costs one part in so many.
const CUT_SHARE: usize = 28;

/// The fractions of a block that its last pieces have, as divisors, by how many cuts it can afford.
const TAILS: [&[usize]; 5] = [&[], &[8], &[8, 16], &[4, 8, 16], &[4, 8, 16, 32]];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cuts {
    BetweenRows,
    BetweenColumns,
}

pub(super) struct Partition {
    rows: Pieces,
    cols: Pieces,
    cuts: Cuts,
    /// What pieces start at multiples of.
    granule: usize,
    tail: &'static [usize],
}

impl Partition {
    /// The grid of blocks that ends soonest. Their columns start at multiples of `col_granule`.
    pub fn new(
        product: &Product<'_>,
        plan: &Plan,
        threads: usize,
        [mr, col_granule]: [usize; 2],
    ) -> Self {
        let [m, n, _] = product.sizes();
        // Each task reads or packs its own A and B, at the cost of this many more columns and rows.
        let b_is_near = product.b.layout().bytes() <= Caches::TYPICAL.l1;
        let (a_cost, b_cost) =
            match (plan.method == Method::TilesInPlace && b_is_near, plan.packs_a) {
                (true, _) => (4, 1),
                (false, false) => (9, 12),
                (false, true) => (12, 12),
            };
        let grid = |row_parts, col_parts| {
            (
                Pieces::count(m, row_parts, if m > 64 { mr } else { 1 }),
                Pieces::count(n, col_parts, col_granule),
            )
        };
        let time = |(rows, cols): &(Pieces, Pieces)| {
            (rows.longest() + b_cost).saturating_mul(cols.longest() + a_cost)
        };
        let grids = (1..=threads).map(|col_parts| grid(threads / col_parts, col_parts));
        let (rows, cols) = grids.min_by_key(time).unwrap_or(grid(1, 1));

        let (high, wide) = (rows.longest() / b_cost, cols.longest() / a_cost);
        let (cuts, granule) = match high > wide {
            true => (Cuts::BetweenRows, mr),
            false => (Cuts::BetweenColumns, col_granule),
        };
        let work = work(product.sizes(), product.output.c.float) / threads;
        let affordable = TAILS.iter().take(high.max(wide) / CUT_SHARE + 1);
        let worthwhile = affordable
            .take_while(|tail| tail.last().is_none_or(|divisor| work / divisor >= WORK_PER_PIECE));
        Self { rows, cols, cuts, granule, tail: worthwhile.last().unwrap_or(&TAILS[0]) }
    }

    fn blocks(&self) -> usize {
        self.rows.len() * self.cols.len()
    }

    pub fn tasks(&self) -> usize {
        self.blocks() * (self.tail.len() + 1)
    }

    /// The rows and columns of a task, which may be empty. Threads take tasks from both ends, so the largest are there.
    pub fn get(&self, task: usize) -> (Range<usize>, Range<usize>) {
        let rank = (2 * task).min(2 * (self.tasks() - task) - 1);
        let (piece, block) = (rank / self.blocks(), rank % self.blocks());
        let (rows, cols) =
            (self.rows.get(block % self.rows.len()), self.cols.get(block / self.rows.len()));
        match self.cuts {
            Cuts::BetweenRows => (self.piece(rows, piece), cols),
            Cuts::BetweenColumns => (rows, self.piece(cols, piece)),
        }
    }

    fn piece(&self, block: Range<usize>, index: usize) -> Range<usize> {
        if self.tail.is_empty() {
            return block;
        }
        let granules = block.len().div_ceil(self.granule);
        let end_of = |piece: usize| {
            let later = self.tail[piece..].iter().map(|divisor| (granules + divisor / 2) / divisor);
            (block.start + (granules - later.sum::<usize>()) * self.granule).min(block.end)
        };
        index.checked_sub(1).map_or(block.start, end_of)..end_of(index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_cover_each_element_once() {
        for (m, n) in [(1, 1), (5, 17), (13, 300), (200, 33), (193, 257)] {
            for (row_parts, col_parts) in [(1, 2), (2, 1), (3, 1), (2, 4)] {
                for (cuts, granule) in [(Cuts::BetweenRows, 6), (Cuts::BetweenColumns, 16)] {
                    for tail in TAILS {
                        let (rows, cols) =
                            (Pieces::count(m, row_parts, 6), Pieces::count(n, col_parts, 16));
                        let counts = coverage(&Partition { rows, cols, cuts, granule, tail }, m, n);
                        assert_eq!(counts, vec![1; m * n], "{m}x{n} in {row_parts}x{col_parts}");
                    }
                }
            }
        }
    }

    fn coverage(partition: &Partition, m: usize, n: usize) -> Vec<u8> {
        let mut counts = vec![0; m * n];
        for (rows, cols) in (0..partition.tasks()).map(|task| partition.get(task)) {
            for row in rows {
                counts[row * n..][..n][cols.clone()].iter_mut().for_each(|count| *count += 1);
            }
        }
        counts
    }
}
