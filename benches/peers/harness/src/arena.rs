//! The memory that holds the operands, mapped by every process.

use std::{fs::File, ops::Range, path::Path, slice};

use anyhow::{Context, Result, anyhow};
use bytemuck::{Pod, try_cast_slice_mut};
use half::{bf16, f16};
use memmap2::MmapRaw;
use serde::{Deserialize, Serialize};

/// The Rust type of a [`Type`](crate::Type).
pub trait Real: Pod + Into<f64> + Send + Sync {
    /// The nearest value.
    fn from_f64(value: f64) -> Self;
}

impl Real for f32 {
    fn from_f64(value: f64) -> Self {
        value as f32
    }
}

impl Real for f64 {
    fn from_f64(value: f64) -> Self {
        value
    }
}

impl Real for f16 {
    fn from_f64(value: f64) -> Self {
        f16::from_f64(value)
    }
}

impl Real for bf16 {
    fn from_f64(value: f64) -> Self {
        bf16::from_f64(value)
    }
}

/// The bytes of `a`, `b`, `out` and `indices` in the arena. One that a case does not use is empty.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Regions(pub [Range<usize>; 4]);

/// The operands of one [`Case`](crate::Case), whose variants say what each holds.
pub struct Operands<'a, T, B = T> {
    /// The first input.
    pub a: &'a mut [T],
    /// The second input.
    pub b: &'a mut [B],
    /// The result.
    pub out: &'a mut [T],
    /// The positions of pooled maxima.
    pub indices: &'a mut [i64],
}

/// A shared mapping of the operands' file.
pub struct Arena(MmapRaw);

impl Arena {
    /// Maps the whole file.
    ///
    /// # Safety
    /// No other process may touch the file while this one holds [`Operands`]. The protocol sees to
    /// that: a worker holds them only between a request and its reply, and `compare` never then.
    pub unsafe fn open(path: &Path) -> Result<Self> {
        let file = File::options().read(true).write(true).open(path);
        let map = file.and_then(|file| MmapRaw::map_raw(&file));
        Ok(Self(map.with_context(|| format!("cannot map {}", path.display()))?))
    }

    /// Views the regions as typed operands.
    pub fn operands<T: Pod, B: Pod>(&mut self, regions: &Regions) -> Result<Operands<'_, T, B>> {
        // SAFETY: the mapping lives as long as `self`, and `open` leaves it to this process for now.
        let bytes = unsafe { slice::from_raw_parts_mut(self.0.as_mut_ptr(), self.0.len()) };
        let [a, b, out, indices] = bytes.get_disjoint_mut(regions.0.clone())?;
        Ok(Operands { a: cast(a)?, b: cast(b)?, out: cast(out)?, indices: cast(indices)? })
    }
}

fn cast<T: Pod>(bytes: &mut [u8]) -> Result<&mut [T]> {
    try_cast_slice_mut(bytes).map_err(|error| anyhow!("an operand does not fit its type: {error}"))
}
