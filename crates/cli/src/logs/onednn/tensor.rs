//! oneDNN's memory descriptors: `src_f32::blocked:abcd:f0`, and from version 3.5 `src:f32::blocked:abcd:STRIDES:f0`.

use polyblas::{DType, TensorLayout};

use crate::logs::record::{Fault, integer};
use crate::output::quoted;

pub struct Tensor<'a> {
    name: &'a str,
    pub type_name: &'a str,
    /// The axes from the outermost to the innermost, with `a` for the first of the shape. Capitals mark blocks.
    tag: &'a str,
    strides: Option<&'a str>,
    /// Of a bias: a bit for each axis along which it varies.
    pub mask: Option<u32>,
}

impl<'a> Tensor<'a> {
    /// The tensor or gradient `name` in a list of descriptors, if it is in use.
    pub fn find(list: &'a str, name: &'a str) -> Option<Self> {
        let descriptor = list.split_whitespace().find_map(|descriptor| {
            let descriptor = descriptor.strip_prefix("diff_").unwrap_or(descriptor);
            descriptor.strip_prefix(name)?.strip_prefix(['_', ':'])
        })?;
        let mut fields = descriptor.split(':');
        let type_name = fields.next().filter(|name| *name != "undef")?;
        Some(Self {
            name,
            type_name,
            tag: fields.nth(2).unwrap_or_default(),
            strides: fields.next().filter(|field| field.starts_with(|c: char| c.is_ascii_digit())),
            mask: descriptor.rsplit_once("_mask").and_then(|(_, mask)| mask.parse().ok()),
        })
    }

    pub fn required(list: &'a str, name: &'a str) -> Result<Self, Fault> {
        Self::find(list, name).ok_or_else(|| {
            Fault::malformed(format!("the tensors {} have no `{name}`", quoted(list)))
        })
    }

    /// The input of an op whose output has its shape. Before version 3 one descriptor stood for both.
    pub fn data(list: &'a str) -> Result<Self, Fault> {
        Self::find(list, "data").map_or_else(|| Self::required(list, "src"), Ok)
    }

    pub fn dtype(&self) -> Option<DType> {
        DType::ELEMENTS.iter().copied().find(|dtype| dtype.name() == self.type_name)
    }

    /// Whether strides can describe it.
    pub fn is_plain(&self) -> bool {
        !self.tag.is_empty() && self.tag.bytes().all(|byte| byte.is_ascii_lowercase())
    }

    /// The number of its axes, if the log gives its layout.
    pub fn rank(&self) -> Option<usize> {
        Some(self.tag.bytes().take_while(u8::is_ascii_alphabetic).count()).filter(|&rank| rank > 0)
    }

    /// Its layout as `[N, C, spatial...]`. A blocked tensor gets the channels last.
    pub fn image(&self, shape: &[usize]) -> Result<TensorLayout, Fault> {
        let channels_last: Vec<usize> = [0].into_iter().chain(2..shape.len()).chain([1]).collect();
        Ok(TensorLayout::new(shape, &self.strides(shape, &channels_last)?)?)
    }

    /// Whether its first axis is the innermost in memory.
    pub fn is_first_axis_innermost(&self) -> bool {
        self.is_plain() && self.tag.ends_with('a')
    }

    /// Its strides. A blocked tensor gets those of the axes in `substitute`, from the outermost.
    pub fn strides(&self, shape: &[usize], substitute: &[usize]) -> Result<Vec<isize>, Fault> {
        let mismatch = |what: &str| {
            Fault::malformed(format!(
                "{} has {} axes, but the layout {}",
                self.name,
                shape.len(),
                quoted(what)
            ))
        };
        if !self.is_plain() {
            return Ok(dense_strides(shape, substitute));
        }
        if let Some(list) = self.strides {
            let strides = list.split('x').map(|stride| integer("a stride", stride));
            let strides = strides.collect::<Result<Vec<_>, _>>()?;
            return (strides.len() == shape.len()).then_some(strides).ok_or_else(|| mismatch(list));
        }
        let order: Vec<usize> = self.tag.bytes().map(|c| usize::from(c - b'a')).collect();
        if order.len() != shape.len() || !(0..shape.len()).all(|axis| order.contains(&axis)) {
            return Err(mismatch(self.tag));
        }
        Ok(dense_strides(shape, &order))
    }
}

/// Strides that overflow saturate, and a layout then refuses them.
pub fn dense_strides(shape: &[usize], outermost_first: &[usize]) -> Vec<isize> {
    let (mut strides, mut stride) = (vec![0; shape.len()], 1isize);
    for &axis in outermost_first.iter().rev() {
        strides[axis] = stride;
        stride = stride.saturating_mul(shape[axis].try_into().unwrap_or(isize::MAX));
    }
    strides
}

/// Rewrites the list of MKL-DNN 0.x, such as `fsrc:nhwc fwei:OIhw8i8o`, as descriptors of f32.
pub fn descriptors_of_formats(list: &str) -> String {
    let mut descriptors = String::new();
    for (name, format) in list.split_whitespace().filter_map(|tensor| tensor.split_once(':')) {
        let names = match name.strip_prefix('f') {
            _ if format == "undef" => continue,
            Some("data") => &["src", "dst"][..],
            name => &[name.unwrap_or_default()],
        };
        let tag = tag(format).unwrap_or_default();
        descriptors.extend(names.iter().map(|name| format!("{name}_f32::blocked:{tag}:f0 ")));
    }
    descriptors
}

/// `acdb` for `nhwc`, and `ABCD` for a blocked format such as `nChw8c`.
fn tag(format: &str) -> Option<String> {
    let axes = format.split(|c: char| !c.is_ascii_alphabetic()).next()?.to_ascii_lowercase();
    let shape_order = "xngocidhw".chars().filter(|&axis| axes.contains(axis));
    let letter = |axis| shape_order.clone().zip('a'..).find(|&(known, _)| known == axis);
    let tag: String = axes.chars().map(|axis| Some(letter(axis)?.1)).collect::<Option<_>>()?;
    Some(if axes == format { tag } else { tag.to_ascii_uppercase() })
}
