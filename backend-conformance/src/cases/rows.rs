//! Softmax and the norms.

use super::Cases;

/// Around the multiples of a vector, and of four.
const LENGTHS: [usize; 16] = [1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65, 130];

const SOFTMAXES: [&str; 9] = [
    "",
    "scale=0.125",
    "scale=-3",
    "scale=0",
    "scale=1e30",
    "mask=causal",
    "scale=0.3 mask=causal",
    "mask=n",
    "scale=2.5 mask=0,1",
];
const NORMS: [&str; 5] = [
    "",
    "bias=per_column",
    "bias=per_column eps=1e-12",
    "eps=1e-37",
    "eps=0.5 incgain=-2 bias=per_column incbias=3",
];

pub(super) fn add(cases: &mut Cases) {
    for (op, options) in [("softmax", &SOFTMAXES[..]), ("layer_norm", &NORMS), ("rms_norm", &NORMS)]
    {
        for option in options {
            cases.always(&format!("{op} m=3 n=37 {option}"));
            for n in LENGTHS {
                let (m, place) =
                    (cases.pick(&[1, 2, 5, 19]), cases.pick(&["", "", "in_place=true"]));
                cases.sweep(&format!("{op} m={m} n={n} {option} {place}"));
            }
            for _ in 0..4 {
                let shape @ [batch, m, n] = [cases.size(1, 3), cases.size(1, 9), cases.size(1, 40)];
                let (x, y) = (cases.strided("x", shape, true), cases.strided("y", shape, false));
                let x = cases.pick::<&str>(&[&x, &x, "x=t", "in_place=true"]);
                let option = if *option == "mask=n" {
                    cases.strided("mask", shape, true)
                } else {
                    option.to_string()
                };
                cases.sweep(&format!("{op} m={m} n={n} batch={batch} {x} {y} {option}"));
            }
            // A long row is taken in pieces, from where it lies or from a copy.
            let form = cases.pick(&["", "in_place=true", "x=t", "y=t", "y=t in_place=true"]);
            cases.runs_if_full(&format!("{op} m=2 n=9001 {option} {form}"), 4);
        }
        cases.always(&format!("{op} m=9 n=1"));
        cases.always(&format!("{op} m=4 n=70 batch=2 ldy=75 in_place=true"));
        cases.runs(&format!("{op} m=1 n=4500"), 3);
        cases.add(&format!("{op} m=301 n=211"));
        cases.together(&format!("{op} m=5 n=220"));
        cases.far_apart(&format!("{op} m=3 n=4 x=2147483659,1 y=-2147483693,1"));
    }
    // Rows that see nothing, and the last steps of a decoder.
    cases.always("softmax m=9 n=5 mask=causal");
    cases.always("softmax m=2 n=70 batch=3 scale=0.125 mask=causal in_place=true");
    cases.always("softmax m=40 n=2 batch=2 mask=n mask_batch=0");
}
