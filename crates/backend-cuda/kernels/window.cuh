// The geometry of pooling, on tensors seen as N, C, D, H, W.

#define EACH_AXIS(axis) _Pragma("unroll") for (int axis = 0; axis < 3; axis++)

// Window `o` has taps at o·stride − pad_lo + t·dilation, for t below the kernel's size.
struct Axis {
    i64 input, output, kernel, pad_lo;
    // The input with the padding at both ends.
    i64 padded;
    Divisor stride, dilation;
    // The gcd of the stride and the dilation, the dilation over it, and the inverse of the stride over it modulo that.
    Divisor common, period;
    i64 inverse;
    // An adaptive axis has none of the above but its lengths, which these divide by.
    Divisor inputs, outputs;
    u32 is_adaptive, unused;
};

// The taps that fall on real elements: `count` of them, from `first` on.
template <class I> struct Taps {
    I first, count;
};

// The parts of `to` that overlap part `index` of `from`, when both cut one length evenly. They are the inputs of an
// adaptive window, and the other way round the windows of an input.
template <class I> INLINE Taps<I> overlapping(I index, const Divisor& from, const Divisor& to) {
    const I first = quotient(I(index * I(to.value)), from);
    return {first, quotient_up(I((index + 1) * I(to.value)), from) - first};
}

// `start` and `limit` count from the start of the padding.
template <class I> INLINE I taps_before(const Axis& axis, I start, I limit) {
    return lesser(I(axis.kernel), quotient_up(greater(I(limit - start), I(0)), axis.dilation));
}

template <class I> INLINE Taps<I> real_taps(const Axis& axis, I window) {
    const I start = window * I(axis.stride.value), pad = I(axis.pad_lo);
    const I skipped = taps_before(axis, start, pad);
    I first = start + skipped * I(axis.dilation.value) - pad;
    I count = taps_before(axis, start, pad + I(axis.input)) - skipped;
    if (axis.is_adaptive) {
        const Taps<I> taps = overlapping(window, axis.outputs, axis.inputs);
        first = taps.first, count = taps.count;
    }
    return {first, count};
}

// One axis's factor of an average's divisor. It is 1 for a window with no tap, whose sum is 0.
template <class I> INLINE I counted_taps(const Axis& axis, I window, bool counts_padding) {
    if (axis.is_adaptive) return overlapping(window, axis.outputs, axis.inputs).count;
    const I start = window * I(axis.stride.value);
    const I from = counts_padding ? 0 : I(axis.pad_lo), to = counts_padding ? I(axis.padded) : from + I(axis.input);
    return greater(I(taps_before(axis, start, to) - taps_before(axis, start, from)), I(1));
}

// An average's divisor. The product of three 64-bit counts can overflow a float.
INLINE Scalar tap_count(int d, int h, int w) { return Scalar(d) * Scalar(h) * Scalar(w); }
INLINE double tap_count(i64 d, i64 h, i64 w) { return double(d) * double(h) * double(w); }

struct Tensor {
    u64 address;
    i64 strides[5];
};

// What the threads share out. A cell is one position in LANES channels, `groups` apart, so that the window's
// arithmetic is done once for all of them.
struct Cells {
    i64 count, channels;
    Divisor groups, sizes[3];
    // Whether neighbouring cells differ in their channels, and not in their last axis.
    u32 channels_last, unused;
};

template <class I> struct Cell {
    I batch, at[3], channels[LANES];
    // Lanes past the last channel repeat the first lane's loads, and store nothing.
    bool is_live[LANES];

    INLINE Cell(I index, const Cells& cells) {
        I group = cells.channels_last ? split(index, cells.groups) : 0;
        EACH_AXIS(axis) at[2 - axis] = split(index, cells.sizes[2 - axis]);
        if (!cells.channels_last) group = split(index, cells.groups);
        batch = index;
        EACH_LANE(lane) {
            const I channel = group + lane * I(cells.groups.value);
            is_live[lane] = channel < I(cells.channels);
            channels[lane] = is_live[lane] ? channel : group;
        }
    }

    // The element of a lane's plane that lies `offset` from its start.
    template <class T> INLINE T& of(const Tensor& tensor, int lane, I offset) const {
        return global<T>(tensor.address, batch * I(tensor.strides[0]) + channels[lane] * I(tensor.strides[1]) + offset);
    }
};

template <class I> INLINE I plane_offset(const Tensor& tensor, I d, I h, I w) {
    return d * I(tensor.strides[2]) + h * I(tensor.strides[3]) + w * I(tensor.strides[4]);
}

template <class I> INLINE I plane_index(const Axis (&axes)[3], I d, I h, I w) {
    return (d * I(axes[1].input) + h) * I(axes[2].input) + w;
}

// The parameters of both passes. A tensor at address 0 is absent.
struct Pooling {
    Cells cells;
    Axis axes[3];
    // The forward pass reads x and writes y. The backward pass reads y's gradient and writes x's.
    Tensor x, y, indices;
    u32 has_long_indices, counts_padding;
    // The base-2 logarithm of how many threads share a window, along each axis.
    u32 team[3], unused;
};
