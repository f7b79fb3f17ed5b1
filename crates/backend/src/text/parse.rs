//! Reading an op line.

use std::str::FromStr;

use super::fields::{Fields, integer, integers, quoted, scalar};
use super::{
    ACTIVATIONS, BIAS_AXES, CHANNEL_ORDERS, ELEMENT_TYPES, INDEX_TYPES, POOL_KINDS, PRECISIONS,
    ROUNDINGS, default_batch_stride, default_batch_strides,
};
use crate::error::invalid;
use crate::{
    Axpy, BiasAxis, Call, ChannelOrder, Convert, CopyOp, DType, Dot, Error, Fill, Gemm, MatLayout,
    Op, Pool, PoolBackward, PoolForward, PoolKind, Result, Scal, StatsOp, TensorCopy, TensorGemm,
    TensorLayout, VecLayout,
};

impl FromStr for Call {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap_or_default();
        if !Op::NAMES.contains(&name) {
            return Err(invalid!(
                "{} is not an op: a line starts with one of {}",
                quoted(name),
                Op::NAMES.join(", ")
            ));
        }
        // Descriptors name their op in their own errors.
        let named = |error: Error| {
            if error.to_string().starts_with(name) { error } else { error.context(name) }
        };
        call(name, words).map_err(named)
    }
}

fn call<'a>(name: &str, mut words: impl Iterator<Item = &'a str>) -> Result<Call> {
    let mut word = || words.next().unwrap_or_default();
    let dtype = ELEMENT_TYPES.parse(word()).map_err(|error| error.context("element type"))?;
    let kind = name
        .starts_with("pool")
        .then(|| POOL_KINDS.parse(word()).map_err(|error| error.context("kind")))
        .transpose()?;
    let mut fields = Fields::new(words)?;
    let op = match (name, kind) {
        (_, Some(kind)) => pooling(name, kind, &mut fields)?,
        ("gemm", _) => gemm(dtype, &mut fields)?.into(),
        ("tensor_gemm", _) => tensor_gemm(&mut fields)?.into(),
        ("tensor_copy", _) => tensor_copy(dtype, &mut fields)?.into(),
        ("dot", _) => {
            let len = fields.required("n", integer)?;
            Dot::new(vector("x", len, &mut fields)?, vector("y", len, &mut fields)?)?.into()
        }
        _ => elementwise(name, &mut fields)?,
    };
    let mut number = |key| fields.optional(key, |text| scalar(text, dtype));
    let (alpha, beta) = match name {
        "gemm" | "tensor_gemm" => (number("alpha")?, number("beta")?),
        "scal" | "axpy" => (number("alpha")?, None),
        "fill" => (number("value")?.or(Some(0.0)), None),
        _ => (None, None),
    };
    fields.finish()?;
    Ok(Call::new(op, dtype)?.with_alpha(alpha.unwrap_or(1.0)).with_beta(beta.unwrap_or(0.0)))
}

fn sizes(fields: &mut Fields<'_>) -> Result<[usize; 3]> {
    let mut size = |key| fields.required(key, integer);
    Ok([size("m")?, size("n")?, size("k")?])
}

fn gemm(dtype: DType, fields: &mut Fields<'_>) -> Result<Gemm> {
    let [m, n, k] = sizes(fields)?;
    let batch = fields.optional("batch", integer)?.unwrap_or(1);
    let a = matrix("a", fields.optional("a", Ok)?, [batch, m, k], fields)?;
    let b_form = fields.optional("b", Ok)?;
    let b_is_packed = b_form == Some("packed");
    let b = if b_is_packed {
        MatLayout::row_major(k, n)?
    } else {
        matrix("b", b_form, [batch, k, n], fields)?
    };
    let c = matrix("c", fields.optional("c", Ok)?, [batch, m, n], fields)?;
    let mut op = Gemm::new(a, b, c)?;
    if b_is_packed {
        op = op.with_packed_b()?;
    }
    let mut half_type = |key| {
        let stored = fields.optional(key, |word| match ELEMENT_TYPES.parse(word)? {
            stored if stored == dtype || stored.size() == 2 => Ok(stored),
            stored => {
                Err(invalid!("a factor has the product's type, or f16 or bf16, not {stored}"))
            }
        });
        stored.map(|stored| stored.filter(|&stored| stored != dtype))
    };
    (op.a_type, op.b_type) = (half_type("a_type")?, half_type("b_type")?);
    gemm_options(op, fields)
}

fn tensor_gemm(fields: &mut Fields<'_>) -> Result<TensorGemm> {
    let [m, n, k] = sizes(fields)?;
    let batch = fields.optional("batch", |text| integers(text, 'x'))?.unwrap_or_default();
    let mut tensor = |name, shape: [usize; 2]| {
        let matrix = one_matrix(name, fields.optional(name, Ok)?, shape, fields)?;
        let given = fields.optional(&format!("{name}_batch"), |text| integers(text, ','))?;
        let mut strides = given.unwrap_or_else(|| default_batch_strides(&batch, &matrix));
        strides.extend([matrix.row_stride(), matrix.col_stride()]);
        TensorLayout::new(&[&batch, &shape[..]].concat(), &strides)
            .map_err(|error| error.context(name))
    };
    let mut op = TensorGemm::new(tensor("a", [m, k])?, tensor("b", [k, n])?, tensor("c", [m, n])?)?;
    op.matrix = gemm_options(op.matrix, fields)?;
    Ok(op)
}

fn tensor_copy(dtype: DType, fields: &mut Fields<'_>) -> Result<TensorCopy> {
    let shape = fields.optional("shape", |text| integers(text, 'x'))?.unwrap_or_default();
    let mut tensor = |key| {
        let given =
            fields.optional(key, |text| TensorLayout::new(&shape, &integers(text, ',')?))?;
        given.map_or_else(|| TensorLayout::row_major(&shape), Ok)
    };
    let (x, y) = (tensor("x")?, tensor("y")?);
    let x_type = fields.optional("x_type", |word| ELEMENT_TYPES.parse(word))?;
    TensorCopy::new(x_type.unwrap_or(dtype), x, y)
}

fn gemm_options(mut op: Gemm, fields: &mut Fields<'_>) -> Result<Gemm> {
    let (m, n) = (op.m(), op.n());
    if let Some(axis) = fields.optional("bias", |word| BIAS_AXES.parse(word))? {
        op = op.with_bias(
            axis,
            vector("bias", if axis == BiasAxis::PerRow { m } else { n }, fields)?,
        )?;
    }
    op.relu = fields.optional("activation", |word| ACTIVATIONS.parse(word))?.unwrap_or(false);
    op.tf32 = fields.optional("precision", |word| PRECISIONS.parse(word))?.unwrap_or(false);
    Ok(op)
}

fn elementwise(name: &str, fields: &mut Fields<'_>) -> Result<Op> {
    let n = fields.required("n", integer)?;
    let (m, batch) = (fields.optional("m", integer)?, fields.optional("batch", integer)?);
    let mut operand = |name| match (m, batch) {
        (None, None) => vector(name, n, fields).map(MatLayout::from),
        _ => matrix(
            name,
            fields.optional(name, Ok)?,
            [batch.unwrap_or(1), m.unwrap_or(1), n],
            fields,
        ),
    };
    let x = operand("x")?;
    Ok(match name {
        "copy" => CopyOp::new(x, operand("y")?)?.into(),
        "convert" => {
            let y = operand("y")?;
            Convert::new(fields.required("x_type", |word| ELEMENT_TYPES.parse(word))?, x, y)?.into()
        }
        "axpy" => Axpy::new(x, operand("y")?)?.into(),
        "scal" => Scal::new(x).into(),
        "fill" => Fill::new(x).into(),
        _ => StatsOp::new(x).into(),
    })
}

fn vector(name: &str, len: usize, fields: &mut Fields<'_>) -> Result<VecLayout> {
    let stride = fields.optional(&format!("inc{name}"), integer)?.unwrap_or(1);
    VecLayout::new(len, stride).map_err(|error| error.context(name))
}

fn matrix(
    name: &str,
    form: Option<&str>,
    [batch, rows, cols]: [usize; 3],
    fields: &mut Fields<'_>,
) -> Result<MatLayout> {
    let one = one_matrix(name, form, [rows, cols], fields)?;
    let batch_stride = fields.optional(&format!("{name}_batch"), integer)?;
    one.batched(batch, batch_stride.unwrap_or(default_batch_stride(&one)))
        .map_err(|error| error.context(name))
}

fn one_matrix(
    name: &str,
    form: Option<&str>,
    [rows, cols]: [usize; 2],
    fields: &mut Fields<'_>,
) -> Result<MatLayout> {
    let mut leading_dimension = |line: usize| {
        let given = fields.optional(&format!("ld{name}"), |text| match integer::<isize>(text)? {
            ld if usize::try_from(ld).is_ok_and(|ld| ld >= line) => Ok(ld),
            ld => Err(invalid!("{ld} is less than the {line} elements of a line; for any strides write {name}=ROW,COL")),
        });
        given.map(|given| given.unwrap_or(line as isize))
    };
    let strides = match form.unwrap_or("n") {
        "n" => [leading_dimension(cols)?, 1],
        "t" => [1, leading_dimension(rows)?],
        form => {
            let strides = integers(form, ',').ok().and_then(|strides| strides.try_into().ok());
            strides.ok_or_else(|| {
                invalid!("{name}: {} is not n, t, or two strides such as 8,1", quoted(form))
            })?
        }
    };
    MatLayout::new([rows, cols], strides).map_err(|error| error.context(name))
}

fn window(kind: PoolKind, fields: &mut Fields<'_>) -> Result<Pool> {
    let mut pool = fields.required("kernel", |text| match text {
        "global" => Ok(Pool::global(kind)),
        sizes => Ok(Pool::new(kind, integers(sizes, 'x')?)),
    })?;
    pool = fields.optional("stride", |text| Ok(pool.stride(integers(text, 'x')?)))?.unwrap_or(pool);
    pool = fields
        .optional("dilation", |text| Ok(pool.dilation(integers(text, 'x')?)))?
        .unwrap_or(pool);
    pool = fields.optional("pad", |text| padded(pool, text))?.unwrap_or(pool);
    let rounded = fields.optional("rounding", |word| match word {
        "caffe" => Ok(pool.caffe_rounding()),
        word => ROUNDINGS
            .value(word)
            .map(|rounding| pool.rounding(rounding))
            .ok_or_else(|| invalid!("{} is not one of {}, caffe", quoted(word), ROUNDINGS.list())),
    });
    Ok(rounded?.unwrap_or(pool))
}

fn padded(pool: Pool, text: &str) -> Result<Pool> {
    match text {
        "same_upper" => Ok(pool.same_upper()),
        "same_lower" => Ok(pool.same_lower()),
        _ => {
            let ends = text.split('x').map(|axis| axis.split_once(':').unwrap_or((axis, axis)));
            let (lo, hi): (Vec<usize>, Vec<usize>) = ends
                .map(|(lo, hi)| Ok((integer::<usize>(lo)?, integer::<usize>(hi)?)))
                .collect::<Result<_>>()?;
            Ok(pool.pad_ends(lo, hi))
        }
    }
}

fn pooling(name: &str, kind: PoolKind, fields: &mut Fields<'_>) -> Result<Op> {
    let input = fields.required("shape", |text| integers(text, 'x'))?;
    let pool = window(kind, fields)?;
    let output = pool.output_shape(&input)?;
    let order = fields
        .optional("layout", |word| CHANNEL_ORDERS.parse(word))?
        .unwrap_or(ChannelOrder::First);
    let index_type = fields.optional("indices", |word| INDEX_TYPES.parse(word))?;
    let mut tensor = |key: &str, shape: &[usize]| {
        let given = fields.optional(key, |text| match CHANNEL_ORDERS.value(text) {
            Some(order) => TensorLayout::dense(shape, order),
            None => TensorLayout::new(shape, &integers(text, ',')?),
        });
        given?.map_or_else(|| TensorLayout::dense(shape, order), Ok)
    };
    if name == "pool" {
        let op = PoolForward::new(&pool, tensor("x", &input)?, tensor("y", &output)?)?;
        return Ok(match index_type {
            Some(dtype) => op.with_indices(dtype, tensor("idx", &output)?)?.into(),
            None => op.into(),
        });
    }
    let (dy, dx) = (tensor("dy", &output)?, tensor("dx", &input)?);
    let op = match index_type {
        Some(dtype) => PoolBackward::from_indices(&pool, dtype, tensor("idx", &output)?, dy, dx),
        None => PoolBackward::new(
            &pool,
            (kind == PoolKind::Max).then(|| tensor("x", &input)).transpose()?,
            dy,
            dx,
        ),
    };
    op.map(Into::into)
}
