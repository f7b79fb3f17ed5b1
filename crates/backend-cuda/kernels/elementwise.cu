// Kernels that compute each element of y from the elements at the same point.

struct Map {
    Walk walk;
    Strided y, x, bias;
    // Alpha; the beta of `finish`; or, in its low bytes, the element that `fill` writes.
    union {
        double factor;
        Element value;
    };
    Activation activation;
};

// Sets each point of y to `compute(load(point))`.
template <class I, class Load, class Compute> INLINE void assign(const Map& p, Load load, Compute compute) {
    using Loaded = decltype(load(Point<I>{}));
    for_each_point<I>(p.walk, load, [&](const Point<I>& at, const Loaded& loaded) {
        at.template of<decltype(compute(loaded))>(p.y) = compute(loaded);
    });
}

// The `load` of one operand.
template <class T> struct Reader {
    const Strided& operand;

    template <class I> INLINE T operator()(const Point<I>& at) const { return at.template of<T>(operand); }
};

template <int N> struct Pair {
    Pack<N> x, y;
};

// The `load` of two.
template <int N> struct PairReader {
    const Strided &x, &y;

    template <class I> INLINE Pair<N> operator()(const Point<I>& at) const {
        return {at.template of<Pack<N>>(x), at.template of<Pack<N>>(y)};
    }
};

template <class I, int N> INLINE void fill(const Map& p) {
    Pack<N> values;
    EACH_ITEM(i) values.items[i] = p.value;
    assign<I>(p, [&](const Point<I>&) { return values; }, [](Pack<N> same) { return same; });
}
PACKED_ENTRIES(fill, Map)

template <class I, int N> INLINE void copy(const Map& p) {
    assign<I>(p, Reader<Pack<N>>{p.x}, [](Pack<N> x) { return x; });
}
PACKED_ENTRIES(copy, Map)

// A copy from Element to Scalar.
template <class I> INLINE void expand(const Map& p) {
    assign<I>(p, Reader<Element>{p.x}, [](Element x) { return widen(x); });
}
ENTRIES(expand, Map)

template <class I> INLINE void from_f32(const Map& p) {
    assign<I>(p, Reader<float>{p.x}, [](float x) { return narrow(Scalar(x)); });
}
ENTRIES(from_f32, Map)

// Rounds towards zero, and sets the last bit if that lost anything. Rounding the result to a half then gives what
// rounding x would: the nearest float could be a tie that x is not.
INLINE float round_to_odd(double x) {
    const float nearest = float(x);
    const bool is_away = x > 0 ? nearest > x : nearest < x, is_inexact = nearest > x || nearest < x;
    return __uint_as_float((__float_as_uint(nearest) - is_away) | is_inexact);
}

template <class I> INLINE void from_f64(const Map& p) {
    assign<I>(p, Reader<double>{p.x}, [](double x) {
        return narrow(sizeof(Element) == 2 ? Scalar(round_to_odd(x)) : Scalar(x));
    });
}
ENTRIES(from_f64, Map)

template <class I, int N> INLINE void scal(const Map& p) {
    const Scalar alpha = Scalar(p.factor);
    assign<I>(p, Reader<Pack<N>>{p.y}, [&](Pack<N> y) {
        EACH_ITEM(i) y.items[i] = narrow(alpha * widen(y.items[i]));
        return y;
    });
}
PACKED_ENTRIES(scal, Map)

template <class I, int N> INLINE void axpy(const Map& p) {
    const Scalar alpha = Scalar(p.factor);
    assign<I>(p, PairReader<N>{p.x, p.y}, [&](const Pair<N>& in) {
        Pack<N> y;
        EACH_ITEM(i) y.items[i] = narrow(alpha * widen(in.x.items[i]) + widen(in.y.items[i]));
        return y;
    });
}
PACKED_ENTRIES(axpy, Map)

// x may be y itself.
template <class I, int N> INLINE void activate(const Map& p) {
    assign<I>(p, Reader<Pack<N>>{p.x}, [&](Pack<N> x) {
        EACH_ITEM(i) x.items[i] = narrow(activated(widen(x.items[i]), p.activation));
        return x;
    });
}
PACKED_ENTRIES(activate, Map)

// The end of a gemm: y = activation(x + beta·y + bias), rounded once. x holds Scalars, and may be y itself.
// An operand at address 0 is absent.
template <class I> INLINE void finish(const Map& p) {
    const Scalar beta = Scalar(p.factor);
    const auto load = [&](const Point<I>& at) {
        Terms terms = {};
        if (p.x.address) terms.sum = at.template of<Scalar>(p.x);
        if (beta != 0) terms.y = at.template of<Element>(p.y);
        if (p.bias.address) terms.bias = at.template of<Element>(p.bias);
        return terms;
    };
    assign<I>(p, load, [&](const Terms& terms) { return terms.finish(beta, p.activation); });
}
ENTRIES(finish, Map)

constexpr int TILE = 32;

// A copy in which x is dense along the middle axis, and y along the inner one.
struct Transpose {
    Walk tiles;
    i64 middle, inner;
    Strided y, x;
};

// A tile passes through shared memory, so that both the loads and the stores are coalesced.
template <class I> INLINE void transpose(const Transpose& p) {
    // The extra column spreads a column over the banks.
    __shared__ Element tile[TILE][TILE + 1];
    constexpr int ROWS = THREADS / TILE;
    static_assert(ROWS * LANES == TILE, "a block covers a tile");
    const int across = threadIdx.x % TILE, down = threadIdx.x / TILE;
#pragma unroll 1
    for (I index = I(blockIdx.x); index < I(p.tiles.count); index += I(gridDim.x)) {
        const Point<I> corner = locate(index, p.tiles);
        EACH_LANE(lane) {
            Point<I> at = {corner.outer, corner.middle * TILE + across, corner.inner * TILE + down + lane * ROWS};
            if (at.middle < I(p.middle) && at.inner < I(p.inner)) {
                tile[down + lane * ROWS][across] = at.template of<Element>(p.x);
            }
        }
        __syncthreads();
        EACH_LANE(lane) {
            Point<I> at = {corner.outer, corner.middle * TILE + down + lane * ROWS, corner.inner * TILE + across};
            if (at.middle < I(p.middle) && at.inner < I(p.inner)) {
                at.template of<Element>(p.y) = tile[across][down + lane * ROWS];
            }
        }
        __syncthreads();
    }
}
ENTRIES(transpose, Transpose)
