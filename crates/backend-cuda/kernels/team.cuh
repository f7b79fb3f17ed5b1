// Teams: the neighbouring threads of a block that share one row.

struct Teams {
    // One point for each row.
    Walk rows;
    // A team has 2^shift threads.
    u32 shift, unused;
};

template <class I> struct Member {
    Point<I> row;
    I rank, size;
    // Teams past the last row have no work, but reach every barrier.
    bool is_live;

    // Calls `visit` on this thread's share of `count` items.
    template <class Visit> INLINE void share(I count, Visit visit) const {
        for (I item = rank; is_live && item < count; item += size) visit(item);
    }

    // Gives every member the same fold of their values, in a fixed order.
    template <class Fold> INLINE Scalar fold(Scalar own, Fold fold) const {
        __shared__ Scalar values[THREADS];
        const int thread = threadIdx.x;
        __syncthreads();
        values[thread] = own;
#pragma unroll 1
        for (int half = int(size) / 2; half > 0; half /= 2) {
            __syncthreads();
            if (rank < half) values[thread] = fold(values[thread], values[thread + half]);
        }
        __syncthreads();
        return values[thread - rank];
    }

    INLINE Scalar total(Scalar own) const {
        return fold(own, [](Scalar a, Scalar b) { return a + b; });
    }

    INLINE Scalar greatest(Scalar own) const {
        return fold(own, [](Scalar a, Scalar b) { return greater(a, b); });
    }
};

template <class I, class Work> INLINE void for_each_row(const Teams& teams, Work work) {
    const I count = I(teams.rows.count), size = I(1) << teams.shift, each = THREADS >> teams.shift;
#pragma unroll 1
    for (I first = I(blockIdx.x) * each; first < count; first += I(gridDim.x) * each) {
        const I row = first + I(threadIdx.x >> teams.shift);
        work(Member<I>{locate(row < count ? row : first, teams.rows), I(threadIdx.x) & (size - 1), size, row < count});
    }
}
