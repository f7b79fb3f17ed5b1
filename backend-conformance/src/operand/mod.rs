//! One operand in memory, with guard values around it and a record of what it held.

#[cfg(unix)]
mod alarm;
mod data;
mod pages;
mod store;
mod walk;

use std::ops::{ControlFlow, Range};

pub(crate) use data::Data;
use fastrand::Rng;
pub(crate) use pages::Fence;
use polyblas_backend::{
    Access, Binding, Call, Error, ErrorKind, Forms, Layout, Memory, Op, Operand, Result,
    TensorLayout,
};
pub(crate) use store::Contents;
use store::{Site, Store};
pub(crate) use walk::{Index, Strided, indices};

use crate::bits::{decode, encode, is_index, unwritten};
use crate::cost::product;
use crate::oracle::Pass;

/// A long operand repeats this many values, so it fills at the speed of a copy and the oracle keeps no copy of it. It
/// is prime, so no usual stride lines up with it.
const PERIOD: usize = 16381;

/// The most elements that get a value each, with poison in the gaps, where an operand is placed for a trial.
const LONGEST_UNREPEATED: usize = 1 << 18;

/// The guard elements at an end of an operand: more than any vector, and a whole number of cache lines.
const MARGIN: usize = 64;

/// Where an operand lies in its allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// On a cache line, as for a benchmark.
    Aligned,
    /// At an odd offset.
    Misaligned,
    /// Against an unmapped page; on a device, against the end of its allocation.
    Fenced(Fence),
}

/// Whether a layout is a few elements that lie far apart, so that only their surroundings are worth touching.
pub(crate) fn is_sparse(layout: &TensorLayout) -> bool {
    layout.span() > 1 << 26 && layout.count() <= 1 << 16
}

/// Whether the tensors of `op` are indexed as `[N, C, D, H, W]`.
pub(crate) fn is_spatial(op: &Op) -> bool {
    matches!(op, Op::Pool(_) | Op::PoolBackward(_)) || Pass::of(op).is_some()
}

pub(crate) struct Array {
    pub operand: Operand,
    pub elements: Strided,
    /// Before a run, the element at `offset` is `pattern[offset % pattern.len()]`. It covers the allocation, or has
    /// [`PERIOD`] values.
    pattern: Vec<u64>,
    /// The parts of the allocation that are filled and watched, in ascending order.
    regions: Vec<Range<usize>>,
    store: Box<dyn Store>,
    /// What backends have made of it, if it is packed weights.
    forms: Option<Forms>,
}

impl Array {
    /// Allocates an operand of `call`, and draws its values. [`reset`](Self::reset) writes them.
    pub fn new(
        call: &Call,
        operand: Operand,
        memory: Option<&dyn Memory>,
        (data, placement): (Data, Placement),
        rng: &mut Rng,
    ) -> Result<Self> {
        let (dtype, layout) = (operand.dtype, operand.layout);
        let (before, after) = match placement {
            Placement::Aligned => (MARGIN, MARGIN),
            Placement::Misaligned => (MARGIN + 1 + 2 * rng.usize(..8), MARGIN),
            Placement::Fenced(Fence::Before) => (0, MARGIN),
            Placement::Fenced(Fence::After) => (MARGIN, 0),
        };
        let len = before + layout.span() + after;
        let fence = match placement {
            _ if memory.is_some() => None,
            Placement::Fenced(fence) => Some(fence),
            _ => is_sparse(&layout).then_some(Fence::After),
        };
        let message =
            fence.map(|_| format!("FAILED {call}\n    it touched memory outside {}", operand.name));
        let site = fence.zip(message.as_deref());
        let site =
            site.map_or(Site::Memory(memory), |(fence, message)| Site::Fenced(fence, message));
        let store =
            store::allocate(dtype, len, site).map_err(|error| error.context(operand.name))?;

        let origin = before + layout.origin();
        let elements = match call.op() {
            op if is_spatial(op) && operand.name != "bias" => Strided::new(&layout.ncdhw(), origin),
            Op::TensorGemm(_) | Op::TensorCopy(_) if operand.name != "bias" => {
                Strided::of_matrices(&layout, origin)
            }
            _ => Strided::new(&layout, origin),
        };
        let regions = watched_regions(&layout, &elements, len);
        let is_packed = Pass::of(call.op()).is_some_and(|pass| pass.w_is_packed);
        let forms = (is_packed && operand.name == "w").then(Forms::default);
        let mut array = Self { operand, elements, pattern: Vec::new(), regions, store, forms };
        array.pattern = array.draw(len, data, placement, rng)?;
        Ok(array)
    }

    fn draw(
        &self,
        len: usize,
        data: Data,
        placement: Placement,
        rng: &mut Rng,
    ) -> Result<Vec<u64>> {
        let Operand { dtype, access, layout, .. } = self.operand;
        let mut values = |len| match access {
            Access::Write => vec![unwritten(dtype); len],
            _ => data.draw(dtype, len, rng),
        };
        if is_index(dtype) && access == Access::Read {
            let (mut pattern, len) = (Vec::new(), if is_sparse(&layout) { PERIOD } else { len });
            let failed =
                |_| Error::new(ErrorKind::OutOfMemory, format_args!("cannot record {len} indices"));
            pattern.try_reserve_exact(len).map_err(failed)?;
            pattern.resize(len, unwritten(dtype));
            return Ok(pattern);
        }
        let longest = match placement {
            _ if data == Data::Given => len,
            Placement::Aligned => PERIOD,
            _ => LONGEST_UNREPEATED,
        };
        if len > longest || product(self.elements.distinct_shape()) > 4 * longest as u64 {
            return Ok(values(PERIOD));
        }
        // A NaN taints whatever reads it. Around an output it would hide a scaling, so a finite value stands there.
        let guard = encode(dtype, if access == Access::Read { f64::NAN } else { -93.0 });
        let (mut pattern, values) = (vec![guard; len], values(len));
        let _ = self.elements.for_each_run::<()>(|run| {
            pattern[run.clone()].copy_from_slice(&values[run]);
            ControlFlow::Continue(())
        });
        Ok(pattern)
    }

    #[inline]
    fn slot(&self, offset: usize) -> usize {
        if offset < self.pattern.len() { offset } else { offset % PERIOD }
    }

    /// The bits at `offset` before a run.
    #[inline]
    pub fn bits(&self, offset: usize) -> u64 {
        self.pattern[self.slot(offset)]
    }

    /// The value at `offset` before a run.
    #[inline]
    pub fn value(&self, offset: usize) -> f64 {
        decode(self.operand.dtype, self.bits(offset))
    }

    /// The value of an element before a run.
    #[inline]
    pub fn at(&self, at: Index) -> f64 {
        self.value(self.elements.offset(at))
    }

    /// Changes what [`reset`](Self::reset) writes to an element.
    pub fn set(&mut self, at: Index, bits: u64) {
        self.set_at(self.elements.offset(at), bits);
    }

    /// The same at an offset.
    pub fn set_at(&mut self, offset: usize, bits: u64) {
        let slot = self.slot(offset);
        self.pattern[slot] = bits;
    }

    /// Whether each element has a value of its own, which no other repeats.
    pub fn is_unrepeated(&self) -> bool {
        self.pattern.len() != PERIOD
    }

    pub fn is_output(&self) -> bool {
        self.operand.access != Access::Read
    }

    pub fn reset(&mut self) -> Result<()> {
        self.store.fill(&self.regions, &self.pattern)
    }

    pub fn zero(&mut self) -> Result<()> {
        self.store.fill(&self.regions, &vec![0; self.pattern.len()])
    }

    pub fn binding(&mut self) -> Binding<'_> {
        self.forms.iter().fold(self.store.output(self.elements.origin), Binding::with_forms)
    }

    pub fn shared_binding(&self) -> Binding<'_> {
        self.forms.iter().fold(self.store.input(self.elements.origin), Binding::with_forms)
    }

    pub fn contents(&self) -> Result<Box<dyn Contents + '_>> {
        self.store.contents()
    }

    /// The offset of the first change to anything but the elements of an output.
    pub fn first_stray_write(&self, contents: &dyn Contents) -> Option<usize> {
        let change_in = |gap: Range<usize>| {
            let first = self.regions.partition_point(|region| region.end <= gap.start);
            let regions = self.regions[first..].iter().take_while(|region| region.start < gap.end);
            let mut parts =
                regions.map(|region| region.start.max(gap.start)..region.end.min(gap.end));
            parts.find_map(|part| contents.first_change(part, &self.pattern))
        };
        let mut end = 0;
        if self.is_output() {
            let found = self.elements.for_each_run(|run| {
                let gap = std::mem::replace(&mut end, run.end)..run.start;
                change_in(gap).map_or(ControlFlow::Continue(()), ControlFlow::Break)
            });
            if let ControlFlow::Break(offset) = found {
                return Some(offset);
            }
        }
        change_in(end..usize::MAX)
    }

    /// The first element that still holds the mark of an unwritten output.
    pub fn first_unwritten(&self, contents: &dyn Contents) -> Option<Index> {
        let mark = unwritten(self.operand.dtype);
        let search =
            |run| contents.find(run, mark).map_or(ControlFlow::Continue(()), ControlFlow::Break);
        let offset = self.elements.for_each_run(search).break_value()?;
        Some(self.elements.index_at(offset))
    }
}

fn watched_regions(layout: &TensorLayout, elements: &Strided, len: usize) -> Vec<Range<usize>> {
    if !is_sparse(layout) {
        return std::iter::once(0..len).collect();
    }
    let mut regions = Vec::new();
    let _ = elements.for_each_run::<()>(|run| {
        regions.push(run.start.saturating_sub(MARGIN)..len.min(run.end + MARGIN));
        ControlFlow::Continue(())
    });
    regions.sort_by_key(|region| region.start);
    regions.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    regions
}
