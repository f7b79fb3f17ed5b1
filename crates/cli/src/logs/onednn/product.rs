//! oneDNN's matmul, inner product and gemm API, as gemms.

use polyblas::MatLayout;
use polyblas::backend::BiasAxis;

use super::sizes::Sizes;
use super::tensor::Tensor;
use super::{Primitive, attributes};
use crate::logs::record::{Fault, Product, ProductTypes, Record, integer};
use crate::output::quoted;

const BLOCKED: &str = "A matrix in a blocked layout is replayed as a row-major one";
const SPLIT_BATCH: &str =
    "A batch of several axes that one stride cannot describe is replayed as several calls";
const UNUSUAL_BIAS: &str = "A bias that is not one value for each row or column is left out";
const BIAS_GRADIENT: &str = "The gradient of an inner product's bias is left out";

/// oneDNN's own limit.
const MAX_RANK: usize = 12;

pub(super) fn matmul(primitive: &Primitive<'_>) -> Result<Record, Fault> {
    let (tensors, mut record) = tensors(primitive)?;
    let Some(types) = types(tensors.each_ref()) else {
        return Ok(unsupported(primitive, &tensors));
    };
    let shapes = shapes(primitive.problem)?;
    let rank = shapes[0].len();
    let row_major: Vec<usize> = (0..rank).collect();
    let mut strides = [const { Vec::new() }; 3];
    for (at, key) in ["lda:", "ldb:", "ldc:"].into_iter().enumerate() {
        strides[at] = tensors[at].strides(&shapes[at], &row_major)?;
        let mut words = primitive.attributes.split_whitespace();
        if let Some(ld) = words.find_map(|word| word.strip_prefix(key)) {
            let outer = rank - 2 + usize::from(tensors[at].is_first_axis_innermost());
            strides[at][outer] = integer(key, ld)?;
        }
    }

    let batch = Batch::of(&shapes, &strides);
    if batch.calls > 1 {
        record.note(SPLIT_BATCH);
    }
    let layout = |at: usize| {
        let (shape, strides) = (&shapes[at][rank - 2..], &strides[at][rank - 2..]);
        MatLayout::new([shape[0], shape[1]], [strides[0], strides[1]])?
            .batched(batch.len, batch.strides[at])
    };
    let mut product = Product::new(types, [layout(0)?, layout(1)?, layout(2)?]);
    if let Some(bias) = Tensor::find(primitive.tensors, "bia") {
        product.bias = match bias.mask {
            Some(mask) if mask == 1 << (rank - 2) => Some(BiasAxis::PerRow),
            Some(mask) if mask != 1 << (rank - 1) && (mask, shapes[2][rank - 1]) != (0, 1) => {
                record.note(UNUSUAL_BIAS);
                None
            }
            _ => Some(BiasAxis::PerColumn),
        };
    }
    product.fused = attributes::read(primitive.attributes, &mut record)?;
    record.add(product.call()?, batch.calls);
    Ok(record)
}

pub(super) fn inner_product(primitive: &Primitive<'_>) -> Result<Record, Fault> {
    let (tensors, mut record) = tensors(primitive)?;
    let mut sizes = Sizes::new(primitive.problem);
    let (samples, outputs) = (sizes.required("mb")?, sizes.required("oc")?);
    let mut inputs = sizes.required("ic")?;
    for key in ["id", "ih", "iw"] {
        inputs = inputs.saturating_mul(sizes.optional(key)?.unwrap_or(1));
    }
    sizes.finish()?;
    let matrix = |tensor: &Tensor<'_>, rows, cols| match tensor.is_first_axis_innermost() {
        true => MatLayout::col_major(rows, cols),
        false => MatLayout::row_major(rows, cols),
    };
    let [src, weights, dst] = &tensors;
    let x = matrix(src, samples, inputs)?;
    let w = matrix(weights, outputs, inputs)?;
    let y = matrix(dst, samples, outputs)?;
    let is_forward = primitive.pass.starts_with("forward");
    let (operands, layouts) = match primitive.pass {
        _ if is_forward => ([src, weights, dst], [x, w.t(), y]),
        "backward_data" => ([dst, weights, src], [y, w, x]),
        "backward_weights" => ([dst, src, weights], [y.t(), x, w]),
        _ => return Err(primitive.unknown_pass()),
    };
    let Some(types) = types(operands) else {
        return Ok(unsupported(primitive, &tensors));
    };
    let mut product = Product::new(types, layouts);
    match Tensor::find(primitive.tensors, "bia") {
        Some(_) if is_forward => product.bias = Some(BiasAxis::PerColumn),
        Some(_) => record.note(BIAS_GRADIENT),
        None => {}
    }
    product.fused = attributes::read(primitive.attributes, &mut record)?;
    record.add(product.call()?, 1);
    Ok(record)
}

/// The source, weights and destination, and a record that notes any blocked one.
fn tensors<'a>(primitive: &Primitive<'a>) -> Result<([Tensor<'a>; 3], Record), Fault> {
    let tensor = |name| Tensor::required(primitive.tensors, name);
    let tensors = [tensor("src")?, tensor("wei")?, tensor("dst")?];
    let mut record = Record::default();
    if !tensors.iter().all(Tensor::is_plain) {
        record.note(BLOCKED);
    }
    Ok((tensors, record))
}

fn types([a, b, c]: [&Tensor<'_>; 3]) -> Option<ProductTypes> {
    Some(ProductTypes([a.dtype()?, b.dtype()?, c.dtype()?])).filter(|types| types.is_supported())
}

fn unsupported(primitive: &Primitive<'_>, tensors: &[Tensor<'_>; 3]) -> Record {
    let [src, weights, dst] = tensors.each_ref().map(|tensor| tensor.type_name);
    Record::skipped(format!("{} of {src} and {weights} into {dst}", primitive.name))
}

/// The shapes of A, B and C, from `6x3x4:1x4x5`, or from `b6m3n5k4` as up to version 2.0.
fn shapes(problem: &str) -> Result<[Vec<usize>; 3], Fault> {
    let mut operands = problem.split(':');
    let (Some(a), Some(b)) = (operands.next(), operands.next()) else {
        let mut sizes = Sizes::new(problem);
        let (m, n, k) = (sizes.required("m")?, sizes.required("n")?, sizes.required("k")?);
        let batch = sizes.optional("b")?;
        sizes.finish()?;
        return Ok([[m, k], [k, n], [m, n]].map(|shape| batch.into_iter().chain(shape).collect()));
    };
    let shape = |text: &str| {
        let sizes = text.split('x').map(|size| integer("a size", size));
        sizes.collect::<Result<Vec<usize>, _>>()
    };
    let (a, b) = (shape(a)?, shape(b)?);
    let rank = a.len();
    let broadcast = |axis: usize| match (a[axis], b[axis]) {
        (1, len) | (len, 1) => Some(len),
        (left, right) => (left == right).then_some(left),
    };
    let c = ((2..=MAX_RANK).contains(&rank) && b.len() == rank && a[rank - 1] == b[rank - 2])
        .then(|| {
            let matrix = [a[rank - 2], b[rank - 1]].map(Some);
            (0..rank - 2).map(broadcast).chain(matrix).collect()
        })
        .flatten();
    // Version 2 prints the shape of C too.
    let stated = operands.next().map(shape).transpose()?;
    match c.filter(|c| stated.is_none_or(|stated| stated == *c)) {
        Some(c) => Ok([a, b, c]),
        None => {
            Err(Fault::malformed(format!("the shapes {} cannot be multiplied", quoted(problem))))
        }
    }
}

/// A matmul's batch axes as one strided batch, and the number of calls that it takes to cover the other axes.
struct Batch {
    len: usize,
    strides: [isize; 3],
    calls: u64,
}

impl Batch {
    fn of(shapes: &[Vec<usize>; 3], strides: &[Vec<isize>; 3]) -> Self {
        let mut batch = Self { len: 1, strides: [0; 3], calls: 1 };
        for axis in (0..shapes[2].len() - 2).rev() {
            let len = shapes[2][axis];
            let steps = [0, 1, 2].map(|at| match shapes[at][axis] {
                1 => 0,
                _ => strides[at][axis],
            });
            let continued = batch.strides.map(|step| step as i128 * batch.len as i128);
            if batch.len == 1 {
                (batch.len, batch.strides) = (len, steps);
            } else if len == 0 || continued == steps.map(|step| step as i128) {
                batch.len = batch.len.saturating_mul(len);
            } else {
                batch.calls = batch.calls.saturating_mul(len as u64);
            }
        }
        batch
    }
}
