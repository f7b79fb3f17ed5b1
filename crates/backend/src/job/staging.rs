//! Running a job in another memory than its operands'.

use super::Job;
use crate::memory::{Block, Place};
use crate::{Access, Element, Layout, Memory, Operand, Operation, Result};

impl<O: Operation, T: Element> Job<'_, O, T> {
    /// Copies the inputs to `memory` (the host's for `None`), has `run` compute there, and copies the outputs back.
    ///
    /// The copies have no gaps, so `run` sees the descriptor of [`Call::staged`](crate::Call::staged). Nothing between
    /// the strides of the originals is read or written, and nothing at all is written if `run` fails.
    pub fn run_staged<R>(
        &mut self,
        memory: Option<&dyn Memory>,
        run: impl FnOnce(&mut Job<'_, O, T>) -> Result<R>,
    ) -> Result<R> {
        let operands = self.operands();
        let mut copies = Vec::new();
        for (operand, place) in operands.iter().zip(self.places) {
            // SAFETY: the place holds this operand.
            copies.push(unsafe { copy_in(operand, place, memory) }?);
        }
        let places: Vec<_> = copies.iter_mut().map(Block::place_mut).collect();
        // SAFETY: each copy is new, and holds the compacted layout of its operand.
        let result =
            run(&mut unsafe { Job::new(self.op.compacted(), [self.alpha, self.beta], &places) }?)?;
        for ((operand, place), copy) in operands.iter().zip(self.places).zip(copies) {
            if operand.access != Access::Read {
                // SAFETY: the place holds this output, which `&mut self` makes exclusive.
                unsafe { copy_out(operand, place, copy) }?;
            }
        }
        Ok(result)
    }
}

/// # Safety
/// `place` must hold `operand`.
unsafe fn copy_in(
    operand: &Operand,
    place: Place<'_>,
    memory: Option<&dyn Memory>,
) -> Result<Block> {
    let (stored, size) = (operand.layout.in_storage_order(), operand.dtype.size());
    if operand.access == Access::Write {
        return Block::zeroed(memory, stored.count(), size);
    }
    let mut on_host = Block::zeroed(None, stored.count(), size)?;
    let bytes = &mut on_host.host_bytes()[..stored.count() * size];
    // SAFETY: `stored` addresses the operand's own elements.
    unsafe { place.gather(&stored, size, bytes) }?;
    if memory.is_none() {
        return Ok(on_host);
    }
    let on_device = Block::zeroed(memory, stored.count(), size)?;
    if let Some(block) = on_device.place().device() {
        block.allocation.upload(0, bytes)?;
    }
    Ok(on_device)
}

/// # Safety
/// `place` must hold `operand`, exclusively.
unsafe fn copy_out(operand: &Operand, place: Place<'_>, mut copy: Block) -> Result<()> {
    let (stored, size) = (operand.layout.in_storage_order(), operand.dtype.size());
    if let Some(block) = copy.place().device() {
        let mut on_host = Block::zeroed(None, stored.count(), size)?;
        block.allocation.download(0, &mut on_host.host_bytes()[..stored.count() * size])?;
        copy = on_host;
    }
    // SAFETY: `stored` addresses the operand's own elements.
    unsafe { place.scatter(&stored, size, copy.host_bytes()) }
}
