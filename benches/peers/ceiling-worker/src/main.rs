//! Measures what the machine allows: for a gemm, as many multiply-adds on registers alone; for a
//! level-1 op or quantised weights, the memory traffic on the same operands. The results mean nothing and are not checked.

mod fma;
mod memory;

use anyhow::{Result, bail};
use harness::{Case, Runner, Setup, VectorOp, serve};

fn main() -> Result<()> {
    let setup = Setup::from_args()?;
    let pool =
        &rayon::ThreadPoolBuilder::new().num_threads(setup.threads).use_current_thread().build()?;
    let (instruction_set, spin) = fma::widest()?;
    serve(&setup, instruction_set.into(), |case, _, _| -> Result<Runner> {
        Ok(match case {
            Case::Gemm(g) => Box::new(move |_, _, calls| {
                let flops = g.flops() * calls as f64 / setup.threads as f64;
                pool.broadcast(|_| spin(g.ty, flops));
                Ok(())
            }),
            Case::Vector(v) => memory::runner(pool, v.op),
            Case::Quantised(_) => memory::runner(pool, VectorOp::Stats),
            _ => bail!("{case:?} has no ceiling"),
        })
    })
}
