// dot and stats. Each block writes one partial result, and the host combines those in order.

struct Reduce {
    Walk walk;
    // For stats, y is no memory: its address plus its offset is an element's row-major index.
    Strided x, y;
    u64 partials;
};

// Merges the `Partial` of every thread in a fixed order, and writes the block's.
template <class Partial> INLINE void write_partial(const Reduce& p, const Partial& own) {
    __shared__ Partial partials[THREADS];
    const int thread = threadIdx.x;
    partials[thread] = own;
#pragma unroll 1
    for (int half = THREADS / 2; half > 0; half /= 2) {
        __syncthreads();
        if (thread < half) partials[thread].merge(partials[thread + half]);
    }
    if (thread == 0) global<Partial>(p.partials, blockIdx.x) = partials[0];
}

struct Sum {
    double value;

    INLINE void merge(const Sum& other) { value += other.value; }
};

template <class I, int N> INLINE void dot(const Reduce& p) {
    Sum sum = {0};
    for_each_point<I>(p.walk, PairReader<N>{p.x, p.y}, [&](const Point<I>&, const Pair<N>& pair) {
        // Most GPUs are slow in f64, so only a pack's sum is widened.
        Scalar part = 0;
        EACH_ITEM(i) part += widen(pair.x.items[i]) * widen(pair.y.items[i]);
        sum.value += part;
    });
    write_partial(p, sum);
}
PACKED_ENTRIES(dot, Reduce)

constexpr i64 NO_INDEX = 0x7fffffffffffffff;

struct Summary {
    i64 nan, positive_infinite, negative_infinite, first_non_finite, finite;
    double min, max;
    // The mean counts in units of `scale`, and the sum of squared deviations in its square. It is a power of two near
    // the largest magnitude, so that no square of an f64 overflows or vanishes.
    double scale, mean, squares;

    INLINE void merge(const Summary& other) {
        nan += other.nan;
        positive_infinite += other.positive_infinite;
        negative_infinite += other.negative_infinite;
        first_non_finite = lesser(first_non_finite, other.first_non_finite);
        if (other.finite == 0) return;
        min = lesser(min, other.min);
        max = greater(max, other.max);
        const double common = greater(scale, other.scale), own = scale / common, theirs = other.scale / common;
        const double gap = other.mean * theirs - mean * own;
        const double share = double(other.finite) / double(finite + other.finite);
        squares = squares * own * own + other.squares * theirs * theirs + gap * gap * share * double(finite);
        mean = mean * own + gap * share;
        scale = common;
        finite += other.finite;
    }
};

template <class I> INLINE void stats(const Reduce& p) {
    // Squares of narrower types always fit a double.
    constexpr bool RESCALES = sizeof(Scalar) == 8;
    I nan = 0, positive = 0, negative = 0, finite = 0;
    i64 first = NO_INDEX;
    Scalar min = infinity(), max = -infinity();
    double scale = RESCALES ? 0x1p-1022 : 1, inverse = 1 / scale;
    // Sums of distances from the thread's first value, which do not cancel when the mean dwarfs the deviation.
    double origin = 0, sum = 0, squares = 0;
    for_each_point<I>(p.walk, Reader<Element>{p.x}, [&](const Point<I>& at, Element element) {
        const Scalar value = widen(element), magnitude = greater(value, -value);
        if (!(magnitude < infinity())) {
            nan += value != value;
            positive += value > 0;
            negative += value < 0;
            first = lesser(first, i64(p.y.address) + at.offset(p.y));
            return;
        }
        if (RESCALES && magnitude >= 2 * scale) {
            const double grown = __longlong_as_double(__double_as_longlong(magnitude) & 0x7ff0000000000000);
            inverse = 1 / grown;
            const double ratio = scale * inverse;
            origin *= ratio, sum *= ratio, squares *= ratio * ratio;
            scale = grown;
        }
        if (finite++ == 0) origin = value * inverse;
        const double distance = value * inverse - origin;
        sum += distance;
        squares += distance * distance;
        min = lesser(min, value);
        max = greater(max, value);
    });
    const double shift = sum / double(greater(finite, I(1)));
    const double deviations = greater(squares - sum * shift, 0.0);
    write_partial(p, Summary{nan, positive, negative, first, finite, min, max, scale, origin + shift, deviations});
}
ENTRIES(stats, Reduce)
