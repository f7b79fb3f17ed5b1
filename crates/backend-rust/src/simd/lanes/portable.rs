//! Arrays.

use std::array::from_fn;

use polyblas_backend::Scalar;

use super::{GROUP, PoolVector, index_as_lane, lane_as_index};

use crate::simd::portable::Lanes;

impl<S: Scalar, const N: usize> Lanes<S, N> {
    #[inline(always)]
    fn alternate(self, next: Self, firsts: [usize; 2]) -> Self {
        let both = [self.0, next.0];
        Self(from_fn(|lane| both.as_flattened()[firsts[2 * lane / N] + 2 * lane]))
    }
}

impl<S: Scalar, const N: usize> PoolVector for Lanes<S, N> {
    type Words = [u32; GROUP];

    #[inline(always)]
    fn select(mut self, mask: Self, fill: Self) -> Self {
        for lane in 0..N {
            self.0[lane] =
                if lane_as_index(mask.0[lane]) != 0 { self.0[lane] } else { fill.0[lane] };
        }
        self
    }

    #[inline(always)]
    fn div(self, divisor: Self) -> Self {
        self.zip(divisor, |left, right| left / right)
    }

    #[inline(always)]
    fn evens(self, next: Self) -> Self {
        self.alternate(next, [0, 0])
    }

    #[inline(always)]
    fn odds(self, next: Self) -> Self {
        self.alternate(next, [1, 1])
    }

    #[inline(always)]
    fn evens_then_odds(self, next: Self) -> Self {
        self.alternate(next, [0, 1])
    }

    #[inline(always)]
    fn doubled(self) -> [Self; 2] {
        [Self(from_fn(|lane| self.0[lane / 2])), Self(from_fn(|lane| self.0[(N + lane) / 2]))]
    }

    #[inline(always)]
    fn argmax(mut best: [Self; 2], later: [Self; 2]) -> [Self; 2] {
        for lane in 0..N {
            let value = later[0].0[lane];
            let wins = (value > best[0].0[lane]) | value.is_nan();
            best[0].0[lane] = if wins { value } else { best[0].0[lane] };
            best[1].0[lane] = if wins { later[1].0[lane] } else { best[1].0[lane] };
        }
        best
    }

    #[inline(always)]
    fn first_largest(mut left: [Self; 2], right: [Self; 2]) -> [Self; 2] {
        for lane in 0..N {
            let ([value, index], [best, best_index]) =
                (right.map(|lanes| lanes.0[lane]), left.map(|lanes| lanes.0[lane]));
            let wins = (value > best)
                | (value == best) & (lane_as_index(index) < lane_as_index(best_index));
            left[0].0[lane] = if wins { value } else { best };
            left[1].0[lane] = if wins { index } else { best_index };
        }
        left
    }

    #[inline(always)]
    fn add_indices(self, other: Self) -> Self {
        self.zip(other, |left, right| {
            index_as_lane(lane_as_index(left).wrapping_add(lane_as_index(right)))
        })
    }
}
