//! What each format's records become.

use super::*;

#[test]
fn mkl_calls_keep_their_strides() {
    let log = log(MKL);
    let expected = [
        // The row-major CBLAS call, as its program wrote it.
        "1 gemm f32 m=3 n=4 k=5 lda=6 b=t ldb=7 ldc=8",
        "1 gemm f32 m=4 n=3 k=5 lda=7 b=t ldb=6 ldc=8",
        "1 gemm f32 m=4 n=3 k=5 a=t lda=9 ldb=9 ldc=9",
        "1 gemm f32 m=4 n=3 k=5 lda=7 ldb=6 ldc=8",
        "1 gemm f32 m=4 n=0 k=5 lda=7",
        "2 gemm f32 m=4 n=3 k=5 batch=9 a=t lda=7 a_batch=0 ldb=6 b_batch=100 ldc=8 c_batch=300",
        "1 gemm f64 m=3 n=4 k=5 batch=9 lda=6 a_batch=100 b=t ldb=7 b_batch=200 ldc=8 c_batch=300",
        "2 gemm f32 m=4 n=3 k=5 batch=2 lda=20 ldb=20 ldc=20",
        "1 gemm f32 m=14 n=13 k=15 batch=3 a=t lda=21 b=t ldb=21 ldc=21",
        "1 gemm f32 m=3 n=4 k=5 batch=2 lda=20 ldb=20 ldc=20",
        "1 gemm f32 m=1 n=3 k=4 a=0,-2 ldb=5 c=t ldc=3",
        "1 gemm f64 m=1 n=3 k=4 a=t lda=2 b=t ldb=5 c=t ldc=3",
        "1 gemm f32 m=1 n=3 k=4 batch=7 a_batch=50 ldb=5 b_batch=100 c_batch=60",
        "1 copy f32 n=10 incx=0 incy=-1",
        "1 copy f32 n=0",
        "1 scal f32 n=10 incx=-1 alpha=-1",
        "1 scal f64 n=10 incx=2 alpha=-1",
        "1 axpy f32 n=10 incy=2",
        "1 axpy f64 n=10 incy=2",
        "1 dot f32 n=10 incy=-1",
        "1 axpy f32 m=1 n=10 batch=4 x_batch=20 y_batch=30",
        "1 copy f32 m=1 n=10 batch=4 x_batch=20 y_batch=30",
        "1 gemm f32 m=4 n=3 k=5 a=t lda=7 ldb=6 ldc=8 a_type=bf16 b_type=bf16",
        "1 gemm f32 m=4 n=3 k=5 a=t lda=7 ldb=6 ldc=8 a_type=f16 b_type=f16",
        "1 gemm f16 m=4 n=3 k=5 a=t lda=7 ldb=6 ldc=8",
    ];
    assert_eq!(calls(&log), expected);
    let skipped = [
        "SCOPY whose output overlaps itself",
        "DSDOT",
        "SAXPBY",
        "SNRM2",
        "SGEMM_PACK",
        "SGEMM_COMPUTE",
        "ZGEMM",
        "MKL_SOMATCOPY",
        "DGETRF",
        "FFT",
        "SGEMM_BATCH whose groups are not all in the log",
    ];
    assert_eq!(names(&log.tally.skipped), skipped);
    assert_notes(&log, &["column-major", "alpha and beta", "gemv", "pointers"]);
    assert_eq!(log.tally.groups[0].logged.mean_seconds(), Some(48.44 / 1e3));
    assert_eq!((log.tally.threads, log.warnings), (Some(2..=2), vec![]));
}

#[test]
fn mkl_on_windows_and_scalars_as_values() {
    let log = log(
        "MKL_VERBOSE SCOPY(8,000001D5A8CFF5C0,1,000001D5A8CFF5C0,1) 773ns CNR:OFF NThr:16,FFT:2
         MKL_VERBOSE DSCAL(8,0000001234567890,000001D5A8CFF5C0,1) 2.34s CNR:OFF Dyn:1 FastMM:1
         MKL_VERBOSE SGEMM(N, N, 2, 3, 4, 0.5, 0x1, 2, 0x2, 4, 1.000000, 0x3, 2) 1.50us NThr:4
         MKL_VERBOSE SGEMV(N,0,3,0x1,0x2,1,0x3,1,0x4,0x5,1) 1ns
         MKL_VERBOSE oneapi::mkl::blas::column_major::gemm[float](0x1,N,N) host:nan GPU0\n",
    );
    let expected = [
        "1 copy f32 n=8",
        "1 scal f64 n=8 alpha=-1",
        "1 gemm f32 m=3 n=2 k=4 alpha=0.5 beta=1",
        "1 gemm f32 m=1 n=0 k=0",
    ];
    assert_eq!(calls(&log), expected);
    let times = log.tally.groups.iter().map(|group| group.logged.mean_seconds());
    assert!(times.eq([773.0 / 1e9, 2.34, 1.5e-6, 1e-9].map(Some)));
    assert_notes(&log, &["onto itself"]);
    assert_eq!((log.tally.threads, log.tally.skipped.0.len()), (Some(4..=16), 1));
}

const ONEDNN_POOLING: [&str; 3] = [
    "f32 max shape=2x16x9x9 kernel=2x2 stride=2x2 pad=0:1x0:1 rounding=floor layout=nhwc",
    "f32 max shape=2x16x9 kernel=2 stride=2 dilation=2 pad=0 rounding=floor layout=nwc",
    "f32 avg_include_pad shape=2x16x6x8x8 kernel=3x3x3 stride=2x2x2 pad=1x1x1 rounding=floor layout=ndhwc",
];

fn with_pooling(products: &[&str]) -> Vec<String> {
    let passes =
        ONEDNN_POOLING.map(|pool| [format!("1 pool {pool}"), format!("1 pool_backward {pool}")]);
    let products = products.iter().map(|line| (*line).to_owned());
    passes.into_iter().flatten().chain(products).collect()
}

#[test]
fn onednn_3_calls() {
    let log = log(ONEDNN_3);
    let expected = with_pooling(&[
        "1 gemm f32 m=3 n=5 k=4 b=t bias=per_column",
        "1 gemm f32 m=3 n=5 k=4 bias=per_row",
        "1 gemm f32 m=3 n=5 k=4 lda=16 b=t ldb=9 ldc=8",
        "1 gemm f32 m=3 n=5 k=4 batch=6 b=t b_batch=0 bias=per_column",
        "2 gemm f32 m=3 n=5 k=4 batch=6 lda=24 a_batch=4 b=t b_batch=0",
        "1 gemm f32 m=3 n=5 k=4 activation=relu precision=tf32 beta=0.5",
        "1 gemm f32 m=3 n=5 k=4",
        "1 gemm f32 m=7 n=5 k=4",
        "1 gemm f32 m=8 n=5 k=12 bias=per_column",
        "1 gemm f32 m=8 n=12 k=5 b=t",
        "1 gemm f32 m=5 n=12 k=8 a=t c=t",
        "1 gemm f32 m=8 n=5 k=12 b=t bias=per_column",
        "1 gemm f32 m=8 n=12 k=5",
        "1 gemm f32 m=5 n=12 k=8 a=t",
        "1 gemm f32 m=3 n=4 k=5 lda=6 b=t ldb=7 alpha=2 beta=0.5",
        "1 gemm f32 m=3 n=4 k=5 a=t",
    ]);
    assert_eq!(calls(&log), expected);
    let skipped = ["pooling of s8 into s8", "matmul of u8 and s8 into f32"];
    assert_eq!(names(&log.tally.skipped), skipped);
    let notes = ["blocked", "workspace", "padding", "several calls", "`eltwise_gelu_erf`", "bias"];
    assert_notes(&log, &notes);
    // The matmul that became two calls shares its time between them.
    assert_eq!(log.tally.groups[10].logged.mean_seconds(), Some(5.01709 / 1e3 / 2.0));
    assert_eq!(log.tally.threads, Some(2..=2));
}

#[test]
fn onednn_2_calls() {
    let expected = with_pooling(&[
        "1 gemm f32 m=3 n=5 k=4 b=t bias=per_column",
        "1 gemm f32 m=3 n=5 k=4 bias=per_row",
        "1 gemm f32 m=3 n=5 k=4 b=t",
        "1 gemm f32 m=3 n=5 k=4 batch=6 b=t b_batch=0 bias=per_column",
        "2 gemm f32 m=3 n=5 k=4 batch=6 lda=24 a_batch=4 b=t b_batch=0",
        "1 gemm f32 m=3 n=5 k=4 activation=relu alpha=0.125 beta=0.5",
        "1 gemm f32 m=3 n=5 k=4",
        "2 gemm f32 m=8 n=5 k=12 bias=per_column",
        "1 gemm f32 m=8 n=12 k=5 b=t",
        "2 gemm f32 m=5 n=12 k=8 a=t c=t",
        "1 gemm f32 m=8 n=12 k=5",
    ]);
    assert_eq!(calls(&log(ONEDNN_2)), expected);

    let early = log(
        "dnnl_verbose,create:cache_miss,cpu,matmul,gemm:jit,undef,src_f32::blocked:ab:f0,,,m1n1k1,0.1
         dnnl_verbose,exec,cpu,matmul,gemm:jit,undef,src_bf16::blocked:abc:f0 wei_bf16:p:blocked:aCB16b64c2b:f0 \
            dst_bf16::blocked:abc:f0,post_ops:'sum;eltwise_relu;';,,b6m3n5k4,0.5
         dnnl_verbose,exec,cpu,lrn,jit:avx2,forward_inference,data_f32::blocked:abcd:f0,,alg:x,mb1ic3,2\n",
    );
    assert_eq!(calls(&early), ["1 gemm bf16 m=3 n=5 k=4 batch=6 activation=relu beta=1"]);
    assert_eq!(early.tally.skipped.0[0].1.total_seconds(), Some(0.002));
}

#[test]
fn a_trace_names_what_never_finished() {
    let log = log(TRACE);
    assert_eq!(calls(&log), ["1 scal f32 n=4 alpha=2", "1 copy f32 n=7", "1 copy f32 n=5"]);
    let [unfinished] = &log.unfinished[..] else {
        panic!("one call never finished");
    };
    assert_eq!((unfinished.line, unfinished.call.to_string()), (3, "copy f32 n=5".to_owned()));
    assert_eq!(log.tally.groups[1].logged.mean_seconds(), Some(0.5));
    assert!(refusal(&TRACE.replace("format=1", "format=2")).contains("format 2"));
}
