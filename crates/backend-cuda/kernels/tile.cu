// Moves a tile of an unfolded tensor to or from the dense matrices that cuBLAS multiplies.

// How many rows a thread visits, so that it finds its columns only once for all of them.
constexpr int ROWS_EACH = 8;

struct Transfer {
    Unfolded tensor;
    // Groups, runs of rows, and sets of LANES columns.
    Walk cells;
    // The tile's first group, row and column, and its number of rows and columns.
    i64 first[3], rows, columns;
    // These count from the tile's corner. A bias at address 0 is absent.
    Strided matrices, bias;
    double beta;
    Activation activation;
    // Whether `gather` writes Scalars.
    u32 widens, unused;
};

template <class I> struct TilePoint {
    Point<I> in_tile;
    I group;
    const Line<I>&row, &column;
};

// Calls `use(point, load(point))` on this thread's points, as `for_each_point` does.
template <class I, class Load, class Use> INLINE void for_each_in_tile(const Transfer& p, Load load, Use use) {
#pragma unroll 1
    for (I index = I(blockIdx.x) * THREADS + I(threadIdx.x); index < I(p.cells.count); index += I(gridDim.x) * THREADS) {
        const Point<I> cell = locate(index, p.cells);
        const auto is_live = [&](int lane) { return cell.inner + lane * I(p.cells.inner.value) < I(p.columns); };
        const auto own = [&](int lane) { return cell.inner + (is_live(lane) ? lane * I(p.cells.inner.value) : 0); };
        Line<I> row, columns[LANES];
        EACH_LANE(lane) columns[lane].seek(p.tensor.sides[1], I(p.first[2]) + own(lane));
        const I end = lesser(I((cell.middle + 1) * ROWS_EACH), I(p.rows));
#pragma unroll 1
        for (I down = cell.middle * ROWS_EACH; down < end; down++) {
            row.seek(p.tensor.sides[0], I(p.first[1]) + down);
            const auto point = [&](int lane) {
                return TilePoint<I>{{cell.outer, down, own(lane)}, I(p.first[0]) + cell.outer, row, columns[lane]};
            };
            decltype(load(point(0))) values[LANES];
            EACH_LANE(lane) values[lane] = load(point(lane));
            EACH_LANE(lane) {
                if (is_live(lane)) use(point(lane), values[lane]);
            }
        }
    }
}

template <class I> INLINE void gather_tile(const Transfer& p) {
    const auto load = [&](const TilePoint<I>& at) {
        return is_real(p.tensor, at.row, at.column) ? element(p.tensor, at.group, at.row, at.column) : Element(0);
    };
    for_each_in_tile<I>(p, load, [&](const TilePoint<I>& at, Element value) {
        if (sizeof(Element) == 2 && p.widens) {
            at.in_tile.template of<Scalar>(p.matrices) = widen(value);
        } else {
            at.in_tile.template of<Element>(p.matrices) = value;
        }
    });
}
ENTRIES(gather_tile, Transfer)

// The matrices hold Scalars, and the tensor has no padding.
template <class I> INLINE void scatter_tile(const Transfer& p) {
    const Scalar beta = Scalar(p.beta);
    const auto load = [&](const TilePoint<I>& at) {
        Terms terms = {at.in_tile.template of<Scalar>(p.matrices), 0, 0};
        if (beta != 0) terms.y = element(p.tensor, at.group, at.row, at.column);
        if (p.bias.address) terms.bias = at.in_tile.template of<Element>(p.bias);
        return terms;
    };
    for_each_in_tile<I>(p, load, [&](const TilePoint<I>& at, const Terms& terms) {
        element(p.tensor, at.group, at.row, at.column) = terms.finish(beta, p.activation);
    });
}
ENTRIES(scatter_tile, Transfer)
