//! Which kernels are compiled for each instruction set and operand type. Every entry costs compile time.

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Element, bf16, f16};

use super::axpys::axpys;
use super::dots::{dots, interleaved};
use super::factors::{Factors, LoosePairs, PackedPairs, Widened, pack_pairs};
use super::finish::{Finish, finish};
use super::grid::{COLUMNS, Grid, PACKING, PANEL, STRIDED, UNROLLED, Walk, lookahead_every, tiles};
use super::small::cached_tiles;
use super::tile::{MASKED, OVERLAPPED, WHOLE, is_wide};
use super::{Lookahead, Operands};
use crate::block::{CopyCode, untyped_copy};
use crate::simd::bf16_pairs::Bf16Pairs;
use crate::simd::{Vector, is_half};

/// The rows of a whole tile. With two vectors a row it fills 16 registers, and with four it fits 32.
pub(super) const MR: usize = 6;

/// The rows of the highest tile of up to three vectors, where there are 32 registers.
pub(super) const MOST_ROWS: usize = 8;

pub(super) type TileCode = unsafe fn(&Grid, &mut Lookahead);
pub(super) type ThinCode = unsafe fn(&Operands);

/// A kernel, and the columns of its tile.
#[derive(Clone, Copy)]
pub(super) struct Tiled<Code> {
    pub code: Code,
    pub cols: usize,
}

/// A kernel of [`interleaved`] inner products.
#[derive(Clone, Copy)]
pub(super) struct Interleaved {
    pub code: ThinCode,
    pub rows: usize,
}

/// The kernels that read a B of one stored type in place. Without them, it is packed first.
pub(super) struct Readers {
    /// For halves: whole tiles over dense rows of A, by their height less one, the widest first.
    pub tiles: [&'static [Tiled<TileCode>]; MR],
    /// MR × NR tiles that also pack B.
    pub packing: Option<TileCode>,
    /// By their rows, less one.
    pub dots: &'static [Tiled<ThinCode>],
    pub axpys: Option<ThinCode>,
}

/// The code that converts and reads one stored type.
pub(super) struct Format {
    /// To the scalar type, and back.
    pub load: CopyCode,
    pub store: CopyCode,
    pub readers: Readers,
}

pub(super) struct Table {
    pub scalar: Float,
    pub lanes: usize,
    pub nr: usize,
    /// For the scalar type, `f16` and `bf16`.
    formats: [Format; 3],
    /// Tiles of NR columns over dense panels of that width, by their height less one.
    pub panel_tiles: [Option<TileCode>; MOST_ROWS],
    /// Tiles of any width on the scalar type, by their height and their vectors, less one: for dense columns of A,
    /// and for dense rows.
    pub column_tiles: [&'static [TileCode]; MOST_ROWS],
    pub row_tiles: [&'static [TileCode]; MOST_ROWS],
    pub lookahead_every: usize,
    /// Where B's prefetches would cost a tile more than its own loop does.
    pub cached_tiles: Option<ThinCode>,
    /// The fewest rows first.
    pub interleaved: &'static [Interleaved],
    /// What packs the factors, if lanes hold pairs of bf16.
    pub pack_pairs: Option<CopyCode>,
    pub finish: unsafe fn(&Finish),
}

/// The whole tiles of one height: `[vectors, ...]`.
macro_rules! whole {
    ($rows:literal, $walk:ident, [$($vectors:literal),*]) => {
        const { &[$(Tiled {
            code: tiles::<F, $rows, $vectors, WHOLE, $walk> as TileCode,
            cols: $vectors * F::Vector::LANES,
        }),*] }
    };
}

/// Inner products of each shape `(rows, columns)`.
macro_rules! dot_tiles {
    ($(($rows:literal, $cols:literal)),*) => {
        const { &[$(Tiled { code: dots::<F, $rows, $cols> as ThinCode, cols: $cols }),*] }
    };
}

impl Readers {
    const NONE: Self = Self { tiles: [&[]; MR], packing: None, dots: &[], axpys: None };

    const fn new<F: Factors>() -> Self {
        let (is_wide, is_half) = (is_wide::<F::Vector>(), is_half::<F::Stored>());
        // The model of bf16 pairs stands on portable vectors, and needs every kernel.
        if !F::Vector::IS_NATIVE && F::PER_LANE == 1 {
            let dots: &[_] = if is_half { &[] } else { dot_tiles![(1, 4), (2, 4), (3, 3)] };
            return Self { dots, ..Self::NONE };
        }
        let whole: [&[_]; MR] = match (is_half, is_wide) {
            (false, _) => [&[]; MR],
            (true, false) => [
                whole!(1, STRIDED, [8, 2]),
                whole!(2, STRIDED, [6, 2]),
                whole!(3, STRIDED, [4, 2]),
                whole!(4, UNROLLED, [2]),
                whole!(5, UNROLLED, [2]),
                whole!(6, UNROLLED, [2]),
            ],
            (true, true) => [
                whole!(1, STRIDED, [8, 4, 1]),
                whole!(2, STRIDED, [8, 4, 1]),
                whole!(3, STRIDED, [4, 1]),
                whole!(4, STRIDED, [4, 1]),
                whole!(5, STRIDED, [4, 1]),
                whole!(6, STRIDED, [4, 1]),
            ],
        };
        // Widening takes registers and time of its own, so high tiles gain less.
        let dots: &[_] = match (is_wide, is_half && F::PER_LANE == 1) {
            (false, _) => dot_tiles![(1, 6), (2, 6), (3, 4), (4, 3)],
            (true, true) => dot_tiles![(1, 6), (2, 6), (3, 6), (4, 6), (5, 5), (6, 4)],
            (true, false) => {
                dot_tiles![(1, 6), (2, 6), (3, 6), (4, 6), (5, 5), (6, 4), (7, 3), (8, 3)]
            }
        };
        let packing: TileCode = match is_wide {
            false => tiles::<F, MR, 2, WHOLE, PACKING>,
            true => tiles::<F, MR, 4, WHOLE, PACKING>,
        };
        Self { tiles: whole, packing: Some(packing), dots, axpys: None }
    }
}

impl Format {
    const fn new<V: Vector, E: Element>(readers: Readers) -> Self {
        Self {
            load: untyped_copy::<V, E, V::Scalar>,
            store: untyped_copy::<V, V::Scalar, E>,
            readers,
        }
    }

    const fn widened<V: Vector, E: Element>() -> Self {
        let axpys: Option<ThinCode> =
            if V::IS_NATIVE || !is_half::<E>() { Some(axpys::<V, E>) } else { None };
        Self::new::<V, E>(Readers { axpys, ..Readers::new::<Widened<V, E>>() })
    }
}

/// Tiles of one height, with one vector and more.
const fn any_width<F: Factors, const ROWS: usize, const WALK: Walk>() -> &'static [TileCode] {
    macro_rules! widths {
        ($($vectors:literal),*) => {
            const { &[tiles::<F, ROWS, 1, MASKED, WALK> as TileCode, $(tiles::<F, ROWS, $vectors, OVERLAPPED, WALK>),*] }
        };
    }
    match (is_wide::<F::Vector>(), ROWS) {
        (true, 7..) => widths!(2, 3),
        (true, _) => widths!(2, 3, 4),
        (false, 7..) => &[],
        (false, 1) if F::Vector::IS_NATIVE => widths!(2, 3, 4, 5, 6, 7, 8),
        (false, 2 | 3) if F::Vector::IS_NATIVE => widths!(2, 3, 4),
        (false, _) => widths!(2),
    }
}

/// Low tiles are wide, to have enough sums, and so need no unrolling.
const fn all_heights<F: Factors, const HIGH_WALK: Walk>() -> [&'static [TileCode]; MOST_ROWS] {
    [
        any_width::<F, 1, STRIDED>(),
        any_width::<F, 2, STRIDED>(),
        any_width::<F, 3, STRIDED>(),
        any_width::<F, 4, HIGH_WALK>(),
        any_width::<F, 5, HIGH_WALK>(),
        any_width::<F, 6, HIGH_WALK>(),
        any_width::<F, 7, HIGH_WALK>(),
        any_width::<F, 8, HIGH_WALK>(),
    ]
}

const fn panel_tile<F: Factors, const ROWS: usize>() -> Option<TileCode> {
    match (F::Vector::IS_NATIVE, is_wide::<F::Vector>()) {
        (false, _) => None,
        (true, false) => Some(tiles::<F, ROWS, 2, WHOLE, PANEL>),
        (true, true) => Some(tiles::<F, ROWS, 4, WHOLE, PANEL>),
    }
}

const fn interleaved_dots<V: Vector>() -> &'static [Interleaved] {
    macro_rules! shapes {
        ($(($steps:literal, $vectors:literal, $cols:literal)),*) => {
            const { &[$(Interleaved {
                code: interleaved::<V, $steps, $vectors, $cols>,
                rows: $vectors * V::LANES / $steps,
            }),*] }
        };
    }
    match (V::IS_NATIVE, is_wide::<V>(), V::LANES) {
        (true, false, 8) => shapes![(4, 3, 4), (2, 2, 6), (2, 3, 4), (1, 2, 6), (1, 3, 4)],
        (true, false, 4) => shapes![(2, 3, 4), (1, 2, 6), (1, 3, 4)],
        (true, true, 16) => shapes![(4, 3, 6), (2, 2, 6), (2, 3, 6)],
        (true, true, 8) => shapes![(2, 3, 6), (2, 4, 6)],
        _ => &[],
    }
}

impl Table {
    /// The parts that every table has. `F` reads packed panels.
    const fn over<F: Factors>(formats: [Format; 3]) -> Self {
        let lanes = F::Vector::LANES;
        // Only then do the layouts of A repay kernels of their own.
        let has_short_steps = F::Vector::IS_NATIVE && !is_wide::<F::Vector>();
        Self {
            scalar: F::Stored::FLOAT,
            lanes,
            nr: if is_wide::<F::Vector>() { 4 * lanes } else { 2 * lanes },
            formats,
            panel_tiles: [
                None,
                None,
                None,
                None,
                panel_tile::<F, 5>(),
                panel_tile::<F, 6>(),
                None,
                None,
            ],
            column_tiles: match has_short_steps {
                true => all_heights::<F, COLUMNS>(),
                false => all_heights::<F, STRIDED>(),
            },
            row_tiles: match has_short_steps {
                true => all_heights::<F, UNROLLED>(),
                false => all_heights::<F, STRIDED>(),
            },
            lookahead_every: lookahead_every::<F::Vector>(),
            cached_tiles: None,
            interleaved: &[],
            pack_pairs: None,
            finish: finish::<F::Vector>,
        }
    }

    /// For factors of the scalar type, and halves that are widened to it.
    pub const fn widening<V: Vector>() -> Self {
        let formats = match V::Scalar::FLOAT {
            Float::F32 => [
                Format::widened::<V, V::Scalar>(),
                Format::widened::<V, f16>(),
                Format::widened::<V, bf16>(),
            ],
            // Such a product has no halves.
            Float::F64 | Float::F16 | Float::Bf16 => {
                [const { Format::widened::<V, V::Scalar>() }; 3]
            }
        };
        Self {
            cached_tiles: if is_wide::<V>() { Some(cached_tiles::<V>) } else { None },
            interleaved: interleaved_dots::<V>(),
            ..Self::over::<Widened<V, V::Scalar>>(formats)
        }
    }

    /// For two factors of bf16, which are multiplied in pairs.
    #[cfg_attr(not(any(test, target_arch = "x86_64")), allow(dead_code))]
    pub const fn pairing<P: Bf16Pairs>() -> Self {
        let formats = [
            Format::new::<P::Vector, f32>(Readers::NONE),
            Format::new::<P::Vector, f16>(Readers::NONE),
            Format::new::<P::Vector, bf16>(Readers::new::<LoosePairs<P>>()),
        ];
        Self { pack_pairs: Some(pack_pairs::<P>), ..Self::over::<PackedPairs<P>>(formats) }
    }

    #[inline]
    pub fn format(&self, float: Float) -> &Format {
        match (self.scalar, float) {
            (Float::F32, Float::F32) | (Float::F64, Float::F64) => &self.formats[0],
            (Float::F32, Float::F16) => &self.formats[1],
            (Float::F32, Float::Bf16) => &self.formats[2],
            (Float::F32, Float::F64)
            | (Float::F64, Float::F32 | Float::F16 | Float::Bf16)
            | (Float::F16 | Float::Bf16, _) => unreachable!("no product mixes these types"),
        }
    }
}
