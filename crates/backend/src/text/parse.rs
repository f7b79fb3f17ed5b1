//! Reading an op line.

use std::str::FromStr;

use super::fields::{Fields, integer, integers, quoted, scalar};
use super::parse_windows::{convolution, pooling};
use super::{
    ACTIVATIONS, BIAS_AXES, BLOCK_FORMATS, BLOCK_FORMS, BLOCK_PRECISIONS, BOOLEANS, ELEMENT_TYPES,
    NORM_BIASES, POOL_KINDS, PRECISIONS, default_batch_stride, default_batch_strides,
};
use crate::error::invalid;
use crate::{
    Activate, Activation, Axpy, BiasAxis, Call, Convert, CopyOp, DType, Dot, Error, Fill, Gemm,
    MatLayout, NormOp, Op, Result, Scal, Softmax, StatsOp, TensorCopy, TensorGemm, TensorLayout,
    VecLayout,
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
        ("conv" | "conv_transpose" | "conv_backward_data" | "conv_backward_weights", _) => {
            convolution(name, &mut fields)?
        }
        ("softmax" | "layer_norm" | "rms_norm", _) => along_rows(name, dtype, &mut fields)?,
        ("dot", _) => {
            let len = fields.required("n", integer)?;
            Dot::new(vector("x", len, &mut fields)?, vector("y", len, &mut fields)?)?.into()
        }
        _ => elementwise(name, &mut fields)?,
    };
    let mut number = |key| fields.optional(key, |text| scalar(text, dtype));
    let (alpha, beta) = match name {
        "gemm" | "tensor_gemm" => (number("alpha")?, number("beta")?),
        "conv" | "conv_transpose" => (None, number("beta")?),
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
    let (b_form, b_type) = (fields.optional("b", Ok)?, fields.optional("b_type", Ok)?);
    let (b_is_packed, format) =
        (b_form == Some("packed"), b_type.and_then(|word| BLOCK_FORMATS.value(word)));
    let b = if b_is_packed || format.is_some() {
        MatLayout::row_major(k, n)?
    } else {
        matrix("b", b_form, [batch, k, n], fields)?
    };
    let c = matrix("c", fields.optional("c", Ok)?, [batch, m, n], fields)?;
    let mut op = Gemm::new(a, b, c)?;
    let half_type = |word| match ELEMENT_TYPES.parse(word)? {
        stored if stored == dtype => Ok(None),
        stored if stored.size() == 2 => Ok(Some(stored)),
        stored => Err(invalid!("a factor has the product's type, or f16 or bf16, not {stored}")),
    };
    op.a_type = fields.optional("a_type", half_type)?.flatten();
    if let Some(format) = format {
        let form = BLOCK_FORMS.parse(b_form.unwrap_or("t"));
        op =
            op.with_blocks(format, form.map_err(|error| error.context("b of quantised weights"))?)?;
    } else if let Some(word) = b_type {
        op.b_type = match ELEMENT_TYPES.value(word) {
            Some(_) => half_type(word),
            None => Err(invalid!(
                "{} is not one of {}, {}",
                quoted(word),
                ELEMENT_TYPES.list(),
                BLOCK_FORMATS.list()
            )),
        }
        .map_err(|error| error.context("b_type"))?;
    }
    if b_is_packed && format.is_none() {
        op = op.with_packed_b()?;
    }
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
    op = op.with_activation(fields.optional("activation", activation)?.unwrap_or_default())?;
    let (words, allows) = match op.b_format {
        Some(_) => (BLOCK_PRECISIONS, &mut op.int8),
        None => (PRECISIONS, &mut op.tf32),
    };
    *allows = fields.optional("precision", |word| words.parse(word))?.unwrap_or(false);
    Ok(op)
}

pub(super) fn activation(word: &str) -> Result<Activation> {
    if let Some((lo, hi)) = word.strip_prefix("clamp:").and_then(|bounds| bounds.split_once(':')) {
        return Ok(Activation::Clamp { lo: scalar(lo, DType::F64)?, hi: scalar(hi, DType::F64)? });
    }
    let unknown = || invalid!("{} is not one of {}, clamp:LO:HI", quoted(word), ACTIVATIONS.list());
    ACTIVATIONS.value(word).ok_or_else(unknown)
}

fn elementwise(name: &str, fields: &mut Fields<'_>) -> Result<Op> {
    let n = fields.required("n", integer)?;
    let (m, batch) = (fields.optional("m", integer)?, fields.optional("batch", integer)?);
    let is_in_place = name == "activate"
        && fields.optional("in_place", |word| BOOLEANS.parse(word))? == Some(true);
    let mut operand = |name| match (m, batch) {
        (None, None) => vector(name, n, fields).map(MatLayout::from),
        _ => matrix(
            name,
            fields.optional(name, Ok)?,
            [batch.unwrap_or(1), m.unwrap_or(1), n],
            fields,
        ),
    };
    if is_in_place {
        let y = operand("y")?;
        return Ok(Activate::in_place(fields.required("activation", activation)?, y)?.into());
    }
    let x = operand("x")?;
    Ok(match name {
        "copy" => CopyOp::new(x, operand("y")?)?.into(),
        "convert" => {
            let y = operand("y")?;
            Convert::new(fields.required("x_type", |word| ELEMENT_TYPES.parse(word))?, x, y)?.into()
        }
        "activate" => {
            let y = operand("y")?;
            Activate::new(fields.required("activation", activation)?, x, y)?.into()
        }
        "axpy" => Axpy::new(x, operand("y")?)?.into(),
        "scal" => Scal::new(x).into(),
        "fill" => Fill::new(x).into(),
        _ => StatsOp::new(x).into(),
    })
}

fn along_rows(name: &str, dtype: DType, fields: &mut Fields<'_>) -> Result<Op> {
    let n = fields.required("n", integer)?;
    let [m, batch] = ["m", "batch"].map(|key| fields.optional(key, integer));
    let shape = [batch?.unwrap_or(1), m?.unwrap_or(1), n];
    let is_in_place = fields.optional("in_place", |word| BOOLEANS.parse(word))? == Some(true);
    let mut operand = |name| matrix(name, fields.optional(name, Ok)?, shape, fields);
    let (x, y) = ((!is_in_place).then(|| operand("x")).transpose()?, operand("y")?);
    if name == "softmax" {
        let op = Softmax::new(
            fields.optional("scale", |text| scalar(text, dtype))?.unwrap_or(1.0),
            x,
            y,
        )?;
        return Ok(match fields.optional("mask", Ok)? {
            None | Some("none") => op,
            Some("causal") => op.causal(),
            Some(form) if !matches!(form, "n" | "t") && !form.contains(',') => {
                return Err(invalid!(
                    "mask: {} is not none, causal, n, t, or two strides such as 0,1",
                    quoted(form)
                ));
            }
            form => op.with_mask(matrix("mask", form, shape, fields)?)?,
        }
        .into());
    }
    let mut op = NormOp::new(name == NormOp::RMS_NAME, x, y, vector("gain", n, fields)?)?;
    if let Some(eps) = fields.optional("eps", |text| scalar(text, DType::F64))? {
        op = op.with_eps(eps)?;
    }
    if fields.optional("bias", |word| NORM_BIASES.parse(word))?.is_some() {
        op = op.with_bias(vector("bias", n, fields)?)?;
    }
    Ok(op.into())
}

pub(super) fn vector(name: &str, len: usize, fields: &mut Fields<'_>) -> Result<VecLayout> {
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
