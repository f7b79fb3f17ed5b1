//! oneDNN's answers to the most recent requests, within a budget of bytes.

use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lru::LruCache;

use crate::handle::Failure;

/// A value that holds memory outside itself.
pub(crate) trait Footprint {
    /// That memory's bytes, or an estimate from above.
    fn footprint(&self) -> usize;
}

impl Footprint for bool {
    fn footprint(&self) -> usize {
        0
    }
}

type Answer<V> = Result<Arc<V>, Failure>;

struct Answers<K, V> {
    recent: LruCache<K, Answer<V>>,
    bytes: usize,
}

/// An evicted value lives on for as long as a call uses it.
pub(crate) struct Cache<K, V> {
    answers: Mutex<Answers<K, V>>,
    budget: usize,
}

impl<K: Hash + Eq + Clone, V: Footprint> Cache<K, V> {
    /// An entry's links, its slot in the table, and the allocator's headers.
    const ENTRY_BYTES: usize = 128 + size_of::<K>() + size_of::<V>();

    pub fn new(budget: usize) -> Self {
        Self { answers: Mutex::new(Answers { recent: LruCache::unbounded(), bytes: 0 }), budget }
    }

    /// `make` runs outside the lock, so a new shape holds up no other thread.
    pub fn get(&self, key: &K, make: impl FnOnce() -> Result<V, Failure>) -> Answer<V> {
        if let Some(answer) = self.lock().recent.get(key) {
            return answer.clone();
        }
        let answer = make().map(Arc::new);
        if answer.as_ref().err().is_none_or(|failure| failure.is_lasting()) {
            drop(self.keep(key.clone(), answer.clone()));
        }
        answer
    }

    /// Returns what it evicts, to be freed outside the lock. The newest answer stays, whatever its size.
    fn keep(&self, key: K, answer: Answer<V>) -> Vec<Answer<V>> {
        let mut answers = self.lock();
        answers.bytes += Self::bytes(&answer);
        let mut evicted = Vec::from_iter(answers.recent.put(key, answer));
        answers.bytes -= evicted.iter().map(Self::bytes).sum::<usize>();
        while answers.bytes > self.budget
            && answers.recent.len() > 1
            && let Some((_, oldest)) = answers.recent.pop_lru()
        {
            answers.bytes -= Self::bytes(&oldest);
            evicted.push(oldest);
        }
        evicted
    }

    fn bytes(answer: &Answer<V>) -> usize {
        Self::ENTRY_BYTES + answer.as_ref().map_or(0, |value| value.footprint())
    }

    fn lock(&self) -> MutexGuard<'_, Answers<K, V>> {
        self.answers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use polyblas_onednn_sys::Status;

    use super::*;
    use crate::handle::check;

    struct Megabytes(usize);

    impl Footprint for Megabytes {
        fn footprint(&self) -> usize {
            self.0 << 20
        }
    }

    #[test]
    fn the_least_recently_used_values_are_freed_until_the_rest_fit() {
        let cache = Cache::new(10 << 20);
        let watch = |size| Arc::downgrade(&cache.get(&size, || Ok(Megabytes(size))).unwrap());
        let watched = [1, 2, 3].map(watch);
        let live = || watched.each_ref().map(|value| value.upgrade().is_some());
        watch(1);
        assert_eq!(live(), [true, true, true]);
        watch(4);
        assert_eq!(live(), [true, false, true]);
        assert!(watch(20).upgrade().is_some());
        assert_eq!(live(), [false, false, false]);
    }

    #[test]
    fn only_a_lasting_failure_is_remembered() {
        let cache = Cache::new(1 << 20);
        for (status, is_remembered) in
            [(Status::UNIMPLEMENTED, true), (Status::OUT_OF_MEMORY, false)]
        {
            assert!(cache.get(&status, || check(status).map(|()| true)).is_err());
            assert_eq!(cache.get(&status, || Ok(true)).is_err(), is_remembered);
        }
    }
}
