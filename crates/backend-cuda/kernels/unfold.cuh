// A tensor seen as one matrix for each group, whose rows and columns each count through four of its axes.

// Offsets into the padding may wrap, since they are not followed.
template <class I> struct Wrapping {
    typedef u32 Type;
};
template <> struct Wrapping<i64> {
    typedef u64 Type;
};

// The rows or the columns: a leading axis, which holds images or channels, and three spatial ones.
struct Side {
    Divisor lead, sizes[3];
    i64 lead_stride, strides[3];
    // How far a step along each spatial axis moves in the padded tensor.
    i64 steps[3];
    // Whether neighbours differ in the leading axis, and not in the last.
    u32 lead_is_inner, unused;
};

struct Unfolded {
    u64 address;
    // The offset of the padding's corner.
    i64 corner, group_stride;
    Side sides[2];
    // The padding before the real elements, which may be negative, and their number.
    i64 pads[3], lengths[3];
};

// One row or column.
template <class I> struct Line {
    using U = typename Wrapping<I>::Type;
    I lead, at[3];

    INLINE void seek(const Side& side, I index) {
        lead = side.lead_is_inner ? split(index, side.lead) : 0;
        EACH_AXIS(axis) at[2 - axis] = split(index, side.sizes[2 - axis]);
        lead += index;
    }

    INLINE U offset(const Side& side) const {
        U sum = U(lead) * U(side.lead_stride);
        EACH_AXIS(axis) sum += U(at[axis]) * U(side.strides[axis]);
        return sum;
    }
};

// Whether a row and a column meet at an element, and not in the padding.
template <class I> INLINE bool is_real(const Unfolded& tensor, const Line<I>& row, const Line<I>& column) {
    using U = typename Wrapping<I>::Type;
    bool is_inside = true;
    EACH_AXIS(axis) {
        const U from_row = U(row.at[axis]) * U(tensor.sides[0].steps[axis]) - U(tensor.pads[axis]);
        is_inside &= from_row + U(column.at[axis]) * U(tensor.sides[1].steps[axis]) < U(tensor.lengths[axis]);
    }
    return is_inside;
}

template <class I> INLINE Element& element(const Unfolded& tensor, I group, const Line<I>& row, const Line<I>& column) {
    using U = typename Wrapping<I>::Type;
    const U start = U(tensor.corner) + U(group) * U(tensor.group_stride);
    return global<Element>(tensor.address, I(start + row.offset(tensor.sides[0]) + column.offset(tensor.sides[1])));
}
