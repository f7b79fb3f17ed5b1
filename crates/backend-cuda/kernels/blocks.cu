// Quantised weights, which are widened exactly as they are read. Only the f32 module has these kernels.

enum Format : u32 { Q8_0, Q4_0, Q4_K, Q6_K };

// The weights of a run have one scale.
constexpr int RUN = 16;

// The rows that a packed panel interleaves.
constexpr int PANEL = 16;

struct Blocks {
    u64 address;
    i64 row_bytes, block_bytes, packed_rows;
    Format format;
    u32 unused;
};

template <class I> struct Block {
    u64 address;
    I start;
    int spread, lane;

    INLINE Block(const Blocks& p, I row, I index) : address(p.address) {
        spread = row < I(p.packed_rows) ? PANEL : 1;
        lane = int(row) & (spread - 1);
        start = (row - lane) * I(p.row_bytes) + spread * index * I(p.block_bytes);
    }

    INLINE int of_field(int field, int size, int byte) const {
        return global<unsigned char>(address, start + spread * field + lane * size + byte);
    }

    INLINE float half(int at) const {
        return f16_to_f32((unsigned short)(of_field(at, 2, 0) | of_field(at, 2, 1) << 8));
    }

    // Byte `at` of the fields of four that begin at `first`.
    INLINE int byte(int first, int at) const { return of_field(first + (at & ~3), 4, at & 3); }
};

template <class Use, class Level> INLINE void widen_run(Use use, float scale, float min, Level level) {
#pragma unroll 4
    for (int i = 0; i < RUN; i++) use(i, scale * float(level(i)) - min);
}

// Calls `use(i, weight)` on the weights of a run of a row.
template <class I, class Use> INLINE void for_each_weight(const Blocks& p, I row, I run, Use use) {
    const int shift = p.format == Q8_0 || p.format == Q4_0 ? 1 : 4, own = int(run) & ((1 << shift) - 1);
    const Block<I> block(p, row, run >> shift);
    if (p.format == Q8_0) {
        widen_run(use, block.half(0), 0, [&](int i) { return (signed char)block.byte(2, RUN * own + i); });
    } else if (p.format == Q4_0) {
        widen_run(use, block.half(0), 0, [&](int i) { return (block.byte(2, i) >> 4 * own & 15) - 8; });
    } else if (p.format == Q4_K) {
        const int group = own / 2;
        const auto factor = [&](int is_min) {
            const int six = block.byte(4, 4 * is_min + group % 4);
            const int whole = group < 4 ? six & 63 : (block.byte(12, group % 4) >> 4 * is_min & 15) | six >> 6 << 4;
            return block.half(2 * is_min) * float(whole);
        };
        const int first = 32 * (group / 2) + RUN * (own % 2);
        widen_run(use, factor(0), factor(1), [&](int i) { return block.byte(16, first + i) >> 4 * (group % 2) & 15; });
    } else {
        const int side = own / 8, within = own % 8;
        widen_run(use, block.half(208) * float((signed char)block.byte(192, own)), 0, [&](int i) {
            const int low = block.byte(0, 64 * side + RUN * (within % 4) + i) >> 4 * (within / 4) & 15;
            const int high = block.byte(128, 32 * side + RUN * (within % 2) + i) >> 2 * (within / 2) & 3;
            return (low | high << 4) - 32;
        });
    }
}

struct Widening {
    Blocks blocks;
    // One row of weights for each team, and its runs from the first.
    Teams teams;
    i64 first_row, first_run, runs;
    // Dense rows.
    u64 tile;
};

template <class I> INLINE void widen_blocks(const Widening& p) {
    for_each_row<I>(p.teams, [&](const Member<I>& own) {
        own.share(I(p.runs), [&](I run) {
            const I first = (own.row.inner * I(p.runs) + run) * RUN;
            for_each_weight<I>(p.blocks, I(p.first_row) + own.row.inner, I(p.first_run) + run,
                               [&](int i, float weight) { global<float>(p.tile, first + i) = weight; });
        });
    });
}
ENTRIES(widen_blocks, Widening)

struct FewRows {
    Blocks blocks;
    // By matrix and column of C.
    Teams teams;
    Strided a, c;
    // At most LANES rows.
    i64 rows, runs;
    double alpha, beta;
};

template <class I> INLINE void multiply_blocks(const FewRows& p) {
    for_each_row<I>(p.teams, [&](const Member<I>& own) {
        const I matrix = own.row.middle, column = own.row.inner;
        float sums[LANES] = {};
        own.share(I(p.runs), [&](I run) {
            for_each_weight<I>(p.blocks, column, run, [&](int i, float weight) {
                EACH_LANE(row) {
                    if (row < p.rows) sums[row] += Point<I>{matrix, row, run * RUN + i}.template of<float>(p.a) * weight;
                }
            });
        });
        EACH_LANE(row) {
            if (row >= p.rows) continue;
            const float product = float(p.alpha) * own.total(sums[row]);
            if (!own.is_live || own.rank != 0) continue;
            float& c = Point<I>{matrix, row, column}.template of<float>(p.c);
            c = p.beta == 0 ? product : product + float(p.beta) * c;
        }
    });
}
ENTRIES(multiply_blocks, FewRows)
