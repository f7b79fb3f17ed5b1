use polyblas::Call;
use polyblas::backend::{Op, PoolGeometry};

/// All that a call says, in words that owe nothing to the reader and printer of op lines.
pub fn meaning(call: &Call) -> String {
    let options = match call.op() {
        Op::Gemm(gemm) => format!(
            " bias {:?} relu {} tf32 {} packed {}",
            gemm.bias().map(|(axis, _)| axis),
            gemm.relu(),
            gemm.allows_tf32(),
            gemm.b_is_packed()
        ),
        Op::Pool(pool) => windows(pool.geometry()),
        Op::PoolBackward(pool) => windows(pool.geometry()),
        // The other ops of 0.1.0 have no options.
        _ => String::new(),
    };
    let (op, dtype) = (call.op().name(), call.dtype());
    let mut words = format!("{op} of {dtype}, scalars {} {}{options}", call.alpha(), call.beta());
    for operand in call.operands() {
        let (shape, strides) = (operand.layout.shape(), operand.layout.strides());
        words += &format!("; {} {} {shape:?} by {strides:?}", operand.name, operand.dtype);
    }
    words
}

fn windows(geometry: &PoolGeometry) -> String {
    let axes = geometry.axes().iter();
    let axes = axes.map(|axis| [axis.kernel, axis.stride, axis.dilation, axis.pad_lo, axis.pad_hi]);
    format!(" {:?} {:?} {:?}", geometry.kind(), geometry.rounding(), Vec::from_iter(axes))
}
