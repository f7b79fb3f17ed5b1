//! Tiles whose A is the patches of an image, read where they lie.
//!
//! One table gives the rows of A and of C, and another the runs that k is made of. So the same tiles serve any stride,
//! dilation and number of axes, in all three passes of a convolution.

#![allow(
    clippy::needless_range_loop,
    reason = "iterator adapters may not be inlined, and then nothing unrolls"
)]

use super::CACHE_LINE;
use super::factors::Widened;
use super::grid::PANEL_LEAD;
use super::tile::{ADJACENT, Edge, MASKED, Scaling, Tile, WHOLE, is_wide};
use super::tiling::heights;
use crate::simd::{Vector, count_down, opaque, opaque_offset};

/// Where a row starts in A and in C. Like all offsets here, they count elements.
#[derive(Clone, Copy)]
pub(crate) struct Row {
    pub a: isize,
    pub c: isize,
}

/// Where a run of k starts in each row of A, and in B.
#[derive(Clone, Copy)]
pub(crate) struct Run {
    pub a: isize,
    pub b: isize,
}

/// `C = A·B + beta·C` for some panels of equal width. B and C have dense rows.
#[derive(Clone, Copy)]
pub(crate) struct Patches<'a> {
    pub rows: &'a [Row],
    pub runs: &'a [Run],
    /// The length of each run, which is not 0, and the distance between its steps.
    pub steps: usize,
    pub step: Run,
    /// A, B and C.
    pub starts: [*mut u8; 3],
    pub panels: usize,
    pub panel_strides: [isize; 3],
    pub cols: usize,
    pub beta: f64,
}

/// The tiles for panels of up to `cols` columns, by their height less one. Those of a list take any number that the one
/// before cannot.
pub(crate) struct PatchTiles {
    pub cols: usize,
    /// Whether they take only that many.
    pub is_whole: bool,
    codes: &'static [unsafe fn(&Patches<'_>)],
}

impl PatchTiles {
    const fn new<V: Vector, const VECTORS: usize, const EDGE: Edge>() -> Self {
        macro_rules! heights {
            ($($rows:literal)*) => { const { &[$(patch_tiles::<V, $rows, VECTORS, EDGE> as unsafe fn(&Patches<'_>)),*] } };
        }
        // With one vector across, it takes eight rows to hide the latency of the sums.
        let codes: &[_] = match VECTORS == 1 && V::IS_NATIVE && size_of::<V::Scalar>() == 4 {
            true => heights!(1 2 3 4 5 6 7 8),
            false => heights!(1 2 3 4 5 6),
        };
        Self { cols: VECTORS * V::LANES, is_whole: EDGE == WHOLE, codes }
    }

    /// The narrowest first. The last is as wide as a panel.
    pub const fn all<V: Vector>() -> &'static [Self] {
        match (is_wide::<V>(), V::LANES > V::Narrow::LANES && size_of::<V::Scalar>() == 4) {
            (true, true) => {
                &const {
                    [
                        Self::new::<V::Narrow, 1, MASKED>(),
                        Self::new::<V, 1, MASKED>(),
                        Self::new::<V, 2, MASKED>(),
                        Self::new::<V, 3, MASKED>(),
                        Self::new::<V, 4, MASKED>(),
                    ]
                }
            }
            (true, false) => &const { [Self::new::<V, 1, MASKED>(), Self::new::<V, 4, WHOLE>()] },
            (false, _) => &const { [Self::new::<V, 1, MASKED>(), Self::new::<V, 2, WHOLE>()] },
        }
    }

    /// # Safety
    /// The CPU must have the tiles' vectors, and every element that the job names must be a valid scalar of theirs.
    pub unsafe fn run(&self, job: &Patches<'_>) {
        let mut rest = job.rows;
        for (height, strips) in
            heights(rest.len(), self.codes.len()).into_iter().filter(|&(_, strips)| strips != 0)
        {
            let rows;
            (rows, rest) = rest.split_at(height * strips);
            // SAFETY: these are whole strips of the job's rows.
            unsafe { self.codes[height - 1](&Patches { rows, ..*job }) };
        }
    }
}

/// # Safety
/// As for [`PatchTiles::run`], with a multiple of `ROWS` rows, and columns that need exactly `VECTORS` vectors.
unsafe fn patch_tiles<V: Vector, const ROWS: usize, const VECTORS: usize, const EDGE: Edge>(
    job: &Patches<'_>,
) {
    // SAFETY: each address is a panel's start, plus a row's or a run's offset, plus fewer steps than a run has.
    unsafe {
        V::enter(
            #[inline(always)]
            move || {
                let scaling =
                    Scaling::<V::Scalar> { has_alpha: false, ..Scaling::of_f64(1.0, job.beta) };
                let (mut first_row, mut panel) = (0, 0);
                while first_row != job.rows.len() {
                    // Read anew for each tile: what the compiler would prepare for all of them costs registers.
                    let job = &*opaque(job);
                    let rows = &*job.rows.as_ptr().add(first_row).cast::<[Row; ROWS]>();
                    macro_rules! start {
                        ($operand:literal) => {{
                            let offset = job.panel_strides[$operand].wrapping_mul(panel as isize);
                            job.starts[$operand]
                                .cast_const()
                                .cast::<V::Scalar>()
                                .wrapping_offset(offset)
                        }};
                    }
                    let (mut a, b) = ([start!(0); ROWS], start!(1));
                    for row in 0..ROWS {
                        a[row] = opaque(a[row].wrapping_offset(rows[row].a));
                    }
                    let mut tile = Tile::<V, ROWS, VECTORS, EDGE>::new(job.cols, ADJACENT, 0);
                    for row in rows {
                        tile.prefetch(start!(2).wrapping_offset(row.c));
                    }
                    for run in job.runs {
                        let (mut at, mut b_row, mut left) =
                            (run.a, b.wrapping_offset(run.b), job.steps);
                        loop {
                            tile.step::<Widened<V, V::Scalar>>((a, [at; ROWS]), b_row, 0);
                            if const { VECTORS > 1 && size_of::<V>() == CACHE_LINE } {
                                tile.prefetch(b_row.wrapping_byte_offset(PANEL_LEAD));
                            }
                            at = opaque_offset(at.wrapping_add(job.step.a));
                            b_row = opaque(b_row.wrapping_offset(job.step.b));
                            left = count_down(left, 1);
                            if left == 0 {
                                break;
                            }
                        }
                    }
                    let (mut c, rows) = ([start!(2); ROWS], &*opaque(rows));
                    for row in 0..ROWS {
                        c[row] = c[row].wrapping_offset(rows[row].c);
                    }
                    tile.write_rows(c, &scaling);
                    panel += 1;
                    if panel == job.panels {
                        (first_row, panel) = (first_row + ROWS, 0);
                    }
                }
            },
        );
    }
}
