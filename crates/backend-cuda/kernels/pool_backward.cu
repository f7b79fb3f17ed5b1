// The gradient of pooling. Each element of dx gathers from the windows that hold it, in row-major order, so nothing
// needs an atomic or a zeroed dx.

// The windows from `first` to `last`, a period apart.
template <class I> struct Covering {
    I first, last;
};

// a·b mod m by doubling, which cannot overflow. `b` is 1 unless both the stride and the dilation exceed 1.
template <class I> INLINE I product_modulo(I a, I b, I m) {
    I product = 0;
#pragma unroll 1
    for (; b > 0; b >>= 1) {
        if (b & 1) product += product < m - a ? a : a - m;
        a += a < m - a ? a : a - m;
    }
    return product;
}

// Solves window·stride + tap·dilation = at + pad_lo, so that time follows the windows that do hold the element.
template <class I> INLINE Covering<I> covering(const Axis& axis, I at) {
    const I position = at + I(axis.pad_lo), reach = (I(axis.kernel) - 1) * I(axis.dilation.value);
    I first = quotient_up(greater(I(position - reach), I(0)), axis.stride);
    I last = lesser(quotient(position, axis.stride), I(I(axis.output) - 1));
    if (axis.is_adaptive) {
        const Taps<I> windows = overlapping(at, axis.inputs, axis.outputs);
        first = windows.first, last = windows.first + windows.count - 1;
    } else if (axis.dilation.value > 1) {
        I reduced = position, start = first;
        if (split(reduced, axis.common) != 0) last = -1;
        const I period = I(axis.period.value);
        const I ahead =
            product_modulo(split(reduced, axis.period), I(axis.inverse), period) - split(start, axis.period);
        first += ahead < 0 ? ahead + period : ahead;
    }
    return {first, last};
}

// Sets each element of dx to what `add_shares(sums, cell, d, h, w)` makes of its windows.
template <class I, class Add> INLINE void gather(const Pooling& p, Add add_shares) {
    const I step = I(gridDim.x) * THREADS;
#pragma unroll 1
    for (I index = I(blockIdx.x) * THREADS + I(threadIdx.x); index < I(p.cells.count); index += step) {
        const Cell<I> cell(index, p.cells);
        Covering<I> windows[3];
        EACH_AXIS(axis) windows[axis] = covering(p.axes[axis], cell.at[axis]);
        const bool is_covered = windows[1].first <= windows[1].last && windows[2].first <= windows[2].last;
        Scalar sums[LANES] = {};
#pragma unroll 1
        for (I d = windows[0].first; is_covered && d <= windows[0].last; d += I(p.axes[0].period.value)) {
#pragma unroll 1
            for (I h = windows[1].first; h <= windows[1].last; h += I(p.axes[1].period.value)) {
#pragma unroll 1
                for (I w = windows[2].first; w <= windows[2].last; w += I(p.axes[2].period.value)) {
                    add_shares(sums, cell, d, h, w);
                }
            }
        }
        const I offset = plane_offset(p.x, cell.at[0], cell.at[1], cell.at[2]);
        EACH_LANE(lane) {
            if (cell.is_live[lane]) cell.template of<Element>(p.x, lane, offset) = narrow(sums[lane]);
        }
    }
}

template <class I> INLINE Scalar gradient(const Pooling& p, const Cell<I>& cell, int lane, I d, I h, I w) {
    return widen(cell.template of<Element>(p.y, lane, plane_offset(p.y, d, h, w)));
}

// An index is only ever compared, so one that is wrong can do no harm.
template <class I, class Index> INLINE void gather_maxima(const Pooling& p) {
    gather<I>(p, [&](Scalar* sums, const Cell<I>& cell, I d, I h, I w) {
        EACH_LANE(lane) {
            const Index winner = cell.template of<Index>(p.indices, lane, plane_offset(p.indices, d, h, w));
            // Loaded either way, so that it need not wait for the index.
            const Scalar dy = gradient(p, cell, lane, d, h, w);
            sums[lane] += winner == plane_index(p.axes, cell.at[0], cell.at[1], cell.at[2]) ? dy : Scalar(0);
        }
    });
}

template <class I> INLINE void max_pool_backward(const Pooling& p) {
    if (p.has_long_indices) {
        gather_maxima<I, i64>(p);
    } else {
        gather_maxima<I, int>(p);
    }
}
ENTRIES(max_pool_backward, Pooling)

template <class I> INLINE void avg_pool_backward(const Pooling& p) {
    const auto count = [&](int axis, I window) { return counted_taps(p.axes[axis], window, p.counts_padding); };
    gather<I>(p, [&](Scalar* sums, const Cell<I>& cell, I d, I h, I w) {
        // One reciprocal serves all the lanes.
        const auto weight = 1 / tap_count(count(0, d), count(1, h), count(2, w));
        EACH_LANE(lane) sums[lane] += Scalar(gradient(p, cell, lane, d, h, w) * weight);
    });
}
ENTRIES(avg_pool_backward, Pooling)
