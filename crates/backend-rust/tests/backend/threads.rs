//! Threads and alignment never change a result.

use polyblas_backend::Call;
use polyblas_rust::Isa;

use crate::backend;
use crate::operands::{Data, run};

/// Each is large enough to be shared, and takes another path.
const CALLS: [&str; 50] = [
    "gemm f32 m=100 n=70 k=90",
    "gemm f32 m=150 n=515 k=300 beta=0.3",
    "gemm f64 m=260 n=49 k=600 alpha=0.7",
    "gemm f32 m=127 n=129 k=255 a=t beta=1",
    "gemm f32 m=40 n=700 k=400",
    "gemm f32 m=16 n=600 k=300 b=t beta=1",
    "gemm f32 m=4 n=500 k=700 b=t",
    "gemm f32 m=7 n=301 k=2501 b=t alpha=0.7",
    "gemm f32 m=2 n=1000 k=300 b=packed",
    "gemm f64 m=1100 n=130 k=260 a=t",
    "gemm f64 m=1 n=400 k=900 b=t",
    "gemm f32 m=1 n=3001 k=103 alpha=1.5",
    "gemm f32 m=7 n=5003 k=50 beta=2",
    "gemm f32 m=8 n=20001 k=1 beta=1",
    "gemm f32 m=8 n=10 k=20000 b=t beta=1",
    "gemm f64 m=900 n=1 k=300",
    "gemm f32 m=20 n=24 k=28 batch=70",
    "gemm f32 m=33 n=450 k=400 b=packed bias=per_column activation=relu",
    "gemm f32 m=3 n=600 k=500 b=t b_type=f16",
    "gemm bf16 m=90 n=200 k=300 c=t beta=0.5",
    "tensor_gemm f32 m=8 n=8 k=16 batch=6x7x8 a_batch=0,128,0 b_batch=128,0,768 beta=1",
    "tensor_gemm f64 m=60 n=70 k=80 batch=2x2 a_batch=0,4800 b_batch=5600,0",
    "gemm f32 m=1 n=1003 k=1056 b=packed b_type=q4_0 precision=int8",
    "gemm f32 m=29 n=150 k=768 b_type=q6_k precision=int8 beta=1",
    "gemm f32 m=29 n=150 k=768 b=packed b_type=q4_k activation=gelu",
    "conv f32 shape=2x19x17x23 filters=37 kernel=3x3 pad=1x1 layout=nhwc w=packed activation=silu",
    "conv f32 shape=1x19x27x33 filters=37 kernel=3x2 stride=2x1 bias=per_filter beta=1",
    "conv f32 shape=2x40x17x23 filters=37 kernel=3x3 pad=1x1 w=packed precision=fast",
    "conv f64 shape=2x70x17x23 filters=37 kernel=1x1",
    "conv f32 shape=2x70x37x33 filters=70 groups=70 kernel=5x5 pad=2x2 layout=nhwc",
    "conv_transpose bf16 shape=1x19x17x23 filters=21 kernel=4x4 stride=2x2",
    "conv_backward_data f32 shape=2x19x17x23 filters=37 kernel=3x3 layout=nhwc",
    "conv_backward_weights f32 shape=3x19x27x23 filters=37 kernel=3x3",
    "conv_backward_weights f32 shape=3x70x27x23 filters=70 groups=70 kernel=3x3 layout=nhwc",
    "conv_backward_weights f32 shape=2x3x60x70 filters=16 kernel=5x5 pad=2x2",
    "conv_backward_weights f32 shape=2x3x90x70 filters=8 kernel=7x7 stride=2x2 pad=3x3 layout=nhwc",
    "conv_backward_weights f32 shape=2x3x60x70 filters=16 kernel=5x5 pad=2x0",
    "pool f32 avg_exclude_pad shape=2x70x37x33 adaptive=5x7",
    "activate f32 n=150001 activation=gelu",
    "softmax f32 m=150 n=301 batch=2 scale=0.3 mask=causal",
    "layer_norm f32 m=301 n=150 bias=per_column",
    "rms_norm bf16 m=9 n=9001",
    "convert f16 n=150001 x_type=f64",
    "dot f32 n=200003",
    "dot f64 n=70001 incx=2 incy=-1",
    "stats f32 n=200003",
    "stats f64 m=500 n=70 ldx=73",
    "axpy f32 n=100003 alpha=0.3",
    "axpy f64 m=300 n=101 ldy=105 alpha=0.3",
    "scal f16 n=150001 alpha=0.3",
];

#[test]
fn every_thread_count_and_alignment_gives_the_same_bits() {
    for isa in Isa::available() {
        let backends = [1, 2, 3, 8].map(|threads| backend(isa, threads));
        for line in CALLS {
            let call: Call = line.parse().unwrap();
            let alone = run(&call, &backends[0], Data::Fractions, 0);
            for (shift, backend) in backends.iter().enumerate().skip(1) {
                assert!(
                    run(&call, backend, Data::Fractions, shift) == alone,
                    "{backend:?} differs on: {line}"
                );
            }
        }
    }
}

#[test]
fn calls_from_inside_a_rayon_pool_do_not_disturb_each_other() {
    let backend = backend(Isa::available().next().unwrap(), 4);
    let pool = rayon_core::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    for line in ["gemm f32 m=8 n=10 k=20000 b=t beta=1", "gemm f32 m=150 n=200 k=100"] {
        let call: Call = line.parse().unwrap();
        let outside = run(&call, &backend, Data::Fractions, 0);
        pool.scope(|scope| {
            for _ in 0..12 {
                scope.spawn(|_| {
                    assert!(run(&call, &backend, Data::Fractions, 0) == outside, "{line}")
                });
            }
        });
    }
}

#[test]
fn many_small_pieces_run_side_by_side_and_each_alone() {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::{Duration, Instant};

    use polyblas_backend::{Backend, thread_limit};

    let backend = backend(Isa::Portable, 2);
    let (started, deadline) = (AtomicUsize::new(0), Instant::now() + Duration::from_secs(60));
    let meet = |_| {
        started.fetch_add(1, SeqCst);
        while started.load(SeqCst) < 2 {
            assert!(Instant::now() < deadline, "no other thread took a piece");
            std::thread::yield_now();
        }
        assert_eq!(thread_limit().get(), 1);
        Ok(())
    };
    backend.f32().unwrap().spreader().unwrap().spread(512, 1024, 128, &meet).unwrap();
}
