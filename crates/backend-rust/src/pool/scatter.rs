//! Adds gradients to one tile of dx. Indices come from the caller, so each is checked against its window.

use std::mem::MaybeUninit;

use polyblas_backend::PoolAxis;

use super::choice::MaxGradient;
use super::kernels::{BATCH, Loop, Microkernels, Scatter, TapTable, TapTest};
use super::pass::block_of;
use super::tensor::Tensor;
use super::tiles::{C, D, H, P, Point, Region, W, volume};
use super::window::{Axis, Run};

/// From so many channels on, those of one window fill vectors. With fewer, vectors span windows, whose tests are in a table.
const WIDE: usize = 16;
/// A table of whole planes must be used so many times to repay its making.
const TABLE_USES: usize = 4;

/// A dense tile of scalars, whose pixels are a range of indices.
///
/// Its `unsafe` functions need the CPU to have the instruction set of the kernels, and the tile to be writable.
pub(super) struct Sums<'a> {
    kernels: &'static Microkernels,
    method: MaxGradient,
    axes: &'a [Axis; 3],
    tensor: Tensor,
    tile: &'a Region,
    /// So many elements are sums, and the rest are stale.
    cleared: usize,
}

impl<'a> Sums<'a> {
    pub fn new(
        kernels: &'static Microkernels,
        method: MaxGradient,
        axes: &'a [Axis; 3],
        tensor: Tensor,
        tile: &'a Region,
    ) -> Self {
        Self { kernels, method, axes, tensor, tile, cleared: 0 }
    }

    /// From which axis inwards [`Self::add`] needs its operands to be dense.
    pub fn dense_axis(&self) -> usize {
        if self.tile.size[C] < WIDE { W } else { C }
    }

    /// Clears what no window has reached.
    pub unsafe fn finish(&mut self) {
        let len = volume(self.tile.size);
        let stale = self.tensor.offset(self.tile.start).wrapping_add_unsigned(self.cleared);
        // SAFETY: the tile is dense, and this is the end of it.
        unsafe { self.tensor.fill(stale, len - self.cleared, 0.0) };
        self.cleared = len;
    }

    /// Adds the gradients of some windows, whose extents meet the tile.
    ///
    /// # Safety
    /// Both tensors must hold the windows. Unless the method is scalar, they must have the same strides, and dy must be
    /// scalars that are dense from [`Self::dense_axis`].
    pub unsafe fn add(&mut self, indices: &Tensor, dy: &Tensor, windows: &Region) {
        let source = [dy, indices];
        let per_plane = volume(windows.with(P, 0..1).size);
        let has_small_planes = per_plane <= BATCH
            && windows.size[P] >= TABLE_USES
            && self.axes[0].is_identity()
            && dy.is_dense(P, windows.size);
        // SAFETY: each has the conditions of this function.
        unsafe {
            match self.method {
                MaxGradient::ScalarScatter => self.add_each(indices, dy, windows),
                MaxGradient::Scatter if self.dense_axis() == C => self.add_pixels(source, windows),
                MaxGradient::Scatter if has_small_planes => {
                    self.add_planes(source, windows, per_plane)
                }
                MaxGradient::Scatter => self.add_rows(source, windows),
            }
        }
    }

    fn index(&self, [slice, row, col]: [usize; 3]) -> usize {
        (slice * self.axes[1].windows.input + row) * self.axes[2].windows.input + col
    }

    /// The offset in the tile of index 0, in the plane and the channel of `at`. It wraps.
    fn origin(&self, at: Point) -> u32 {
        let ([plane, slice, row, col, channel], size) = (self.tile.start, self.tile.size);
        let own = (at[P] - plane) * size[D] * size[H] * size[W] * size[C] + at[C] - channel;
        own.wrapping_sub(self.index([slice, row, col]) * size[C]) as u32
    }

    /// See [`TapTest`]. With one row, or one column, the span is test enough.
    fn unit(&self) -> u32 {
        match (self.axes[1].most_taps(), self.axes[2].windows.input) {
            (1, _) | (_, 1) => 0,
            (_, width) => ((1u64 << 32) / width as u64 + 1) as u32,
        }
    }

    /// The part along `W` of the test of a run's first window.
    fn column_test(run: &Run, unit: u32) -> TapTest {
        let limit = (run.taps as u64 * u64::from(unit)).wrapping_sub(1).min(u32::MAX.into()) as u32;
        TapTest { first: run.first as u32, span: run.taps as u32 - 1, limit, origin: 0 }
    }

    /// Calls `work` with the first position of each run of rows of windows, that run, and its part of the test. A window is
    /// tested once for each of its slices in the tile.
    fn for_each_rows(
        &mut self,
        windows: &Region,
        work: &mut dyn FnMut(&mut Self, Point, &Run, TapTest),
    ) {
        let [depth, height, _] = self.axes;
        let runs = height.runs(windows.range(H));
        for plane in windows.range(P) {
            for window in windows.range(D) {
                let taps = depth.taps(window);
                let skipped = self.tile.start[D].saturating_sub(taps.first).div_ceil(depth.step);
                let end = self.tile.range(D).end;
                for slice in (skipped..taps.count)
                    .map(|tap| taps.first + tap * depth.step)
                    .take_while(|&slice| slice < end)
                {
                    for run in runs.clone() {
                        let at = [plane, window, run.start, windows.start[W], windows.start[C]];
                        let (first, span) =
                            (self.index([slice, run.first, 0]), self.index([0, run.taps - 1, 0]));
                        work(
                            self,
                            at,
                            &run,
                            TapTest {
                                first: first as u32,
                                span: span as u32,
                                limit: 0,
                                origin: self.origin(at),
                            },
                        );
                    }
                }
            }
        }
    }

    /// Runs the kernel on rows of `len` windows from `at` on. `reach` is how far past index `test.first + test.span` of the
    /// first channel its first row may add.
    #[allow(
        clippy::too_many_arguments,
        reason = "they are the fields of the kernel's own argument"
    )]
    unsafe fn launch(
        &mut self,
        source: [&Tensor; 2],
        at: Point,
        (rows, advance): (Loop, u32),
        len: usize,
        test: TapTest,
        table: Option<&TapTable>,
        unit: u32,
        reach: usize,
    ) {
        let (dx_len, pixel) = (volume(self.tile.size), self.tile.size[C] as u32);
        let ([dy, indices], loops) = (source, [(rows.count, rows.from)]);
        let (dy, indices) =
            (dy.block(dy.offset(at), &loops, len), block_of(indices, at, &loops, len));
        let dx = self.tensor.block(self.tensor.offset(self.tile.start), &[], dx_len);
        let last = (test.first + test.span).wrapping_mul(pixel).wrapping_add(test.origin) as i32;
        let job = Scatter {
            indices,
            dy,
            dx,
            dx_len,
            rows,
            advance,
            len,
            test,
            table,
            unit,
            pixel,
            reach: last as isize + reach as isize,
        };
        // SAFETY: the source holds these rows of windows, and dx is the whole tile.
        unsafe { (self.kernels.scatter)(&job, &mut self.cleared) }
    }

    /// Vectors are the channels of one window.
    unsafe fn add_pixels(&mut self, source: [&Tensor; 2], windows: &Region) {
        let (unit, width, dy) = (self.unit(), &self.axes[2], source[0]);
        let runs = width.runs(windows.range(W));
        self.for_each_rows(windows, &mut |sums, mut at, rows, row_test| {
            for row in 0..rows.count {
                for cols in runs.clone() {
                    let column = Self::column_test(&cols, unit);
                    let first = row_test.first
                        + (row * rows.advance * width.windows.input) as u32
                        + column.first;
                    let pixels = Loop { count: cols.count, from: dy.strides[W], to: 0 };
                    for channel in (0..windows.size[C]).step_by(BATCH) {
                        (at[H], at[W], at[C]) =
                            (rows.start + row, cols.start, windows.start[C] + channel);
                        let (len, origin) = (
                            BATCH.min(windows.size[C] - channel),
                            row_test.origin.wrapping_add(channel as u32),
                        );
                        let test = TapTest {
                            first,
                            span: row_test.span + column.span,
                            limit: column.limit,
                            origin,
                        };
                        // SAFETY: these are some channels of a run of the windows.
                        unsafe {
                            sums.launch(
                                source,
                                at,
                                (pixels, cols.advance as u32),
                                len,
                                test,
                                None,
                                unit,
                                len,
                            )
                        };
                    }
                }
            }
        });
    }

    /// Appends the tests of some columns of windows to a table, each added to `row`. It returns the index past their last tap.
    fn tabulate(
        &self,
        table: &mut Table,
        cols: std::ops::Range<usize>,
        channels: usize,
        row: TapTest,
        unit: u32,
    ) -> usize {
        let mut end = 0;
        for run in self.axes[2].runs(cols) {
            let column = Self::column_test(&run, unit);
            for window in 0..run.count {
                let first = row.first + column.first + (window * run.advance) as u32;
                let span = row.span + column.span;
                end = (first + span) as usize + 1;
                for channel in 0..channels as u32 {
                    table.push(TapTest {
                        first,
                        span,
                        limit: column.limit,
                        origin: row.origin + channel,
                    });
                }
            }
        }
        end
    }

    /// Vectors are the windows of a row.
    unsafe fn add_rows(&mut self, source: [&Tensor; 2], windows: &Region) {
        let (unit, channels, width) = (self.unit(), windows.size[C], self.axes[2].windows.input);
        let mut size = windows.size;
        size[W] = BATCH / channels;
        for part in windows.tiles(size) {
            let mut table = Table::new();
            let reach = self.tabulate(&mut table, part.range(W), channels, TapTest::ZERO, unit)
                * self.tile.size[C];
            self.for_each_rows(&part, &mut |sums, at, run, test| {
                let advance = (run.advance * width) as u32;
                let rows = Loop { count: run.count, from: source[0].strides[H], to: 0 };
                // SAFETY: these are some rows of the windows, with a test for each of their elements.
                unsafe {
                    sums.launch(
                        source,
                        at,
                        (rows, advance),
                        table.len,
                        test,
                        Some(&table.tests),
                        unit,
                        reach,
                    )
                };
            });
        }
    }

    /// Vectors are the windows of a few whole planes.
    unsafe fn add_planes(&mut self, source: [&Tensor; 2], windows: &Region, per_plane: usize) {
        let (unit, plane_len) = (self.unit(), volume(self.tile.with(P, 0..1).size));
        let (mut table, together) = (
            Table::new(),
            (BATCH / per_plane).min(windows.size[P] / TABLE_USES).min(64usize.div_ceil(per_plane)),
        );
        for slice in windows.range(D) {
            for row in windows.range(H) {
                let taps = self.axes[1].taps(row);
                let (first, span) = (
                    self.index([slice, taps.first, 0]) as u32,
                    self.index([0, taps.count - 1, 0]) as u32,
                );
                self.tabulate(
                    &mut table,
                    windows.range(W),
                    windows.size[C],
                    TapTest { first, span, ..TapTest::ZERO },
                    unit,
                );
            }
        }
        for entry in per_plane..together * per_plane {
            let earlier = table.get(entry - per_plane);
            table.push(TapTest { origin: earlier.origin + plane_len as u32, ..earlier });
        }
        let (groups, rest) = (windows.size[P] / together, windows.size[P] % together);
        for (first, count, planes) in
            [(0, groups, together), (groups * together, rest.min(1), rest)]
        {
            let mut at = windows.start;
            at[P] += first;
            let (len, reach) = (planes * per_plane, planes * plane_len);
            let (rows, test) = (
                Loop { count, from: len as isize, to: reach as isize },
                TapTest { origin: self.origin(at), ..TapTest::ZERO },
            );
            // SAFETY: the windows are dense, so these rows are some of their planes.
            unsafe {
                self.launch(source, at, (rows, 0), len, test, Some(&table.tests), unit, reach)
            };
        }
    }

    unsafe fn add_each(&mut self, indices: &Tensor, dy: &Tensor, windows: &Region) {
        let [_, height, width] = self.axes.map(|axis| axis.windows.input as u64);
        // SAFETY: the windows are readable, and only elements of the tile are touched.
        unsafe {
            self.finish();
            for window in windows.points() {
                let index = indices.get(window) as i64 as u64;
                let mut at = window;
                for (axis, position) in
                    [(D, index / width / height), (H, index / width % height), (W, index % width)]
                {
                    at[axis] = position.try_into().unwrap_or(usize::MAX);
                }
                let is_tap = |axis: usize| {
                    let (along, PoolAxis { dilation, .. }) =
                        (&self.axes[axis - D], self.axes[axis - D].windows);
                    let taps = along.taps(window[axis]);
                    let distance = at[axis].wrapping_sub(taps.first);
                    distance < taps.count * dilation
                        && (dilation == 1 || distance.is_multiple_of(dilation))
                };
                if (D..=W).all(|axis| self.tile.range(axis).contains(&at[axis]) && is_tap(axis)) {
                    self.tensor.fill(
                        self.tensor.offset(at),
                        1,
                        self.tensor.get(at) + dy.get(window),
                    );
                }
            }
        }
    }
}

/// A [`TapTable`] that is being filled.
struct Table {
    tests: TapTable,
    len: usize,
}

impl Table {
    #[inline]
    fn new() -> Self {
        let empty = || [MaybeUninit::uninit(); BATCH];
        Self {
            tests: TapTest { first: empty(), span: empty(), limit: empty(), origin: empty() },
            len: 0,
        }
    }

    #[inline]
    fn push(&mut self, test: TapTest) {
        let (TapTest { first, span, limit, origin }, at) = (&mut self.tests, self.len);
        (first[at], span[at]) = (MaybeUninit::new(test.first), MaybeUninit::new(test.span));
        (limit[at], origin[at]) = (MaybeUninit::new(test.limit), MaybeUninit::new(test.origin));
        self.len += 1;
    }

    #[inline]
    fn get(&self, at: usize) -> TapTest {
        assert!(at < self.len);
        // SAFETY: the entries below `len` have been pushed.
        unsafe { self.tests.get(at) }
    }
}
