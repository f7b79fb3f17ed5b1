//! Reads shapes: from tab-separated lists, and from names that spell them out.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use harness::{Case, Conv, ConvPass, Gemm, Pass, Pool, PoolKind, RowFunction, Rows, Type};

pub const GEMM: &str = include_str!("../../shapes/gemm-shapes.tsv");
pub const WEIGHTS: &str = include_str!("../../shapes/weights-shapes.tsv");
pub const POOL: &str = include_str!("../../shapes/pool-shapes.tsv");
pub const CONV: &str = include_str!("../../shapes/conv-shapes.tsv");

/// Keeps every size in bytes far from overflow, and every dimension within CBLAS's ints.
pub const MOST_ELEMENTS: usize = 1 << 30;

pub const POOL_KINDS: [(&str, PoolKind); 3] = [
    ("max", PoolKind::Max),
    ("avg_include_pad", PoolKind::AvgIncludePad),
    ("avg_exclude_pad", PoolKind::AvgExcludePad),
];

#[derive(Clone)]
pub struct Shape<T> {
    pub class: String,
    pub name: String,
    pub case: T,
}

/// Parses `file`, or else `built_in`.
pub fn read<T>(file: Option<&Path>, built_in: &str, parse: fn(&str) -> Result<T>) -> Result<T> {
    let Some(file) = file else {
        return parse(built_in);
    };
    let text = fs::read_to_string(file).map_err(anyhow::Error::from);
    text.and_then(|text| parse(&text)).with_context(|| file.display().to_string())
}

pub fn gemms(text: &str) -> Result<Vec<Shape<Gemm>>> {
    let header = ["class", "name", "m", "n", "k", "a", "b", "beta"];
    table(text, header, |[class, name, m, n, k, a, b, beta]| {
        let transposed = [flag(a, ["N", "T"])?, flag(b, ["N", "T"])?];
        // faer takes no other beta.
        let case = gemm([size(m)?, size(n)?, size(k)?], transposed, flag(beta, ["0", "1"])?)?;
        Ok(Shape { class: class.into(), name: name.into(), case })
    })
}

pub fn pools(text: &str) -> Result<Vec<Shape<Pool>>> {
    let header = ["name", "kind", "n", "c", "h", "w", "kernel", "stride", "pad", "rounding"];
    table(text, header, |[name, kind, n, c, h, w, kernel, stride, pad, rounding]| {
        let case = parse_pool(kind, [n, c, h, w], [kernel, stride, pad], rounding)?;
        let class = if case.kind == PoolKind::Max { "max" } else { "avg" };
        Ok(Shape { class: class.into(), name: name.into(), case })
    })
}

pub fn convs(text: &str) -> Result<Vec<Shape<Conv>>> {
    let header =
        ["name", "n", "c", "h", "w", "filters", "kernel", "stride", "pad", "dilation", "groups"];
    table(text, header, |[name, n, c, h, w, layer @ ..]| {
        Ok(Shape {
            class: "layer".into(),
            name: name.into(),
            case: parse_conv([n, c, h, w], layer)?,
        })
    })
}

/// m, n and k; whether A and B are transposed; beta. For example, `12x340x77-NT-1`.
pub fn gemm_name(g: &Gemm) -> String {
    let [a, b] = [g.a_transposed, g.b_transposed].map(|t| if t { 'T' } else { 'N' });
    format!("{}x{}x{}-{a}{b}-{}", g.m, g.n, g.k, u8::from(g.accumulate))
}

/// The kind; N, C, H and W; the window, stride and padding. For example, `max-1x64x56x56-3-2-1`, or
/// `max-1x64x56x56-to-7x7` if it is adaptive.
pub fn pool_name(pool: &Pool) -> String {
    let Pool {
        kind, input: [n, c, h, w], output: [.., rows, columns], kernel, stride, pad, ..
    } = *pool;
    let kind = POOL_KINDS.iter().find(|(_, known)| *known == kind).map_or("", |(name, _)| name);
    match pool.adaptive {
        true => format!("{kind}-{n}x{c}x{h}x{w}-to-{rows}x{columns}"),
        false => format!("{kind}-{n}x{c}x{h}x{w}-{kernel}-{stride}-{pad}"),
    }
}

/// N, C, H and W; the filters, window, stride, padding, dilation and groups: `conv-1x64x56x56-64-3-1-1-1-1`.
pub fn conv_name(conv: &Conv) -> String {
    let Conv {
        input: [n, c, h, w],
        output: [_, filters, ..],
        kernel,
        stride,
        pad,
        dilation,
        groups,
        ..
    } = conv;
    format!("conv-{n}x{c}x{h}x{w}-{filters}-{kernel}-{stride}-{pad}-{dilation}-{groups}")
}

/// Reads a [`gemm_name`], a [`pool_name`] or a [`conv_name`].
pub fn from_name(name: &str) -> Result<Shape<Case>> {
    let fields: Vec<_> = name.split('-').collect();
    let sizes = |field: usize| fields[field].split('x').collect::<Vec<_>>();
    let input = || sizes(1).try_into().ok().context("an image has 4 sizes");
    let case = match fields[..] {
        ["rows", _] => {
            let [m, n] = sizes(1).try_into().ok().context("rows have 2 sizes")?;
            Case::Rows(rows([size(m)?, size(n)?])?)
        }
        [_, transposed, beta] => {
            let [m, n, k] = sizes(0).try_into().ok().context("a product has 3 sizes")?;
            let (a, b) = transposed.split_at_checked(1).context("no transposes are given")?;
            let transposed = [flag(a, ["N", "T"])?, flag(b, ["N", "T"])?];
            Case::Gemm(gemm([size(m)?, size(n)?, size(k)?], transposed, flag(beta, ["0", "1"])?)?)
        }
        [kind, _, kernel, stride, pad] => {
            Case::Pool(parse_pool(kind, input()?, [kernel, stride, pad], "floor")?)
        }
        [kind, _, "to", _] => {
            let [rows, columns] = sizes(3).try_into().ok().context("a plane has 2 sizes")?;
            Case::Pool(adaptive_pool(
                pool_kind(kind)?,
                image(input()?)?,
                [size(rows)?, size(columns)?],
            )?)
        }
        ["conv", _, filters, kernel, stride, pad, dilation, groups] => {
            Case::Conv(parse_conv(input()?, [filters, kernel, stride, pad, dilation, groups])?)
        }
        _ => bail!(
            "a shape looks like 12x340x77-NT-1, rows-128x768, max-1x64x56x56-3-2-1, max-1x64x56x56-to-7x7 or conv-1x64x56x56-64-3-1-1-1-1"
        ),
    };
    Ok(Shape { class: "given".into(), name: name.into(), case })
}

pub fn gemm(
    [m, n, k]: [usize; 3],
    [a_transposed, b_transposed]: [bool; 2],
    accumulate: bool,
) -> Result<Gemm> {
    [[m, k], [k, n], [m, n]].iter().try_for_each(|operand| limit(operand))?;
    let ty = Type::F32;
    Ok(Gemm { ty, b_type: ty, m, n, k, a_transposed, b_transposed, accumulate, packed: false })
}

pub fn rows([m, n]: [usize; 2]) -> Result<Rows> {
    limit(&[m, n]).map(|()| Rows { function: RowFunction::Softmax, m, n })
}

fn parse_pool(
    kind: &str,
    input: [&str; 4],
    [kernel, stride, pad]: [&str; 3],
    rounding: &str,
) -> Result<Pool> {
    pool(pool_kind(kind)?, image(input)?, [size(kernel)?, size(stride)?, padding(pad)?], rounding)
}

fn pool_kind(field: &str) -> Result<PoolKind> {
    let kind = POOL_KINDS.iter().find(|(name, _)| *name == field).map(|&(_, kind)| kind);
    kind.with_context(|| format!("{field:?} is not max, avg_include_pad or avg_exclude_pad"))
}

fn image([n, c, h, w]: [&str; 4]) -> Result<[usize; 4]> {
    Ok([size(n)?, size(c)?, size(h)?, size(w)?])
}

fn padding(field: &str) -> Result<usize> {
    let pad = field.parse().ok().filter(|&pad| pad <= MOST_ELEMENTS);
    pad.with_context(|| format!("{field:?} is not a padding"))
}

fn parse_conv(
    input: [&str; 4],
    [filters, kernel, stride, pad, dilation, groups]: [&str; 6],
) -> Result<Conv> {
    conv(
        image(input)?,
        [
            size(filters)?,
            size(kernel)?,
            size(stride)?,
            padding(pad)?,
            size(dilation)?,
            size(groups)?,
        ],
    )
}

pub fn conv(
    input @ [n, c, h, w]: [usize; 4],
    [filters, kernel, stride, pad, dilation, groups]: [usize; 6],
) -> Result<Conv> {
    ensure!(
        c % groups == 0 && filters % groups == 0,
        "{groups} groups must divide both {c} channels and {filters} filters"
    );
    let outputs = |side: usize| {
        let span = (side + 2 * pad).checked_sub((kernel - 1) * dilation + 1);
        span.map(|span| span / stride + 1).context("the kernel exceeds the padded input")
    };
    let (pass, output) = (ConvPass::Forward, [n, filters, outputs(h)?, outputs(w)?]);
    let [channels_last, packed, own_layout, fast] = [false; 4];
    let conv = Conv {
        pass,
        channels_last,
        input,
        output,
        kernel,
        stride,
        pad,
        dilation,
        groups,
        packed,
        own_layout,
        fast,
    };
    conv.shapes().iter().try_for_each(|operand| limit(operand))?;
    Ok(conv)
}

pub fn adaptive_pool(
    kind: PoolKind,
    input @ [n, c, ..]: [usize; 4],
    [rows, columns]: [usize; 2],
) -> Result<Pool> {
    let output = [n, c, rows, columns];
    limit(&output)?;
    Ok(Pool { adaptive: true, output, ..pool(kind, input, [1, 1, 0], "floor")? })
}

pub fn pool(
    kind: PoolKind,
    input @ [n, c, h, w]: [usize; 4],
    [kernel, stride, pad]: [usize; 3],
    rounding: &str,
) -> Result<Pool> {
    limit(&input)?;
    ensure!(pad <= kernel / 2, "PyTorch takes no padding over half the kernel");
    let outputs = |side: usize| {
        let span =
            (side + 2 * pad).checked_sub(kernel).context("the kernel exceeds the padded input")?;
        let full = span.div_ceil(stride) + 1;
        let ceil = full - usize::from((full - 1) * stride >= side + pad);
        match rounding {
            "floor" => Ok(span / stride + 1),
            "ceil" => Ok(ceil),
            "full" if full == ceil => Ok(ceil),
            "full" => bail!("no peer rounds \"full\" where that differs from \"ceil\""),
            _ => bail!("{rounding:?} is not floor, ceil or full"),
        }
    };
    Ok(Pool {
        kind,
        pass: Pass::Forward,
        channels_last: false,
        input,
        output: [n, c, outputs(h)?, outputs(w)?],
        kernel,
        stride,
        pad,
        ceil: rounding != "floor",
        adaptive: false,
    })
}

fn table<T, const N: usize>(
    text: &str,
    header: [&str; N],
    row: impl Fn([&str; N]) -> Result<T>,
) -> Result<Vec<T>> {
    let mut lines = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.starts_with('#') && !line.trim().is_empty())
        .map(|(number, line)| (number, line.split_whitespace().collect::<Vec<_>>()));
    let has_header = lines.next().is_some_and(|(_, fields)| fields == header);
    ensure!(has_header, "the first line must name the columns: {}", header.join(" "));
    lines
        .map(|(number, fields)| {
            let fields = fields.try_into().ok().with_context(|| format!("{N} columns are needed"));
            fields.and_then(&row).with_context(|| format!("line {number}"))
        })
        .collect()
}

pub fn size(field: &str) -> Result<usize> {
    let size = field.parse().ok().filter(|size| (1..=MOST_ELEMENTS).contains(size));
    size.with_context(|| format!("{field:?} is not a size from 1 to {MOST_ELEMENTS}"))
}

fn limit(dimensions: &[usize]) -> Result<()> {
    let elements = dimensions.iter().fold(1, |product: usize, &size| product.saturating_mul(size));
    ensure!(
        elements <= MOST_ELEMENTS,
        "an operand of {dimensions:?} has over {MOST_ELEMENTS} elements"
    );
    Ok(())
}

fn flag(field: &str, [no, yes]: [&str; 2]) -> Result<bool> {
    ensure!(field == no || field == yes, "{field:?} is neither {no} nor {yes}");
    Ok(field == yes)
}
