//! oneDNN's convolutions, activations, softmaxes and norms.

use super::*;

/// A record, from its primitive to its problem. An `@` stands for the fields of a plain f32 tensor.
fn record(fields: &str) -> String {
    format!("onednn_verbose,v1,primitive,exec,cpu,{},0.5\n", fields.replace('@', ":f32::blocked:"))
}

#[track_caller]
fn assert_reads(fields: &str, line: &str) {
    let expected: polyblas::Call = line.parse().unwrap();
    assert_eq!(calls(&log(record(fields))), [format!("1 {expected}")]);
}

#[test]
fn convolutions() {
    let (plain, last) = (
        "src@abcd::f0 wei@abcd::f0 bia:undef::undef::: dst@abcd::f0",
        "src@acdb::f0 wei@Acdb16a::f0 bia@a::f0 dst@acdb::f0",
    );
    let (direct, windows) = ("alg:convolution_direct", "ih9oh4kh3sh2dh0ph0_iw8ow8kw3sw1dw1pw2");
    let layer = "shape=2x4x9x8 filters=6 kernel=3x3 stride=2x1 dilation=1x2 pad=0x2";
    for (pass, op) in [
        ("forward_training", "conv"),
        ("backward_data", "conv_backward_data"),
        ("backward_weights", "conv_backward_weights"),
    ] {
        assert_reads(
            &format!("convolution,jit,{pass},{plain},,{direct},mb2_ic4oc6_{windows}"),
            &format!("{op} f32 {layer}"),
        );
    }
    assert_reads(
        &format!(
            "convolution,jit,forward_inference,{last},attr-post-ops:sum+eltwise_swish:1,{direct},mb2_ic4oc6_{windows}"
        ),
        &format!("conv f32 {layer} layout=nhwc w=packed bias=per_filter beta=1 activation=silu"),
    );
    assert_reads(
        &format!(
            "convolution,jit,forward_inference,src@aBcd8b::f0 wei@Abcde8a::f0 dst@aBcd8b::f0,attr-post-ops:eltwise_clip:0:6,{direct},g2mb2_ic4oc6_{windows}"
        ),
        &format!("conv f32 {layer} groups=2 layout=nhwc w=packed activation=clamp:0:6"),
    );
    assert_reads(
        "deconvolution,conv,forward_inference,src@abc::f0 wei@bac::f0 dst@abc::f0,,alg:deconvolution_direct,mb1_ic8oc4_iw5ow10kw3sw2dw0pw1",
        "conv_transpose f32 shape=1x8x5 filters=4 kernel=3 stride=2 pad=1 output_pad=1",
    );
    let uneven = record(&format!(
        "convolution,jit,forward_training,{plain},,{direct},g4mb2_ic4oc6_{windows}"
    ));
    assert!(refusal(&uneven).contains("g=4 does not divide both ic=4 and oc=6"));
}

#[test]
fn activations_softmaxes_and_norms() {
    let (old, new) = ("data_f32::blocked:abc:f0 diff_undef::undef::f0", "src@abc::f0 dst@abc::f0");
    for (fields, line) in [
        (
            format!("eltwise,jit,forward_training,{old},,alg:eltwise_gelu_erf alpha:0 beta:0"),
            "activate f32 n=24 activation=gelu",
        ),
        (
            format!("softmax,jit,forward_inference,{new},,alg:softmax_accurate axis:2"),
            "softmax f32 m=6 n=4",
        ),
        (
            format!("softmax,ref,forward_inference,{old},,alg:softmax axis:1"),
            "softmax f32 m=4 n=3 batch=2 x=t y=t",
        ),
        (
            format!(
                "layer_normalization,jit,forward_inference,{new} stats:undef::undef:::,,flags:CH"
            ),
            "layer_norm f32 m=6 n=4 bias=per_column",
        ),
        (
            format!("layer_normalization,jit,forward_training,{old},,flags:S"),
            "layer_norm f32 m=6 n=4 bias=per_column",
        ),
        (
            format!("layer_normalization,jit,forward_inference,{new},,flags:CM"),
            "rms_norm f32 m=6 n=4",
        ),
    ] {
        assert_reads(&format!("{fields},2x3x4"), line);
    }
    let unreplayable = [
        format!("eltwise,jit,forward_training,{old},,alg:eltwise_relu alpha:0.1 beta:0"),
        format!("softmax,jit,forward_inference,{new},,alg:softmax_log axis:2"),
        format!("softmax,jit,backward_data,{new},,alg:softmax_accurate axis:2"),
        format!("layer_normalization,jit,forward_inference,{new},,flags:GCH"),
    ];
    let log = log(unreplayable.map(|fields| record(&format!("{fields},2x3x4"))).concat() + SGEMM);
    assert_eq!(
        names(&log.tally.skipped),
        [
            "eltwise_relu of f32",
            "log softmax",
            "softmax gradient",
            "layer_normalization by given statistics"
        ]
    );
    let past_the_end =
        record(&format!("softmax,jit,forward_inference,{new},,alg:softmax_accurate axis:3,2x3x4"));
    assert!(refusal(&past_the_end).contains("the axis is 3, but there are 3"));
}
