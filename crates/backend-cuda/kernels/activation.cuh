// The activations. NaN stays NaN, and the infinities give the limits.

// No activation and ReLU are clamps too.
enum Curve : u32 { CLAMP, GELU, GELU_TANH, SILU };

struct Activation {
    double low, high;
    Curve curve;
    u32 unused;
};

// Each is x times a gate from 0 to 1, in a form that does not cancel for a negative x. One copy serves every kernel,
// since erfc and exp are long.
OUTLINE Scalar gated(Scalar x, Curve curve) {
    // (1 + tanh(z)) / 2 is the logistic function of 2z.
    const Scalar cubic = x * (Scalar(1.5957691216057308) + Scalar(1.5957691216057308 * 0.044715) * x * x);
    const Scalar gate = curve == GELU ? erfc(x * Scalar(-0.7071067811865476)) / 2  //
                                      : 1 / (1 + exp(curve == SILU ? -x : -cubic));
    return gate == 0 ? Scalar(0) : x * gate;
}

INLINE Scalar activated(Scalar x, const Activation& by) {
    return by.curve == CLAMP ? lesser(greater(x, Scalar(by.low)), Scalar(by.high)) : gated(x, by.curve);
}

// The end of a product.
struct Terms {
    Scalar sum;
    Element y, bias;

    INLINE Element finish(Scalar beta, const Activation& by) const {
        return narrow(activated(sum + beta * widen(y) + widen(bias), by));
    }
};
