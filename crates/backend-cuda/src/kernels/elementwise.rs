//! Launches of the kernels in `elementwise.cu`.

use polyblas_backend::exhaustive::Float;
use polyblas_backend::{Activation, Element, Result};

use super::epilogue::{ActivationArgument, Epilogue};
use super::index::{Points, Source, Strided, Twins, Walk};
use crate::runtime::{Entry, Matrices, Session};

const TILE: usize = 32;

#[repr(C)]
pub(super) struct Map {
    walk: Walk,
    /// y, x and the bias.
    operands: [Strided; 3],
    /// The bits of an `f64`, or of the element that `fill` writes.
    factor: u64,
    activation: ActivationArgument,
}

#[repr(C)]
pub(super) struct Transpose {
    tiles: Walk,
    middle: i64,
    inner: i64,
    y: Strided,
    x: Strided,
}

fn points_of(y: Matrices<'_>, x: Option<Matrices<'_>>, bias: Option<Matrices<'_>>) -> Points<3> {
    let sources = [Some(y), x, bias].map(|operand| operand.map(Source::from).unwrap_or_default());
    Points::new(y.layout().shape(), sources)
}

impl Map {
    fn over(points: &Points<3>, factor: u64) -> Self {
        Self {
            walk: Walk::over(points.shape),
            operands: points.operands,
            factor,
            activation: Activation::Identity.into(),
        }
    }
}

impl Session<'_> {
    fn map(
        &mut self,
        name: &'static str,
        dtype: Float,
        points: &Points<3>,
        map: Map,
    ) -> Result<()> {
        let entry = Entry { name, dtype, width: points.width };
        // SAFETY: every kernel that this file names here takes a `Map`, and visits only the points of its regions.
        unsafe { self.launch(entry, points.blocks(), &map) }
    }

    fn map_in_packs(
        &mut self,
        names: Twins,
        dtype: Float,
        points: Points<3>,
        factor: u64,
    ) -> Result<()> {
        let mut parts = points.split(dtype.dtype().size(), names);
        parts.try_for_each(|(name, part)| self.map(name, dtype, &part, Map::over(&part, factor)))
    }

    pub fn fill<T: Element>(&mut self, value: T, y: Matrices<'_>) -> Result<()> {
        let mut bits = [0; 8];
        // SAFETY: an element has at most 8 bytes, and no padding.
        unsafe { bits.as_mut_ptr().cast::<T>().write_unaligned(value) };
        let points = points_of(y, None, None);
        self.map_in_packs(["fill", "fill_packed"], y.float()?, points, u64::from_ne_bytes(bits))
    }

    pub fn scal(&mut self, alpha: f64, y: Matrices<'_>) -> Result<()> {
        let points = points_of(y, None, None);
        self.map_in_packs(["scal", "scal_packed"], y.float()?, points, alpha.to_bits())
    }

    pub fn axpy(&mut self, alpha: f64, x: Matrices<'_>, y: Matrices<'_>) -> Result<()> {
        let points = points_of(y, Some(x), None);
        self.map_in_packs(["axpy", "axpy_packed"], y.float()?, points, alpha.to_bits())
    }

    /// x may be y itself.
    pub fn activate(&mut self, by: Activation, x: Matrices<'_>, y: Matrices<'_>) -> Result<()> {
        let mut parts =
            points_of(y, Some(x), None).split(y.dtype().size(), ["activate", "activate_packed"]);
        parts.try_for_each(|(name, part)| {
            self.map(name, y.float()?, &part, Map { activation: by.into(), ..Map::over(&part, 0) })
        })
    }

    /// The end of a gemm. `product` holds the scalars of C's type, and may be C itself. The bias has the shape of C.
    pub fn finish(
        &mut self,
        product: Option<Matrices<'_>>,
        Epilogue { beta, bias, activation }: Epilogue<'_>,
        c: Matrices<'_>,
    ) -> Result<()> {
        let points = points_of(c, product, bias);
        let map = Map { activation: activation.into(), ..Map::over(&points, beta.to_bits()) };
        self.map("finish", c.float()?, &points, map)
    }

    /// `y = x`, rounded once. If x holds a half, y has its type or `f32`.
    pub fn copy(&mut self, x: Matrices<'_>, y: Matrices<'_>) -> Result<()> {
        let (dtype, mut points) = (x.float()?, points_of(y, Some(x), None));
        if dtype != y.float()? {
            let (name, module) = match dtype {
                Float::F16 | Float::Bf16 => ("expand", dtype),
                Float::F32 => ("from_f32", y.float()?),
                Float::F64 => ("from_f64", y.float()?),
            };
            return self.map(name, module, &points, Map::over(&points, 0));
        }
        let [to, from, _] = points.operands;
        if to.strides == [0, 0, 1] && from.strides == [0, 0, 1] {
            // SAFETY: both regions are this one run of elements, and an output overlaps no input.
            return unsafe {
                self.copy_bytes(from.address, to.address, points.shape[2] * x.dtype().size())
            };
        }
        // Tiles pay when x is stored along another axis than y, and they are at least half full each way.
        let densest = (0..3)
            .filter(|&axis| from.strides[axis] != 0)
            .min_by_key(|&axis| from.strides[axis].abs());
        match densest {
            Some(axis @ (0 | 1)) if points.shape[axis].min(points.shape[2]) >= TILE / 2 => {
                points.swap_axes(axis, 1);
                self.transpose(dtype, &points)
            }
            _ => self.map_in_packs(["copy", "copy_packed"], dtype, points, 0),
        }
    }

    fn transpose(&mut self, dtype: Float, points: &Points<3>) -> Result<()> {
        let ([outer, middle, inner], [y, x, _]) = (points.shape, points.operands);
        let tiles = [outer, middle.div_ceil(TILE), inner.div_ceil(TILE)];
        let entry = Entry { name: "transpose", dtype, width: points.width };
        let parameters = Transpose {
            tiles: Walk::over(tiles),
            middle: middle as i64,
            inner: inner as i64,
            y,
            x,
        };
        // SAFETY: the kernel takes a `Transpose`, and skips the part of a tile that is outside the regions.
        unsafe { self.launch(entry, tiles.iter().product(), &parameters) }
    }
}
