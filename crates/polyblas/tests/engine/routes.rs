//! Recorded routes, and handles with their own thread count.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use polyblas::backend::{Args, Backend, Kernel, Ops, Plan, Planned, Scal, thread_limit};
use polyblas::{Engine, EngineBuilder, ErrorKind, Fallback, MatMut, MatRef, Result, RoutesFile};

use crate::mocks::Does::{Decline, Run, RunSlowly};
use crate::mocks::{Device, mocked};
use crate::{assert_fails, call, ran};

const GEMM: &str = "gemm f32 m=2 n=3 k=4";

fn text(routes: &[(&str, &str)]) -> String {
    let routes = routes.iter().map(|(backend, line)| ((*backend).to_owned(), call(line)));
    RoutesFile::of_host(routes.collect()).to_string()
}

fn following(builder: EngineBuilder, text: &str) -> Result<Engine> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    builder.routes(file.path()).build()
}

/// Runs [`GEMM`], and gives who ran it. `explain` must agree.
fn route(engine: &Engine) -> String {
    let mut c = [0.0f32; 6];
    let (a, b) = (MatRef::row_major(&[1.0; 8], 2, 4), MatRef::row_major(&[2.0; 12], 4, 3));
    engine
        .gemm(1.0, a.unwrap(), b.unwrap(), 0.0, MatMut::row_major(&mut c, 2, 3).unwrap())
        .unwrap();
    assert_eq!(c, [8.0; 6]);
    let backend = engine.explain(&call(GEMM)).backend().unwrap().to_owned();
    assert!(matches!(&ran(engine)[..], [only] if only.starts_with(&backend)), "{:?}", ran(engine));
    backend
}

#[test]
fn a_recorded_route_holds_unless_its_backend_cannot_run_the_call() {
    let to = |backend| text(&[(backend, GEMM)]);
    for (onednn, file, expected) in [
        (Run, to("onednn"), "onednn"),
        (RunSlowly, to("onednn"), "onednn"),
        (Decline, to("onednn"), "mkl"),
        (Run, to("blis"), "mkl"),
        (Run, to("cuda"), "mkl"),
        (Run, to("onednn").replace("\ncpu ", "\ncpu not "), "mkl"),
        (Run, text(&[("rust", GEMM), ("onednn", GEMM)]), "rust"),
        (Run, text(&[("onednn", "gemm f32 m=3 n=2 k=4 a=t b=t c=t")]), "onednn"),
        (
            Run,
            text(&[("onednn", "gemm f32 m=2 n=3 k=4 b=t"), ("rust", "gemm f64 m=2 n=3 k=4")]),
            "mkl",
        ),
    ] {
        let engine = following(mocked(&Device::new(), [Run, Run, onednn, Run]), &file).unwrap();
        assert_eq!(route(&engine), expected, "{file}");
    }
}

#[test]
fn a_list_and_the_fallback_policy_come_before_the_routes() {
    let builder = mocked(&Device::new(), [Run; 4]);
    let file = text(&[("reference", GEMM)]);
    assert_eq!(route(&following(builder.clone().backends(["rust"]), &file).unwrap()), "rust");
    assert_eq!(route(&following(builder.clone().backends(["auto"]), &file).unwrap()), "reference");
    assert_eq!(route(&following(builder.fallback(Fallback::Deny), &file).unwrap()), "mkl");
}

#[test]
#[cfg(feature = "rust")]
fn short_calls_follow_their_routes_too() {
    let file = text(&[
        ("reference", GEMM),
        ("reference", "scal f32 n=4 alpha=3"),
        ("rust", "scal f32 n=5 alpha=3"),
    ]);
    let engine = following(Engine::builder(), &file).unwrap();
    assert_eq!(route(&engine), "reference");
    engine.scal(0.5, &mut [1.0f32; 4]).unwrap();
    engine.scal(0.5, &mut [1.0f32; 5]).unwrap();
    engine.scal(0.5, &mut [1.0f32; 6]).unwrap();
    assert_eq!(ran(&engine), ["rust 2/0", "reference 2/2"]);

    let why = |line| engine.explain(&call(line)).reason().unwrap().to_owned();
    assert_eq!(why(GEMM), "reference is asked first, as the routes file names it for this call");
    assert!(why("dot f32 n=3").contains("has no route to follow for this call"));
}

#[test]
fn a_bad_routes_file_is_an_error_that_names_it() {
    let damaged = text(&[("rust", GEMM)]).replace("k=4", "k=");
    assert_fails(following(Engine::builder(), &damaged), ErrorKind::InvalidArgument, ": line 3: ");
    let missing = Engine::builder().routes("no/such.routes").build();
    assert_fails(missing, ErrorKind::InvalidArgument, "the routes file no/such.routes: ");
    let mixed = Engine::builder().backends(["auto", "reference"]).build();
    assert_fails(mixed, ErrorKind::InvalidArgument, "auto chooses among all backends");
}

/// Notes the thread limit of each scal.
#[derive(Clone, Default)]
struct Witness(Arc<Mutex<Vec<usize>>>);

impl Backend for Witness {
    fn name(&self) -> &str {
        "witness"
    }

    fn f32(&self) -> Option<&dyn Ops<f32>> {
        Some(self)
    }
}

impl Ops<f32> for Witness {
    fn scal<'a>(&'a self, op: &'a Scal) -> Planned<'a, Scal, f32> {
        Ok(Plan::new(self, op))
    }
}

impl Kernel<Scal, f32> for Witness {
    fn run(&self, _: Args<'_, Scal, f32>) -> Result<()> {
        self.0.lock().unwrap().push(thread_limit().get());
        Ok(())
    }
}

#[test]
fn a_handle_limits_its_own_calls_alone() {
    let witness = Witness::default();
    let engine = Engine::builder().register(witness.clone()).threads(8).build().unwrap();
    let with = |engine: &Engine, threads| engine.with_threads(NonZeroUsize::new(threads).unwrap());
    let two = with(&engine.labelled("request"), 2);
    let handles =
        [two.clone(), engine.clone(), two.labelled("layer"), with(&two, 3), with(&two, 99)];
    for handle in &handles {
        handle.scal(2.0, &mut [1.0f32]).unwrap();
    }
    assert_eq!(*witness.0.lock().unwrap(), [2, usize::MAX, 2, 3, usize::MAX]);
    assert_eq!(handles.each_ref().map(Engine::threads), [2, 8, 2, 3, 8]);
    assert_eq!((two.label(), ran(&engine)), (Some("request"), vec!["witness 5/0".to_owned()]));
}
