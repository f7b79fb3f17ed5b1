// Forward pooling. A small window is one thread's; a large one is shared by a team of threads.

template <class I> struct Maximum {
    Scalar value;
    // −1 until it has seen an element.
    I index;

    INLINE static Maximum starting_at(I index) { return {-infinity(), index}; }

    // Elements come in row-major order: the first of equals wins, and the last NaN.
    INLINE void add(Scalar next, I at) {
        if (next > value || next != next) value = next, index = at;
    }

    // The same rule, for two parts of a window in any order.
    INLINE void merge(const Maximum& other) {
        const bool is_later = other.index > index;
        const bool wins = other.value != other.value ? value == value || is_later
                                                     : other.value > value || (other.value == value && !is_later);
        if (other.index >= 0 && (index < 0 || wins)) value = other.value, index = other.index;
    }

    INLINE void write(const Pooling& p, const Cell<I>& cell, int lane) const {
        if (p.y.address) {
            const I offset = plane_offset(p.y, cell.at[0], cell.at[1], cell.at[2]);
            cell.template of<Element>(p.y, lane, offset) = index < 0 ? lowest() : narrow(value);
        }
        if (p.indices.address) {
            const I offset = plane_offset(p.indices, cell.at[0], cell.at[1], cell.at[2]);
            if (p.has_long_indices) {
                cell.template of<i64>(p.indices, lane, offset) = index;
            } else {
                cell.template of<int>(p.indices, lane, offset) = int(index);
            }
        }
    }
};

template <class I> struct Average {
    Scalar sum;

    INLINE static Average starting_at(I) { return {0}; }
    INLINE void add(Scalar next, I) { sum += next; }
    INLINE void merge(const Average& other) { sum += other.sum; }

    INLINE void write(const Pooling& p, const Cell<I>& cell, int lane) const {
        I counts[3];
        EACH_AXIS(axis) counts[axis] = counted_taps(p.axes[axis], cell.at[axis], p.counts_padding);
        const I offset = plane_offset(p.y, cell.at[0], cell.at[1], cell.at[2]);
        cell.template of<Element>(p.y, lane, offset) = narrow(Scalar(sum / tap_count(counts[0], counts[1], counts[2])));
    }
};

// Reduces every `step`-th real tap of the cell's window, from the `own`-th on.
template <class I, class Result>
INLINE void scan(const Pooling& p, const Cell<I>& cell, const int (&own)[3], const int (&step)[3],
                 Result (&results)[LANES]) {
    Taps<I> taps[3];
    EACH_AXIS(axis) taps[axis] = real_taps(p.axes[axis], cell.at[axis]);
    const auto place = [&](int axis, I tap) { return taps[axis].first + tap * I(p.axes[axis].dilation.value); };
    const bool has_taps = own[0] < taps[0].count && own[1] < taps[1].count && own[2] < taps[2].count;
    const I first = has_taps ? plane_index(p.axes, place(0, own[0]), place(1, own[1]), place(2, own[2])) : I(-1);
    EACH_LANE(lane) results[lane] = Result::starting_at(first);
    if (!has_taps) return;
#pragma unroll 1
    for (I i = own[0]; i < taps[0].count; i += step[0]) {
#pragma unroll 1
        for (I j = own[1]; j < taps[1].count; j += step[1]) {
#pragma unroll 1
            for (I k = own[2]; k < taps[2].count; k += step[2]) {
                const I d = place(0, i), h = place(1, j), w = place(2, k);
                const I offset = plane_offset(p.x, d, h, w), index = plane_index(p.axes, d, h, w);
                EACH_LANE(lane) results[lane].add(widen(cell.template of<Element>(p.x, lane, offset)), index);
            }
        }
    }
}

template <class I, class Result> INLINE void pool_alone(const Pooling& p) {
    const I step = I(gridDim.x) * THREADS;
#pragma unroll 1
    for (I index = I(blockIdx.x) * THREADS + I(threadIdx.x); index < I(p.cells.count); index += step) {
        const Cell<I> cell(index, p.cells);
        Result results[LANES];
        scan(p, cell, {0, 0, 0}, {1, 1, 1}, results);
        EACH_LANE(lane) {
            if (cell.is_live[lane]) results[lane].write(p, cell, lane);
        }
    }
}

template <class I, class Result> INLINE void pool_in_teams(const Pooling& p) {
    __shared__ Result parts[LANES][THREADS];
    const int thread = threadIdx.x, bits = p.team[0] + p.team[1] + p.team[2];
    const int members = 1 << bits, teams = THREADS >> bits;
    // Neighbouring threads read neighbouring elements: other channels of one tap, or other taps of one channel.
    const int member = p.cells.channels_last ? thread / teams : thread & (members - 1);
    const int team = p.cells.channels_last ? thread & (teams - 1) : thread >> bits;
    const int spacing = p.cells.channels_last ? teams : 1;
    const int step[3] = {1 << p.team[0], 1 << p.team[1], 1 << p.team[2]};
    const int own[3] = {member >> (p.team[1] + p.team[2]), (member >> p.team[2]) & (step[1] - 1),
                        member & (step[2] - 1)};
    const I count = I(p.cells.count);
#pragma unroll 1
    for (I first = I(blockIdx.x) * teams; first < count; first += I(gridDim.x) * teams) {
        // Teams past the end repeat the last cell, since every thread must reach the barriers.
        const Cell<I> cell(lesser(I(first + team), I(count - 1)), p.cells);
        Result results[LANES];
        scan(p, cell, own, step, results);
#pragma unroll 1
        for (int half = members / 2; half > 0; half /= 2) {
            if (member >= half && member < 2 * half)
                EACH_LANE(lane) parts[lane][thread] = results[lane];
            __syncthreads();
            if (member < half)
                EACH_LANE(lane) results[lane].merge(parts[lane][thread + half * spacing]);
        }
        __syncthreads();
        EACH_LANE(lane) {
            if (member == 0 && first + team < count && cell.is_live[lane]) results[lane].write(p, cell, lane);
        }
    }
}

template <class I> INLINE void max_pool(const Pooling& p) { pool_alone<I, Maximum<I>>(p); }
ENTRIES(max_pool, Pooling)

template <class I> INLINE void avg_pool(const Pooling& p) { pool_alone<I, Average<I>>(p); }
ENTRIES(avg_pool, Pooling)

template <class I> INLINE void max_pool_in_teams(const Pooling& p) { pool_in_teams<I, Maximum<I>>(p); }
ENTRIES(max_pool_in_teams, Pooling)

template <class I> INLINE void avg_pool_in_teams(const Pooling& p) { pool_in_teams<I, Average<I>>(p); }
ENTRIES(avg_pool_in_teams, Pooling)
