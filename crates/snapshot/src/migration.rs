//! Steps from one schema to the next.

use std::collections::BTreeMap;
use std::fmt;

use crate::rearrange::{Permutation, Window};
use crate::source::{self, Catalog, Entry, Source};
use crate::{Element, Error, ErrorKind, Result, Sink, Tensor, TensorInfo};

type Edit<'a> = Box<dyn Fn(&mut Step<'_>) -> Result<()> + Send + Sync + 'a>;

/// The program's schema, and how to reach it from older ones.
///
/// ```
/// use polyblas_snapshot::Migrations;
///
/// let migrations = Migrations::new(3)
///     .step(1, |step| step.transpose("dense.weight"))
///     .step(2, |step| {
///         step.rename("dense.weight", "head.weight")?;
///         step.split("qkv", 0, &[("q", 64), ("k", 64), ("v", 64)])
///     });
/// ```
#[must_use = "pass it to `Snapshot::migrate`"]
pub struct Migrations<'a> {
    schema: u32,
    steps: Vec<(u32, Edit<'a>)>,
}

impl<'a> Migrations<'a> {
    /// With no steps, this accepts files of `schema` and refuses all others.
    pub fn new(schema: u32) -> Self {
        let steps = Vec::new();
        Self { schema, steps }
    }

    /// Registers the step from schema `from` to `from + 1`.
    pub fn step(
        mut self,
        from: u32,
        edit: impl Fn(&mut Step<'_>) -> Result<()> + Send + Sync + 'a,
    ) -> Self {
        self.steps.push((from, Box::new(edit)));
        self
    }

    /// The program's schema, to pass to [`Writer::schema`](crate::Writer::schema).
    pub fn schema(&self) -> u32 {
        self.schema
    }

    /// Returns the schema that the catalog now has.
    pub(crate) fn apply(
        &self,
        found: u32,
        catalog: &mut Catalog,
        metadata: &BTreeMap<String, String>,
    ) -> Result<u32> {
        let mut step = Step { catalog, metadata };
        for (from, edit) in self.chain(found)? {
            edit(&mut step).map_err(|error| {
                error.during(format_args!("migrating schema {from} to {}", from + 1))
            })?;
        }
        Ok(self.schema)
    }

    fn chain(&self, found: u32) -> Result<Vec<(u32, &Edit<'a>)>> {
        let wanted = self.schema;
        let mut steps = BTreeMap::new();
        for (from, edit) in &self.steps {
            if *from >= wanted {
                return Err(Error::invalid(format!(
                    "a step from schema {from} is registered, but the program's schema is {wanted}"
                )));
            }
            if steps.insert(*from, edit).is_some() {
                return Err(Error::invalid(format!("two steps from schema {from} are registered")));
            }
        }
        let versions = format!("the file has schema {found} and the program has schema {wanted}");
        if found > wanted {
            let message = format!("{versions}; a newer program wrote it");
            return Err(Error::new(ErrorKind::NewerSchema, message));
        }
        (found..wanted)
            .map(|from| match steps.get(&from) {
                Some(edit) => Ok((from, *edit)),
                None => Err(Error::new(
                    ErrorKind::MissingStep,
                    format!("{versions}, but no step from {from} to {} is registered", from + 1),
                )),
            })
            .collect()
    }
}

impl fmt::Debug for Migrations<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let from: Vec<_> = self.steps.iter().map(|(from, _)| from).collect();
        write!(f, "Migrations(to {} from {from:?})", self.schema)
    }
}

/// The tensors of one schema, being edited into the next.
///
/// Edits take effect in order, and read no data. One that names a missing tensor, does not fit the
/// tensor's shape or would overwrite another tensor is an error, and changes nothing.
pub struct Step<'a> {
    catalog: &'a mut Catalog,
    metadata: &'a BTreeMap<String, String>,
}

impl Step<'_> {
    /// The names of the tensors as they are now, in order.
    pub fn names(&self) -> Vec<String> {
        self.catalog.keys().cloned().collect()
    }

    /// The type and shape that a tensor has now.
    pub fn info(&self, name: &str) -> Result<&TensorInfo> {
        Ok(&source::find(self.catalog, name)?.info)
    }

    /// The user's metadata in the file.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        self.metadata
    }

    /// Gives a tensor another name.
    pub fn rename(&mut self, name: &str, new_name: &str) -> Result<()> {
        let Entry { info, source } = self.entry(name)?;
        let info = TensorInfo::new(new_name, info.dtype(), info.shape())?;
        self.replace(Some(name), vec![Entry { info, source }])
    }

    /// Gives a tensor another shape with the same elements in the same order.
    pub fn reshape(&mut self, name: &str, shape: &[usize]) -> Result<()> {
        let old = self.entry(name)?;
        let info = TensorInfo::new(name, old.info.dtype(), shape)?;
        if info.len() != old.info.len() {
            return Err(misfit(&old.info, format!("become {shape:?}")));
        }
        self.replace(Some(name), vec![Entry { info, ..old }])
    }

    /// Swaps the axes of a matrix, as from `[in, out]` to `[out, in]`.
    pub fn transpose(&mut self, name: &str) -> Result<()> {
        match self.info(name)? {
            info if info.shape().len() == 2 => self.permute(name, &[1, 0]),
            info => Err(misfit(info, "be transposed: it is not a matrix")),
        }
    }

    /// Reorders the axes: axis `i` of the result is the present axis `order[i]`.
    pub fn permute(&mut self, name: &str, order: &[usize]) -> Result<()> {
        let old = self.entry(name)?;
        let (shape, size) = (old.info.shape(), element_size(&old.info)?);
        let mut axes = order.to_vec();
        axes.sort_unstable();
        if !axes.into_iter().eq(0..shape.len()) {
            return Err(misfit(&old.info, format!("take the order of axes {order:?}")));
        }
        let new_shape: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
        let info = TensorInfo::new(name, old.info.dtype(), &new_shape)?;
        let new = if info.is_empty() {
            Entry { info, ..old }
        } else {
            let permutation = Permutation::new(shape, order, size);
            Entry::new(info, Source::Permuted(old, permutation))
        };
        self.replace(Some(name), vec![new])
    }

    /// Cuts a tensor along `axis` into named parts, whose lengths must add up to the axis's.
    pub fn split(&mut self, name: &str, axis: usize, parts: &[(&str, usize)]) -> Result<()> {
        let old = self.entry(name)?;
        let (shape, size) = (old.info.shape(), element_size(&old.info)?);
        let lens: Vec<_> = parts.iter().map(|&(_, len)| len).collect();
        let total = lens.iter().copied().try_fold(0, usize::checked_add);
        let Some(&axis_len) = shape.get(axis).filter(|&&len| Some(len) == total) else {
            return Err(misfit(&old.info, format!("be split into {lens:?} along axis {axis}")));
        };
        // The other axes of an empty tensor can be long enough to overflow.
        let stride = match old.info.is_empty() {
            true => 0,
            false => size * shape[axis + 1..].iter().product::<usize>(),
        };

        let mut entries = Vec::new();
        let mut start = 0;
        for &(part, len) in parts {
            let mut part_shape = shape.to_vec();
            part_shape[axis] = len;
            let info = TensorInfo::new(part, old.info.dtype(), &part_shape)?;
            let window =
                Window { period: axis_len * stride, kept: start * stride..(start + len) * stride };
            entries.push(Entry::new(info, Source::Part(old.clone(), window)));
            start += len;
        }
        self.replace(Some(name), entries)
    }

    /// Replaces a tensor by what `function` makes of it, which must have `shape` and may have
    /// another type. The function runs at each load of the tensor, on verified data.
    pub fn convert<T: Element, U: Element>(
        &mut self,
        name: &str,
        shape: &[usize],
        function: impl Fn(Tensor<T>) -> Result<Vec<U>> + Send + Sync + 'static,
    ) -> Result<()> {
        let old = self.entry(name)?;
        old.info.check_type::<T>()?;
        let info = TensorInfo::new(name, U::DTYPE, shape)?;
        let (promised, is_checked) = (info.clone(), old.is_checked());
        let compute = move |storage: &_, sink: &mut Sink<'_>| {
            let values = function(old.load(storage)?)?;
            (promised.check_len(values.len())).map_err(|error| error.during("converting it"))?;
            sink(U::bytes(&values))
        };
        let source = Source::Computed(Box::new(compute), is_checked);
        self.replace(Some(name), vec![Entry::new(info, source)])
    }

    /// Adds a tensor that older files lack.
    pub fn insert<T: Element>(&mut self, name: &str, shape: &[usize], data: Vec<T>) -> Result<()> {
        let info = TensorInfo::new(name, T::DTYPE, shape)?;
        info.check_len(data.len())?;
        let compute = move |_: &_, sink: &mut Sink<'_>| sink(T::bytes(&data));
        let source = Source::Computed(Box::new(compute), false);
        self.replace(None, vec![Entry::new(info, source)])
    }

    /// Drops a tensor.
    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.info(name)?;
        self.replace(Some(name), Vec::new())
    }

    fn entry(&self, name: &str) -> Result<Entry> {
        source::find(self.catalog, name).cloned()
    }

    fn replace(&mut self, old: Option<&str>, new: Vec<Entry>) -> Result<()> {
        let mut added = Catalog::new();
        for entry in new {
            let name = entry.info.name();
            if added.contains_key(name) || (self.catalog.contains_key(name) && old != Some(name)) {
                return Err(Error::invalid("another tensor has this name").in_tensor(name));
            }
            added.insert(name.to_owned(), entry);
        }
        if let Some(old) = old {
            self.catalog.remove(old);
        }
        self.catalog.extend(added);
        Ok(())
    }
}

impl fmt::Debug for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Step").field(&self.names()).finish()
    }
}

fn element_size(info: &TensorInfo) -> Result<usize> {
    match info.dtype().bits() {
        bits if bits.is_multiple_of(8) => Ok(bits / 8),
        _ => Err(misfit(info, "be rearranged: its elements share bytes")),
    }
}

fn misfit(info: &TensorInfo, edit: impl fmt::Display) -> Error {
    Error::invalid(format!("{} {:?} cannot {edit}", info.dtype(), info.shape()))
        .in_tensor(info.name())
}
