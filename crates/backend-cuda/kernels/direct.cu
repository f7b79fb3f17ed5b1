// The product of unfolded tensors without cuBLAS, for groups too thin to pay for their patches.
//
// A cell is one row of the output in LANES channels, and a channel is a column of a group. If the cells are too few to
// fill the device, several threads take a share of each sum, and a second kernel adds the shares in order.

struct Direct {
    // output = patches · weights. They count their common sides in the same order.
    Unfolded patches, weights, output;
    // Shares, rows and sets of channels if `channels_last`, and otherwise the reverse.
    Walk threads;
    i64 rows, depth, channels, sets, shares;
    Divisor columns;
    // Scalars, by share, lane, row and set.
    u64 partials;
    // By group, row and column. At address 0 it is absent.
    Strided bias;
    double beta;
    Activation activation;
    u32 channels_last, unused;
};

template <class I> struct Share {
    I number, cell, groups[LANES];
    Line<I> row, columns[LANES];
    // Lanes past the last channel repeat the first lane's loads, and store nothing.
    bool is_live[LANES];

    INLINE Share(const Direct& p, I index) {
        const Point<I> at = locate(index, p.threads);
        const I set = p.channels_last ? at.inner : at.outer;
        number = p.channels_last ? at.outer : at.inner;
        cell = at.middle * I(p.sets) + set;
        row.seek(p.patches.sides[0], at.middle);
        EACH_LANE(lane) {
            is_live[lane] = set + lane * I(p.sets) < I(p.channels);
            groups[lane] = is_live[lane] ? set + lane * I(p.sets) : set;
            columns[lane].lead = split(groups[lane], p.columns);
            EACH_AXIS(axis) columns[lane].at[axis] = 0;
        }
    }

    INLINE Scalar& partial(const Direct& p, I share, int lane) const {
        return global<Scalar>(p.partials, (share * LANES + lane) * I(p.rows) * I(p.sets) + cell);
    }

    INLINE void write(const Direct& p, const Scalar (&sums)[LANES]) const {
        const Scalar beta = Scalar(p.beta);
        Terms terms[LANES] = {};
        EACH_LANE(lane) {
            terms[lane].sum = sums[lane];
            if (beta != 0) terms[lane].y = element(p.output, groups[lane], row, columns[lane]);
            const Point<I> at = {groups[lane], 0, columns[lane].lead};
            if (p.bias.address) terms[lane].bias = at.template of<Element>(p.bias);
        }
        EACH_LANE(lane) {
            if (is_live[lane]) element(p.output, groups[lane], row, columns[lane]) = terms[lane].finish(beta, p.activation);
        }
    }
};

template <class I> INLINE void direct(const Direct& p) {
    const I step = I(gridDim.x) * THREADS;
#pragma unroll 1
    for (I index = I(blockIdx.x) * THREADS + I(threadIdx.x); index < I(p.threads.count); index += step) {
        const Share<I> own(p, index);
        Scalar sums[LANES] = {};
#pragma unroll 1
        for (I term = own.number; term < I(p.depth); term += I(p.shares)) {
            Line<I> tap;
            tap.seek(p.patches.sides[1], term);
            if (!is_real(p.patches, own.row, tap)) continue;
            EACH_LANE(lane) {
                sums[lane] += widen(element(p.patches, own.groups[lane], own.row, tap)) *
                              widen(element(p.weights, own.groups[lane], tap, own.columns[lane]));
            }
        }
        if (p.shares == 1) {
            own.write(p, sums);
        } else {
            EACH_LANE(lane) own.partial(p, own.number, lane) = sums[lane];
        }
    }
}
ENTRIES(direct, Direct)

// It has one thread for each cell.
template <class I> INLINE void add_shares(const Direct& p) {
    const I step = I(gridDim.x) * THREADS;
#pragma unroll 1
    for (I index = I(blockIdx.x) * THREADS + I(threadIdx.x); index < I(p.threads.count); index += step) {
        const Share<I> own(p, index);
        Scalar sums[LANES] = {};
#pragma unroll 4
        for (I share = 0; share < I(p.shares); share++) EACH_LANE(lane) sums[lane] += own.partial(p, share, lane);
        own.write(p, sums);
    }
}
ENTRIES(add_shares, Direct)
