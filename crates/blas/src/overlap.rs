//! Whether the input and the output of a copy or axpy share elements.
//!
//! BLAS forbids that, but programs do it, and Netlib's loops give it a meaning: one element after another. Vectors that
//! merely interleave, such as two rows of a matrix, share nothing.

/// Element `i` of a vector is number `first + i·step` of the address space. Nothing here can overflow: the vectors
/// lie in memory, and an element has at least four bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progression {
    pub first: i64,
    pub step: i64,
}

impl Progression {
    #[inline]
    fn at(self, index: i64) -> i64 {
        self.first + index * self.step
    }

    /// The lowest and the highest of `len` elements.
    #[inline]
    fn bounds(self, len: i64) -> (i64, i64) {
        let last = self.at(len - 1);
        (self.first.min(last), self.first.max(last))
    }

    /// Which of `len` elements is at `place`, if the step is not zero.
    fn index_of(self, place: i64, len: i64) -> Option<i64> {
        let (low, high) = self.bounds(len);
        let distance = place - self.first;
        ((low..=high).contains(&place) && distance % self.step == 0).then(|| distance / self.step)
    }
}

/// `None` if no element is both read and written. Otherwise, how many elements of `x` can be read ahead at a time,
/// without missing a write to `y` that a plain loop would have seen.
#[inline]
pub(crate) fn read_ahead(len: usize, x: Progression, y: Progression) -> Option<usize> {
    let len = len as i64;
    let ((x_low, x_high), (y_low, y_high)) = (x.bounds(len), y.bounds(len));
    if x_high < y_low || y_high < x_low {
        return None;
    }
    read_ahead_when_interleaved(len, x, y).map(|ahead| ahead as usize)
}

fn read_ahead_when_interleaved(len: i64, x: Progression, y: Progression) -> Option<i64> {
    // `y[written]` is `x[read]`, which matters only if the write comes first.
    let ahead = |written: i64, read: i64| if written < read { read - written } else { len };
    match (x.step, y.step) {
        (0, 0) => Some(1),
        (0, _) => y.index_of(x.first, len).map(|_| 1),
        (_, 0) => x.index_of(y.first, len).map(|_| 1),
        _ if x.step == y.step => {
            let distance = y.first - x.first;
            (distance % x.step == 0).then(|| ahead(0, distance / x.step))
        }
        // Walking the sparser vector, few elements fall within the other and cost a division.
        _ if x.step.unsigned_abs() > y.step.unsigned_abs() => {
            (0..len).filter_map(|read| Some(ahead(y.index_of(x.at(read), len)?, read))).min()
        }
        _ => (0..len)
            .filter_map(|written| Some(ahead(written, x.index_of(y.at(written), len)?)))
            .min(),
    }
}
