//! Faults that conversions and ops on tensors show.

use super::*;

#[test]
fn a_conversion_rounds_twice() {
    struct ByWayOfF32;

    impl Backend for ByWayOfF32 {
        fn name(&self) -> &str {
            "twice"
        }

        fn f16(&self) -> Option<&dyn Ops<f16>> {
            Some(self)
        }
    }

    impl Ops<f16> for ByWayOfF32 {
        fn convert<'a>(&'a self, op: &'a Convert) -> Planned<'a, Convert, f16> {
            (op.x_type() == DType::F64).then(|| Plan::new(self, op)).ok_or(Decline::Op)
        }
    }

    impl Kernel<Convert, f16> for ByWayOfF32 {
        fn run(&self, mut args: Args<'_, Convert, f16>) -> Result<()> {
            let x = args.x_as::<f64>()?.to_vec()?;
            args.y().upload(&Vec::from_iter(x.into_iter().map(|x| f16::from_f32(x as f32))))
        }
    }

    let suite = Suite::new().level(Level::Light).only(|call| call.op().name() == Convert::NAME);
    let report = suite.run(&ByWayOfF32);
    assert!(report.failures().iter().any(|failure| failure.message.contains("ties")), "{report}");
}

#[test]
fn gemm_leaves_out_the_last_matrix_of_a_piece() {
    caught_by::<Gemm>(f32_cases_of::<TensorGemm>(Level::Light), "was not written", |mut args| {
        let (op, alpha, beta) = (args.op(), args.alpha(), args.beta());
        (0..op.batch() - 1).try_for_each(|index| {
            let (a, b) = (args.a()?.matrix(index)?.into(), args.b()?.matrix(index)?.into());
            let c = args.c().matrix(index)?;
            REFERENCE.run(&mut Job::gemm(alpha, a, b, beta, c, GemmOptions::new())?)
        })
    });
}

#[test]
fn copy_reverses_each_piece() {
    caught_by::<CopyOp>(
        f32_cases_of::<TensorCopy>(Level::Light),
        "y[0, 0, 0, 0] is",
        |mut args| {
            let values = Vec::from_iter(args.x().to_vec()?.into_iter().rev());
            args.y().upload(&values)
        },
    );
}
