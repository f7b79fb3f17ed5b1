//! `polyblas bench`

use std::time::Duration;

use polyblas::Call;

use super::timings::{self, Row};
use crate::args::Bench;
use crate::engines::Reference;
use crate::failure::Failure;
use crate::limits::Limits;
use crate::measure;
use crate::output::Output;

const CALL_BUDGET: Duration = Duration::from_millis(200);

/// Each op, and each class of gemm: tiny, square, a dense layer, one token, a convolution, attention.
const BUILT_IN: [&str; 16] = [
    "gemm f32 m=8 n=8 k=8",
    "gemm f32 m=128 n=128 k=128",
    "gemm f32 m=1000 n=1000 k=1000",
    "gemm f64 m=512 n=512 k=512",
    "gemm f32 m=128 n=768 k=768 b=t",
    "gemm f32 m=1 n=4096 k=1024 b=t",
    "gemm f32 m=64 n=3136 k=576",
    "gemm f32 m=128 n=128 k=64 batch=12 b=t",
    "copy f32 n=1000000",
    "scal f32 n=1000000 alpha=0.5",
    "axpy f32 n=1000000",
    "dot f32 n=1000000",
    "stats f32 n=1000000",
    "pool f32 max shape=1x256x75x75 kernel=2x2 rounding=full",
    "pool f32 max shape=1x64x112x112 kernel=3x3 stride=2x2 pad=1x1 layout=nhwc",
    "pool f32 avg_exclude_pad shape=8x2048x7x7 kernel=global",
];

pub fn run(args: &Bench, out: &mut Output) -> Result<(), Failure> {
    let given = match args.ops.is_empty() {
        true => super::calls(&BUILT_IN.map(String::from))?,
        false => super::calls(&args.ops)?,
    };
    let limits = Limits::new(&args.limits);
    let mut distinct: Vec<Call> = Vec::new();
    for call in &given {
        limits.admit(call)?;
        if !distinct.contains(call) {
            distinct.push(call.clone());
        }
    }
    let contenders = args.engine.each(&args.engine.builder(), Reference::IfAlone)?;
    timings::introduce(&contenders, out);
    out.flush();

    let row = |comparison: measure::Comparison| Row {
        calls: given.iter().filter(|call| **call == comparison.call).count() as u64,
        comparison,
        logged: None,
    };
    let comparisons = measure::compare(distinct, &contenders, CALL_BUDGET);
    let rows: Vec<Row> = comparisons.into_iter().map(row).collect();
    timings::show(&rows, &contenders, None, out);
    out.notes("Fallbacks", &timings::fallbacks(&rows, &contenders));
    out.notes("Notes", &timings::remarks(true));
    measure::conclude(rows.iter().map(|row| &row.comparison), &contenders, out)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_built_in_set_is_valid() {
        let calls = crate::commands::calls(&super::BUILT_IN.map(String::from));
        assert_eq!(calls.unwrap().len(), super::BUILT_IN.len());
    }
}
