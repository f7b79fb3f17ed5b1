//! A vector of a convolution or a transposed one.

use polyblas_backend::{Call, Result};

use super::{Check, Fields, invalid};
use crate::cases::joined;

pub(super) fn checks(fields: &Fields) -> Result<Vec<Check>> {
    let (op, is_transposed) = match fields.word("op")? {
        "conv" => ("conv", false),
        "conv_transpose" => ("conv_transpose", true),
        _ => return Err(invalid(r#""op" is not "conv", "conv_transpose" or "gemm""#)),
    };
    let (shape, y_shape) = (fields.sizes("shape")?, fields.sizes("y_shape")?);
    let windows = format!("groups={} {}", fields.size("groups")?, fields.windows()?);
    let mut layer =
        format!("{} filters={} {windows}", fields.per_axis("shape")?, fields.size("filters")?);
    if is_transposed && fields.has("output_pad") {
        layer += &format!(" {}", fields.per_axis("output_pad")?);
    }
    let operands = format!("{op} f32 {layer}").parse::<Call>()?.operands();
    let (w_shape, output) = (operands[1].layout.shape(), operands[2].layout.shape());
    let (x, w) = (fields.numbers("x", &shape)?, ("w", fields.numbers("w", w_shape)?));

    let (mut forward, mut inputs) = (layer.clone(), vec![("x", x.clone()), w.clone()]);
    if fields.has("bias") {
        forward += " bias=per_filter";
        inputs.push(("bias", fields.numbers("bias", &output[1..2])?));
    }
    let y = ("y", fields.numbers("y", &y_shape)?);
    let mut checks = Vec::from(
        [forward.clone(), forward + " w=packed"]
            .map(|problem| Check::new(op, &problem, inputs.clone(), vec![y.clone()])),
    );

    // The gradients of a transposed layer are passes of the convolution from its output to its input.
    let (data_op, [x_name, dy_name, dx_name]) = match is_transposed {
        true => ("conv", ["dy", "x", "y"]),
        false => ("conv_backward_data", ["x", "dy", "dx"]),
    };
    if is_transposed {
        let (output, counts) = (joined(output, "x"), joined(&shape[2..], "x"));
        layer = format!("shape={output} filters={} {windows} windows={counts}", shape[1]);
    }
    let dy = || fields.numbers("dy", &y_shape).map(|values| (dy_name, values));
    if fields.has("dx") {
        let dx = (dx_name, fields.numbers("dx", &shape)?);
        checks.push(Check::new(data_op, &layer, vec![dy()?, w], vec![dx]));
    }
    if fields.has("dw") {
        let dw = ("dw", fields.numbers("dw", w_shape)?);
        checks.push(Check::new(
            "conv_backward_weights",
            &layer,
            vec![(x_name, x), dy()?],
            vec![dw],
        ));
    }
    Ok(checks)
}
