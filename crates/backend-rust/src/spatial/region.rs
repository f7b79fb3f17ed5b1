//! Boxes of a tensor, and cutting them into tiles that fit a cache.

use std::ops::Range;

use polyblas_backend::Result;

use crate::workers::Workers;

/// A position, or a size, along `P`, `D`, `H`, `W` and `C`: planes, three spatial axes, and the channels of one pixel.
/// A channels-first tensor is many planes of one channel, and a channels-last one has a plane for each image.
pub(crate) type Point = [usize; 5];

pub(crate) const P: usize = 0;
pub(crate) const D: usize = 1;
pub(crate) const H: usize = 2;
pub(crate) const W: usize = 3;
pub(crate) const C: usize = 4;

/// What a tile's operands should take: part of any L2 cache.
pub(crate) const L2_BYTES: usize = 128 << 10;
/// The most that one tensor in scratch takes. Only very large windows need more than a tile's.
pub(crate) const SCRATCH_BYTES: usize = 1 << 20;

/// The bytes of traffic that repay a hand-off to a thread.
pub(crate) const BYTES_PER_THREAD: usize = 64 << 10;
/// Enough that a thread which starts late, or runs slowly, holds up the others little.
const TASKS_PER_THREAD: usize = 16;

/// The number of elements. It saturates, since a broadcast input can have any shape.
#[inline]
pub(crate) fn volume(size: Point) -> usize {
    size.into_iter().fold(1, usize::saturating_mul)
}

/// A box of positions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub start: Point,
    pub size: Point,
}

impl Region {
    pub fn whole(size: Point) -> Self {
        Self { start: [0; 5], size }
    }

    #[inline]
    pub fn range(&self, axis: usize) -> Range<usize> {
        self.start[axis]..self.start[axis] + self.size[axis]
    }

    /// This box, with another range along one axis.
    #[inline]
    pub fn with(mut self, axis: usize, range: Range<usize>) -> Self {
        (self.start[axis], self.size[axis]) = (range.start, range.len());
        self
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.size.iter().fold(false, |is_empty, &len| is_empty | (len == 0))
    }

    /// Its tiles of up to this size, in row-major order.
    #[inline]
    pub fn tiles(&self, size: Point) -> Tiles {
        Tiles { region: *self, size, next: (!self.is_empty()).then_some(self.start) }
    }

    /// Its positions, in row-major order.
    pub fn points(&self) -> impl Iterator<Item = Point> + use<> {
        self.tiles([1; 5]).map(|tile| tile.start)
    }

    /// Runs `work` on each of its tiles, on so many threads.
    pub fn share(
        &self,
        size: Point,
        workers: Option<&Workers>,
        threads: usize,
        work: &(dyn Fn(&Region) -> Result<()> + Sync),
    ) -> Result<()> {
        let Some(workers) = workers.filter(|_| threads > 1) else {
            return self.tiles(size).try_for_each(|tile| work(&tile));
        };
        let counts = [P, D, H, W, C].map(|axis| self.size[axis].div_ceil(size[axis]));
        let per_task = volume(counts).div_ceil(threads * TASKS_PER_THREAD).max(1);
        workers.run(threads, volume(counts).div_ceil(per_task), |task| {
            let (mut first, mut rest) = (self.start, task * per_task);
            for axis in [C, W, H, D, P] {
                first[axis] += rest % counts[axis] * size[axis];
                rest /= counts[axis];
            }
            let tiles = Tiles { region: *self, size, next: Some(first) };
            tiles.take(per_task).try_for_each(|tile| work(&tile))
        })
    }
}

/// See [`Region::tiles`].
pub(crate) struct Tiles {
    region: Region,
    size: Point,
    next: Option<Point>,
}

impl Iterator for Tiles {
    type Item = Region;

    fn next(&mut self) -> Option<Region> {
        let start = self.next.take()?;
        let (mut size, mut next, mut carries) = (self.size, start, true);
        for axis in [C, W, H, D, P] {
            let left = self.region.range(axis).end - start[axis];
            size[axis] = size[axis].min(left);
            if carries {
                carries = size[axis] == left;
                next[axis] =
                    if carries { self.region.start[axis] } else { start[axis] + size[axis] };
            }
        }
        self.next = (!carries).then_some(next);
        Some(Region { start, size })
    }
}

/// Shrinks `size` until it `fits`: along each axis of `steps` in turn, but not below the length given with it. The
/// result may still not fit.
pub(crate) fn shrink(
    mut size: Point,
    steps: &[(usize, usize)],
    fits: &dyn Fn(Point) -> bool,
) -> Point {
    if fits(size) {
        return size;
    }
    for &(axis, least) in steps {
        // Halving keeps the pieces even, and multiples of the least length keep vectors of channels full.
        let unit = if axis == C { least } else { 1 };
        while size[axis] > least {
            size[axis] = size[axis].div_ceil(2).max(least).next_multiple_of(unit);
            if fits(size) {
                return size;
            }
        }
    }
    size
}
