//! Records of other versions, devices and locales.

use super::*;

/// Each skipped routine, with its time in microseconds.
fn skipped(log: &Log) -> Vec<(&str, Option<u64>)> {
    let microseconds = |logged: &Occurrences| Some((logged.total_seconds()? * 1e6).round() as u64);
    log.tally.skipped.0.iter().map(|(name, logged)| (name.as_str(), microseconds(logged))).collect()
}

fn microseconds(log: &Log) -> Vec<Option<u64>> {
    let time = |group: &Group| Some((group.logged.total_seconds()? * 1e6).round() as u64);
    log.tally.groups.iter().map(time).collect()
}

#[test]
fn mkl_calls_that_cannot_be_replayed_keep_their_time() {
    let log = log(format!(
        "MKL_VERBOSE DGEMM_BATCH(T,N,0x7fa1,0x7fa2,0x7fa3,0x7f 31.00us CNR:OFF Dyn:1 FastMM:1 TID:0  NThr:4
         MKL_VERBOSE DGESVD(A,A,9,9,0x1,9,(ni 2.00ms CNR:OFF Dyn:1 FastMM:1
         MKL_VERBOSE DGEMM_BATCH_64({{N,N}},{{N,N}},{{2,0}},{{5,0}},{{3,0}},0x1,0x1,{{9,0}},0x1,{{9,0}},0x1,0x1,{{9,0}},2,{{2,0}}) 7.00us
         MKL_VERBOSE SGEMM_BATCH_64(N,N,2,5,3,0x1,0x1,2,0x1,3,0x1,0x1,2,1,6) 1,50ms CNR:OFF
         Intel oneMKL ERROR: Parameter 4 was incorrect on entry to SGEMM .
         MKL_VERBOSE SGEMM(N,N,3,-4,5,0x1,0x1,3,0x1,5,0x1,0x1,3) 2.00us CNR:OFF
         {SGEMM}
         Intel MKL ERROR: Parameter 9 was incorrect on entry to cblas_sgemm.
         {SGEMM}\n"
    ));
    assert_eq!(calls(&log), ["1 gemm f32 m=5 n=2 k=3 batch=6", &format!("2 {SGEMM_LINE}")]);
    assert_eq!(microseconds(&log), [Some(1500), Some(5000)]);
    let expected = [
        ("DGEMM_BATCH whose line MKL cut short", Some(31)),
        ("DGESVD", Some(2000)),
        ("DGEMM_BATCH_64 whose sizes MKL prints wrongly", Some(7)),
        ("SGEMM whose arguments MKL refused", Some(2)),
    ];
    assert_eq!(skipped(&log), expected);
}

#[test]
fn mkl_on_a_gpu() {
    let log = log(
        "MKL_VERBOSE Detected GPU0 Intel(R)_Arc Backend:Level_Zero VE:512 Stack:1 maxWGsize:1024
         MKL_VERBOSE oneapi::mkl::blas::dgemm(0x1,ColumnMajor,NonTranspose,Transpose,24,6,12,1,0x2,24,0x3,7,0,0x4,24,0,0,0) 0.00s GPU0
         MKL_VERBOSE oneapi::mkl::blas::sgemm(0x1,RowMajor,Transpose,NonTranspose,2,3,4,0.5,0x2,5,0x3,6,1,0x4,7,0,0,0) 20.00us GPU0
         MKL_VERBOSE oneapi::mkl::blas::row_major::gemm[half,half,float](0x1,NonTranspose,Transpose,2,3,4,1,0x2,4,0x3,4,0,0x4,3,unset) host:9.00us device:5.00us GPU0
         MKL_VERBOSE oneapi::mkl::blas::column_major::gemm[float](0x1,NonTranspose,NonTranspose,2,3,4,1,0x2,2,0x3,4,0,0x4,2,float_to_tf32) mode:float_to_tf32 host:nan device:nan GPU0
         MKL_VERBOSE oneapi::mkl::blas::column_major::gemm[int8_t,int8_t,int32_t](0x1,NonTranspose) 3.00us GPU1
         MKL_VERBOSE oneapi::mkl::blas::ddot(0x1,8,0x2,1,0x3,1,0x4) 0.00s GPU0\n",
    );
    let expected = [
        "1 gemm f64 m=6 n=24 k=12 a=t lda=7",
        "1 gemm f32 m=2 n=3 k=4 a=t lda=5 ldb=6 ldc=7 alpha=0.5 beta=1",
        "1 gemm f32 m=2 n=3 k=4 b=t a_type=f16 b_type=f16",
        "1 gemm f32 m=3 n=2 k=4",
    ];
    assert_eq!(calls(&log), expected);
    assert_eq!(microseconds(&log), [None, Some(20), Some(5), None]);
    let expected = [
        ("oneapi::mkl::blas::column_major::gemm[int8_t,int8_t,int32_t]", Some(3)),
        ("oneapi::mkl::blas::ddot", None),
    ];
    assert_eq!(skipped(&log), expected);
    assert_notes(&log, &["GPU", "fewer bits"]);
}

pub const MKL_DNN: &str = "\
mkldnn_verbose,info,Intel(R) MKL-DNN v0.20.0 (Git Hash 0),Intel(R) AVX2
mkldnn_verbose,exec,convolution,jit:avx2,forward_training,fsrc:nchw fwei:Ohwi8o fbia:x fdst:nChw8c,alg:convolution_direct,mb2_ic3oc8_ih9oh7kh3sh1dh0ph0_iw9ow7kw3sw1dw0pw0,3,25
mkldnn_verbose,exec,pooling,jit:avx,forward_training,fdata:nChw8c fws:nChw8c,alg:pooling_max,mb2ic8_ih8oh4kh3sh2ph0_iw8ow4kw3sw2pw0,0.5
mkldnn_verbose,exec,pooling,nchw_pooling:any,backward_data,fdata:nchw fws:undef,alg:pooling_avg_exclude_padding,mb2ic8_ih8oh4kh2sh2ph0_iw8ow4kw2sw2pw0,0,125
mkldnn_verbose,exec,inner_product,gemm:blas,forward_inference,fsrc:nhwc fwei:hwio fbia:x fdst:nc,,mb2ic96oc10,2
mkldnn_verbose,exec,inner_product,gemm:blas,backward_data,fsrc:nc fwei:oi fbia:undef fdst:nc,,mb2ic96oc10,1
mkldnn_verbose,exec,cpu,inner_product,gemm:jit,forward_inference,src_f32::blocked:ab:f0 wei_f32::blocked:ab:f0 dst_f32::blocked:ab:f0,,mb7ic6oc5,0.75
mkldnn_verbose,exec,cpu,reorder,jit:uni,undef,src_f32::blocked:a:f0 dst_f32::blocked:a:f0,num:1,64,0.004
";

#[test]
fn mkl_dnn_0_and_1() {
    let log = log(MKL_DNN);
    let expected = [
        "1 conv f32 shape=2x3x9x9 filters=8 kernel=3x3 stride=1x1 pad=0x0 layout=nchw y=nhwc w=packed bias=per_filter",
        "1 pool f32 max shape=2x8x8x8 kernel=3x3 stride=2x2 pad=0:1x0:1 rounding=floor layout=nhwc",
        "1 pool_backward f32 avg_exclude_pad shape=2x8x8x8 kernel=2x2 stride=2x2 pad=0x0 rounding=floor layout=nchw",
        "1 gemm f32 m=2 n=10 k=96 bias=per_column",
        "1 gemm f32 m=2 n=96 k=10",
        "1 gemm f32 m=7 n=5 k=6 b=t",
    ];
    assert_eq!(calls(&log), expected);
    assert_eq!(microseconds(&log), [3250, 500, 125, 2000, 1000, 750].map(Some));
    assert_eq!(skipped(&log), [("reorder", Some(4))]);
    assert_notes(&log, &["0.x logs no types", "1.0 logs no scales", "blocked", "workspace"]);
}

/// A record of a product of plain f32 matrices, from its attributes to its problem.
fn product(name: &str, fields: &str) -> String {
    let tensors = "src_f32::blocked:ab:f0 wei_f32::blocked:ab:f0 dst_f32::blocked:ab:f0";
    format!("onednn_verbose,exec,cpu,{name},,undef,{tensors},{fields},0.5\n")
}

#[test]
fn onednn_attributes_keep_their_values() {
    for (name, fields, options, note) in [
        ("gemm_api", ",2x4:4x3", "", None),
        ("gemm_api", "lda:9 attr-oscale:common:-2 ,2x4:4x3", " lda=9 alpha=-2", None),
        (
            "gemm_api",
            "attr-scales:src:common:1e-07 attr-post-ops:sum:1e+07 ,,2x4:4x3",
            " alpha=1e-7 beta=10000000",
            None,
        ),
        (
            "matmul",
            "attr-post-ops:sum:-2.5e+06+eltwise_relu,,2x4:4x3",
            " activation=relu beta=-2500000",
            None,
        ),
        ("matmul", "attr-post-ops:sum:inf,,2x4:4x3", " beta=inf", None),
        (
            "matmul",
            "attr-post-ops:eltwise_relu:1e+10,,2x4:4x3",
            "",
            Some("`eltwise_relu` is left out"),
        ),
        (
            "matmul",
            "attr-post-ops:eltwise_relu:0:0:2 ,,2x4:4x3",
            "",
            Some("`eltwise_relu` is left out"),
        ),
        ("matmul", "oscale:0:nan;,,m2n3k4", "", Some("omits the values of scales")),
        ("matmul", "attr-dropout:any,,2x4:4x3", "", Some("`dropout` is left out")),
    ] {
        let log = log(product(name, fields));
        assert_eq!(calls(&log), [format!("1 gemm f32 m=2 n=3 k=4{options}")]);
        assert_eq!(
            (microseconds(&log), log.tally.notes.0.len()),
            (vec![Some(500)], note.iter().len())
        );
        assert_notes(&log, note.as_slice());
    }
}

#[test]
fn onednn_calls_that_cannot_be_replayed_keep_their_time() {
    let lines = [
        product("matmul", ",,m-9223372036854775808n3k4"),
        product("matmul", ",,*x4:4x3:*x3"),
        product("matmul", ",,2x4:4x3").replace("wei_f32::blocked:ab", "wei:f32::sparse:csr:"),
        product("matmul", ",,2x4:4x3").replace("src_f32::blocked:ab", "src:f32::blocked:ab:*x1"),
    ];
    let expected = [
        ("matmul whose sizes are not in the log", Some(1000)),
        ("matmul of a sparse tensor", Some(500)),
        ("matmul whose strides are not in the log", Some(500)),
    ];
    assert_eq!(skipped(&log(lines.concat() + SGEMM)), expected);
    assert!(refusal(&lines[0]).contains("skipped: matmul whose sizes are not in the log"));
}

#[test]
fn end_padding_may_be_longer_than_the_kernel() {
    let log = log(POOL.replace("ih14oh14kh3sh1ph1", "ih5oh8kh2sh1ph0"));
    let expected =
        "1 pool f32 max shape=1x8x5x14 kernel=2x3 stride=1x1 pad=0:4x1 rounding=floor layout=nchw";
    assert_eq!(calls(&log), [expected]);
    assert_notes(&log, &["padding"]);
}

#[test]
fn the_guards_lines_are_no_calls_whatever_their_label() {
    let labels = [
        "polyblas begin pid=1",
        "polyblas end pid=1 thread=1 call=1 seconds=1 | dot f32 n=9 #",
        SGEMM,
        POOL,
        "gemm f32 m=1",
    ];
    for label in labels {
        let engine =
            polyblas::Engine::builder().backends(["reference"]).guard(polyblas::Guard::Error);
        let error = engine.build().unwrap().labelled(label).scal(2.0, &mut [f32::NAN]).unwrap_err();
        let verbose = format!("polyblas: {label}: `scal f32 n=1` on rust: x: non_finite=1");
        let log = log(format!(
            "polyblas: warning: {error}\n{verbose}\nError: {error}\ncopy f32 n=2 # {error}\n"
        ));
        assert_eq!((calls(&log), log.warnings), (vec!["1 copy f32 n=2".to_owned()], vec![]));
    }
}
