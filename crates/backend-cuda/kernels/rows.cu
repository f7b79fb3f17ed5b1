// Softmax and the norms. A team passes over its row several times, and x may be y.

struct Rows {
    Teams teams;
    // By matrix, row and column. The third is the mask or the gain. At address 0 an operand is absent.
    Strided x, y, third, bias;
    i64 columns;
    // Softmax: row i sees the columns before `i + first_hidden`, and logits count in `unit`s, so that none overflows.
    i64 first_hidden;
    double scale, unit;
    double eps;
    u32 is_rms, unused;
};

template <class I> INLINE Element& cell(const Strided& operand, const Member<I>& own, I column) {
    return Point<I>{own.row.middle, own.row.inner, column}.template of<Element>(operand);
}

template <class I> INLINE void softmax(const Rows& p) {
    const Scalar unit = Scalar(p.unit), scale = Scalar(p.scale) * unit;
    for_each_row<I>(p.teams, [&](const Member<I>& own) {
        const I visible = lesser(I(p.columns), I(own.row.inner + I(p.first_hidden)));
        const auto logit = [&](I column) {
            const Scalar added = p.third.address ? widen(cell(p.third, own, column)) : 0;
            return scale * widen(cell(p.x, own, column)) + unit * added;
        };
        Scalar max = -infinity(), sum = 0;
        own.share(visible, [&](I column) { max = greater(max, logit(column)); });
        max = own.greatest(max);
        if (max == -infinity()) max = 0;
        const auto power = [&](I column) { return exp((logit(column) - max) / unit); };
        own.share(visible, [&](I column) { sum += power(column); });
        sum = own.total(sum);
        own.share(I(p.columns), [&](I column) {
            cell(p.y, own, column) = narrow(column < visible && sum != 0 ? power(column) / sum : 0);
        });
    });
}
ENTRIES(softmax, Rows)

template <class I> INLINE void normalise(const Rows& p) {
    const I columns = I(p.columns);
    for_each_row<I>(p.teams, [&](const Member<I>& own) {
        const auto x = [&](I column) { return widen(cell(p.x, own, column)); };
        // Distances from the first value do not cancel when the mean dwarfs the deviation.
        const Scalar first = p.is_rms || !own.is_live ? 0 : x(0);
        Scalar largest = 1, mean = 0, squares = 0;
        own.share(columns, [&](I column) { largest = greater(largest, greater(x(column), -x(column))); });
        // In this unit no square overflows. An infinity makes it 0, and the row NaN.
        const Scalar unit = Scalar(1 / __longlong_as_double(__double_as_longlong(own.greatest(largest)) & 0x7ff0000000000000));
        const auto distance = [&](I column) { return x(column) * unit - first * unit; };
        if (!p.is_rms) {
            own.share(columns, [&](I column) { mean += distance(column); });
            mean = own.total(mean) / Scalar(columns);
        }
        own.share(columns, [&](I column) { squares += (distance(column) - mean) * (distance(column) - mean); });
        const Scalar variance = own.total(squares) / Scalar(columns) + Scalar(p.eps) * unit * unit;
        const Scalar inverse = 1 / sqrt(greater(variance, Scalar(0x1p-126)));
        own.share(columns, [&](I column) {
            const Scalar bias = p.bias.address ? widen(cell(p.bias, own, column)) : 0;
            cell(p.y, own, column) = narrow((distance(column) - mean) * inverse * widen(cell(p.third, own, column)) + bias);
        });
    });
}
ENTRIES(normalise, Rows)
