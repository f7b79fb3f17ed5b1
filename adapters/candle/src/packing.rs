//! A layer's packed copy of its weights, and when that may be used.

use std::any::Any;
use std::fmt;
use std::hash::{DefaultHasher, Hasher};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use candle_core::{Storage, Tensor, WithDType};

use crate::op::with_real;

/// How many of the weights each call compares with those that were packed.
const SAMPLES: usize = 32;

/// It is shared by the clones of a layer.
#[derive(Clone, Default)]
pub(crate) struct Packing(Arc<State>);

#[derive(Default)]
struct State {
    fingerprint: OnceLock<u64>,
    has_changed: AtomicBool,
    packed: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Packing {
    /// Itself, unless the weights are being trained, or on a device, where packing is a loss.
    ///
    /// candle does not tell that a detached tensor shares a variable's storage, so a sample of the weights must show it.
    pub fn if_constant(&self, weights: &Tensor) -> Option<Self> {
        if weights.track_op() || self.0.has_changed.load(Relaxed) {
            return None;
        }
        let fingerprint = fingerprint(weights)?;
        if *self.0.fingerprint.get_or_init(|| fingerprint) != fingerprint {
            self.0.has_changed.store(true, Relaxed);
            return None;
        }
        Some(self.clone())
    }

    /// The copy, which the first call makes.
    pub fn get<P: Any + Send + Sync>(
        &self,
        pack: impl FnOnce() -> polyblas::Result<P>,
    ) -> polyblas::Result<Option<&P>> {
        if self.0.packed.get().is_none() {
            _ = self.0.packed.set(Box::new(pack()?));
        }
        Ok(self.0.packed.get().and_then(|packed| packed.downcast_ref()))
    }
}

fn fingerprint(weights: &Tensor) -> Option<u64> {
    let (storage, layout) = weights.storage_and_layout();
    let Storage::Cpu(storage) = &*storage else { return None };
    let last: usize = layout
        .dims()
        .iter()
        .zip(layout.stride())
        .map(|(len, stride)| len.saturating_sub(1) * stride)
        .sum();
    let mut hasher = DefaultHasher::new();
    let sampled = with_real!(weights.dtype(), |T| storage.as_slice::<T>().map(|values| {
        let own = values.iter().skip(layout.start_offset()).take(last + 1);
        // Samples an odd step apart do not all fall in one column.
        own.step_by((last / SAMPLES) | 1)
            .for_each(|&value| hasher.write_u64(WithDType::to_f64(value).to_bits()));
    }));
    sampled.ok().map(|()| hasher.finish())
}

impl fmt::Debug for Packing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0.packed.get().is_some() { "packed" } else { "not packed" })
    }
}
