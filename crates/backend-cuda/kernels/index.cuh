// From a thread's number to the elements that it handles, without dividing.

constexpr int THREADS = 256;

// How many elements a thread has in flight at once, which hides the latency of their loads.
constexpr int LANES = 4;

#define EACH_LANE(lane) _Pragma("unroll") for (int lane = 0; lane < LANES; lane++)

#define ENTRIES(name, Params)           \
    ENTRY(name##_32, Params, name<int>) \
    ENTRY(name##_64, Params, name<i64>)

// N adjacent elements, which move in one instruction. In a kernel that takes packs, sizes and strides count packs.
template <int N> struct alignas(N * sizeof(Element)) Pack {
    Element items[N];
};

#define EACH_ITEM(item) _Pragma("unroll") for (int item = 0; item < N; item++)

// A kernel on single elements, and on packs of 16 bytes.
#define PACKED_ENTRIES(name, Params)                                 \
    ENTRY(name##_32, Params, name<int, 1>)                           \
    ENTRY(name##_64, Params, name<i64, 1>)                           \
    ENTRY(name##_packed_32, Params, name<int, 16 / sizeof(Element)>) \
    ENTRY(name##_packed_64, Params, name<i64, 16 / sizeof(Element)>)

template <class T> INLINE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> INLINE T greater(T a, T b) { return b > a ? b : a; }

// A positive number, with the multiplier and shift that divide by it.
struct Divisor {
    i64 value;
    u32 multiplier, shift;
};

// Dividends are never negative.
INLINE int quotient(int n, const Divisor& by) { return int((__umulhi(u32(n), by.multiplier) + u32(n)) >> by.shift); }
INLINE i64 quotient(i64 n, const Divisor& by) { return i64(u64(n) / u64(by.value)); }

template <class I> INLINE I quotient_up(I n, const Divisor& by) { return quotient(I(n + I(by.value) - 1), by); }

// Divides `n`, and returns the remainder.
template <class I> INLINE I split(I& n, const Divisor& by) {
    I whole = n;
    n = quotient(whole, by);
    return whole - n * I(by.value);
}

// Three nested axes. Neighbouring threads are neighbours on the innermost.
struct Walk {
    i64 count;
    Divisor middle, inner;
};

// An operand of a walk. Strides count elements.
struct Strided {
    u64 address;
    i64 strides[3];
};

template <class I> struct Point {
    I outer, middle, inner;

    INLINE I offset(const Strided& operand) const {
        return outer * I(operand.strides[0]) + middle * I(operand.strides[1]) + inner * I(operand.strides[2]);
    }

    template <class T> INLINE T& of(const Strided& operand) const {
        return global<T>(operand.address, offset(operand));
    }
};

template <class I> INLINE Point<I> locate(I index, const Walk& walk) {
    I inner = split(index, walk.inner);
    I middle = split(index, walk.middle);
    return {index, middle, inner};
}

// Calls `use(point, load(point))` on this thread's points. The loads of all lanes come before the first use, so
// `load` must not compute with what it reads: that would wait for it.
template <class I, class Load, class Use> INLINE void for_each_point(const Walk& walk, Load load, Use use) {
    const I count = I(walk.count), step = I(gridDim.x) * (THREADS * LANES);
#pragma unroll 1
    for (I first = I(blockIdx.x) * (THREADS * LANES) + I(threadIdx.x); first < count; first += step) {
        Point<I> points[LANES];
        decltype(load(points[0])) values[LANES];
        EACH_LANE(lane) {
            // Lanes past the end repeat the first, so that no load is behind a branch.
            points[lane] = locate(first + lane * THREADS < count ? I(first + lane * THREADS) : first, walk);
            values[lane] = load(points[lane]);
        }
        EACH_LANE(lane) {
            if (first + lane * THREADS < count) use(points[lane], values[lane]);
        }
    }
}
