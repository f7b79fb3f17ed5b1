use polyblas_backend::{Backend, Scal};
use polyblas_conformance::{Level, Suite};

use crate::call;
use crate::flawed::{Flawed, right};

struct DeclinesAll;

impl Backend for DeclinesAll {
    fn name(&self) -> &str {
        "idle"
    }
}

#[test]
fn it_tells_passed_declined_and_failed_apart() {
    let lines = [
        "scal f32 n=3",
        "gemm f32 m=2 n=2 k=0 beta=2",
        "scal f64 n=3",
        "dot f32 n=3",
        "dot f32 n=4",
    ];
    let suite =
        Suite::of_calls(lines.map(call)).must_accept(|call| call.to_string() == "dot f32 n=4");
    let mut steps = Vec::new();
    let report = suite
        .run_with_progress(&Flawed::<Scal>(|mut args| right(&mut args)), |done, all| {
            steps.push((done, all))
        });
    let expected = "\
flawed: 2 passed, 2 declined, 1 failed
  op             type  passed  declined  failed
  dot            f32        0         1       1  1 declined: it does not have this op
  scal           f32        2         0       0
  scal           f64        0         1       0  1 declined: it does not have this element type
FAILED dot f32 n=4
    it must be accepted, but was declined: it does not have this op";
    assert_eq!(report.to_string(), expected);
    assert!(!report.is_ok());
    assert_eq!(steps, Vec::from_iter((0..=5).map(|done| (done, 5))));
}

#[test]
#[should_panic = "no case ran"]
fn declining_everything_is_no_pass() {
    let report = Suite::new().level(Level::Light).run(&DeclinesAll);
    assert_eq!(report.rows().len(), 20 * 4, "even the light level has every op on every type");
    report.assert_passed();
}
