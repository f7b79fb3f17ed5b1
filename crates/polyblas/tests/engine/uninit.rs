//! Outputs in uninitialised memory. Here it holds a mark, which no safe code may ever see.

use std::mem::MaybeUninit;
use std::thread;

use polyblas::backend::{Args, Backend, Gemm, Kernel, Ops, Plan, Planned};
use polyblas::{
    Engine, EngineBuilder, Error, ErrorKind, GemmOptions, Guard, MatMut, MatRef, Result, TensorMut,
    TensorRef, Uninit,
};

use crate::assert_fails;
use crate::mocks::{Device, Does, Mock};

const SIDE: usize = 40;
const LEN: usize = SIDE * SIDE;
static ONES: [f32; LEN] = [1.0; LEN];

type Output<'a> = Uninit<&'a mut [f32]>;

/// Whether `write` made the memory be cleared, and what it holds afterwards.
fn after(write: impl FnOnce(&mut Output<'_>) -> Result<()>) -> (bool, Vec<f32>) {
    let mut memory = [MaybeUninit::new(f32::NAN); LEN];
    let mut output = Uninit::slice(&mut memory);
    write(&mut output).unwrap();
    (format!("{output:?}").contains("Cleared"), output.finish().to_vec())
}

fn square(engine: &Engine, beta: f32, c: &mut Output<'_>) -> Result<()> {
    let ones = MatRef::row_major(&ONES, SIDE, SIDE)?;
    engine.gemm(1.0, ones, ones, beta, MatMut::row_major(c, SIDE, SIDE)?)
}

/// Two batch axes that cannot be merged, so that it runs in pieces.
fn in_pieces(engine: &Engine, c: &mut Output<'_>) -> Result<()> {
    let (a, b) = (TensorRef::dense(&ONES, [4, 1, 10, 40])?, TensorRef::dense(&ONES, [4, 40, 10])?);
    engine.tensor_gemm(1.0, a, b, 0.0, TensorMut::dense(c, [4, 4, 10, 10])?, GemmOptions::new())
}

type Run = fn(Args<'_, Gemm, f32>) -> Result<()>;

/// A backend whose gemm does as it likes, and whether it promises to overwrite C.
struct Lawless(Run, bool);

impl Backend for Lawless {
    fn name(&self) -> &str {
        "lawless"
    }

    fn f32(&self) -> Option<&dyn Ops<f32>> {
        Some(self)
    }
}

impl Ops<f32> for Lawless {
    fn gemm<'a>(&'a self, op: &'a Gemm) -> Planned<'a, Gemm, f32> {
        // SAFETY: the one kernel that makes this promise reads nothing, and fails.
        Ok(if self.1 { unsafe { Plan::new(self, op).overwriting() } } else { Plan::new(self, op) })
    }
}

impl Kernel<Gemm, f32> for Lawless {
    fn run(&self, args: Args<'_, Gemm, f32>) -> Result<()> {
        self.0(args)
    }
}

fn only(backend: impl Backend + 'static) -> EngineBuilder {
    let name = backend.name().to_owned();
    Engine::builder().register(backend).backends([name])
}

#[test]
#[cfg(feature = "rust")]
fn an_output_that_the_rust_backend_overwrites_is_not_cleared() -> Result<()> {
    for guard in [Guard::Off, Guard::Error] {
        let engine = Engine::builder().backends(["rust"]).guard(guard).build()?;
        assert_eq!(after(|c| square(&engine, 0.0, c)), (false, vec![40.0; LEN]));
        assert_eq!(after(|c| in_pieces(&engine, c)), (false, vec![40.0; LEN]));
        assert_eq!(after(|x| engine.fill(2.0, x)), (false, vec![2.0; LEN]));
        assert_eq!(after(|y| engine.copy(&ONES, y)), (false, vec![1.0; LEN]));

        let (x, pool) = (TensorRef::dense(&ONES, [1, 1, LEN])?, polyblas::Pool::max([2]));
        let (mut y, mut indices) = (Uninit::vec(LEN / 2)?, Uninit::<Vec<i32>>::vec(LEN / 2)?);
        let shape = [1, 1, LEN / 2];
        let outputs = (TensorMut::dense(&mut y, shape)?, TensorMut::dense(&mut indices, shape)?);
        engine.pool_with_indices(&pool, x, outputs.0, outputs.1)?;
        assert_eq!(format!("{y:?} {indices:?}").matches("Overwritten").count(), 2);
        assert_eq!(y.finish(), [1.0; LEN / 2]);
        assert!(indices.finish().into_iter().eq((0..LEN as i32).step_by(2)));
    }
    Ok(())
}

#[test]
fn what_a_call_reads_or_leaves_out_is_zero() -> Result<()> {
    for guard in [Guard::Off, Guard::Error] {
        let engine = Engine::builder().guard(guard).build()?;
        assert_eq!(after(|c| square(&engine, 1.0, c)), (true, vec![40.0; LEN]));
        assert_eq!(after(|y| engine.axpy(2.0, &ONES, y)), (true, vec![2.0; LEN]));
        assert_eq!(after(|_| Ok(())).1, [0.0; LEN]);
        let (_, all_but_one) = after(|x| engine.fill(2.0, MatMut::row_major(x, 1, LEN - 1)?));
        assert_eq!((&all_but_one[..LEN - 1], all_but_one[LEN - 1]), (&[2.0; LEN - 1][..], 0.0));
    }
    Ok(())
}

#[test]
fn parts_on_two_threads_do_not_clear_each_other() -> Result<()> {
    let engine = &Engine::builder().build()?;
    for row in [0, 1, SIDE / 2] {
        let (_, found) = after(|x| {
            let (top, bottom) = MatMut::<f32>::row_major(x, SIDE, SIDE)?.split_at_row(row)?;
            thread::scope(|scope| {
                let first = scope.spawn(|| {
                    let mut top = top;
                    top.reborrow().host()?;
                    engine.fill(1.0, top)
                });
                engine.fill(2.0, bottom).and(first.join().unwrap())
            })
        });
        assert_eq!(found, [vec![1.0; row * SIDE], vec![2.0; LEN - row * SIDE]].concat());
    }
    Ok(())
}

#[test]
fn a_safe_backend_can_neither_see_the_memory_nor_leave_it_as_it_was() -> Result<()> {
    let kernels: [Run; 4] = [
        |_| Ok(()),
        |mut args| args.c().host().map(|c| assert_eq!(c[[3, 3]], 0.0)),
        |mut args| args.c().view().host().map(|c| assert_eq!(c[[3, 3]], 0.0)),
        |mut args| args.c().view().to_vec().map(|c| assert!(c.iter().all(|&c| c == 0.0))),
    ];
    for (kernel, guard) in kernels.into_iter().flat_map(|k| [(k, Guard::Off), (k, Guard::Error)]) {
        let engine = only(Lawless(kernel, false)).guard(guard).build()?;
        assert_eq!(after(|c| square(&engine, 0.0, c)).1, [0.0; LEN]);
        assert_eq!(after(|c| in_pieces(&engine, c)).1, [0.0; LEN]);
    }
    Ok(())
}

#[test]
fn an_error_leaves_zeros_and_a_transfer_the_result() -> Result<()> {
    let fails = Lawless(|_| Err(Error::new(ErrorKind::OutOfMemory, "no scratch")), true);
    let failing = only(fails).build()?;
    let staging = only(Mock::on(&Device::new(), "device", Does::Run)).build()?;
    let calls: [fn(&Engine, &mut Output<'_>) -> Result<()>; 2] =
        [|engine, c| square(engine, 0.0, c), in_pieces];
    for call in calls {
        let (_, found) = after(|c| {
            assert_fails(call(&failing, c), ErrorKind::OutOfMemory, "no scratch");
            Ok(())
        });
        assert_eq!(found, [0.0; LEN]);
        assert_eq!(after(|c| call(&staging, c)).1, [40.0; LEN]);
    }
    assert_fails(Uninit::<Vec<f32>>::vec(usize::MAX), ErrorKind::OutOfMemory, "cannot allocate");
    Ok(())
}
