//! Saving and verified loading, against a plain write with fsync and a plain read.
//!
//! `cargo bench -p polyblas-snapshot --bench throughput -- [MIB [ROUNDS]]` works in `TMPDIR`.
//! Each round times both sides, taking turns to go first. Loads are served by the page cache, where
//! a checksum costs the most. The exit status is 1 if a ratio misses its goal.

use std::error::Error;
use std::fs::File;
use std::hint::black_box;
use std::io::{Read, Seek, SeekFrom, Write};
use std::process::ExitCode;
use std::time::Instant;

use polyblas_backend::MatRef;
use polyblas_snapshot::{Migrations, Snapshot, Writer};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const GOAL: f64 = 0.8;
/// The shape of the smallest tensors, which have 1 MiB.
const SIDE: usize = 512;

#[derive(Clone, Copy)]
enum Side {
    Plain,
    Snapshot,
}

struct Bench {
    bytes: usize,
    rounds: usize,
}

impl Bench {
    /// Prints the median speeds, and returns the median of the rounds' ratios.
    fn compare(&self, label: &str, mut run: impl FnMut(Side) -> Outcome) -> Outcome<f64> {
        let mut speeds = Vec::new();
        for round in 0..self.rounds {
            let mut order = [Side::Plain, Side::Snapshot];
            order.rotate_left(round % 2);
            let mut speed = [0.0; 2];
            for side in order {
                let start = Instant::now();
                run(side)?;
                speed[side as usize] = self.bytes as f64 / 1e9 / start.elapsed().as_secs_f64();
            }
            speeds.push(speed);
        }
        let median = |of: fn(&[f64; 2]) -> f64| {
            let mut values: Vec<_> = speeds.iter().map(of).collect();
            values.sort_by(f64::total_cmp);
            values[values.len() / 2]
        };
        let (plain, ours, ratio) = (median(|s| s[0]), median(|s| s[1]), median(|s| s[1] / s[0]));
        println!(
            "  {label:<28} plain {plain:5.2} GB/s, snapshot {ours:5.2} GB/s, ratio {ratio:.2}"
        );
        Ok(ratio)
    }

    /// Whether all goals are met with the data cut into tensors of this many rows.
    fn run(&self, data: &mut [f32], rows: usize) -> Outcome<bool> {
        let folder = tempfile::tempdir()?;
        let (plain, ours) = (folder.path().join("plain"), folder.path().join("snapshot"));
        let len = rows * SIDE;
        let names: Vec<_> = (0..data.len() / len).map(|i| format!("w{i}")).collect();
        println!("{} x {} MiB", names.len(), rows / SIDE);

        let save_as = |side, strided| match side {
            Side::Plain => {
                let mut file = File::create(&plain)?;
                file.write_all(bytemuck::cast_slice(data))?;
                Ok(file.sync_all()?)
            }
            Side::Snapshot => {
                let mut writer = Writer::new();
                for (name, tensor) in names.iter().zip(data.chunks(len)) {
                    writer = if strided {
                        writer.matrix(name, MatRef::col_major(tensor, rows, SIDE)?)
                    } else {
                        writer.tensor(name, &[rows, SIDE], tensor)
                    };
                }
                Ok(writer.save(&ours)?)
            }
        };
        let save = self.compare("save", |side| save_as(side, false))?;
        self.compare("  column-major (no goal)", |side| save_as(side, true))?;

        // The same bytes at the same alignment: some CPUs copy far slower from the start of a page.
        let open_data = || -> Outcome<File> {
            let mut file = File::open(&ours)?;
            file.seek(SeekFrom::End(-i64::try_from(self.bytes)?))?;
            Ok(file)
        };
        let mut load_into = |side, migrations: &Migrations| match side {
            Side::Plain => Ok(open_data()?.read_exact(bytemuck::cast_slice_mut(data))?),
            Side::Snapshot => {
                let snapshot = Snapshot::open(&ours)?.migrate(migrations)?;
                let mut tensors = names.iter().zip(data.chunks_mut(len));
                Ok(tensors.try_for_each(|(name, tensor)| snapshot.load_into(name, tensor))?)
            }
        };
        let reuse = self.compare("load_into", |side| load_into(side, &Migrations::new(0)))?;
        let transpose_all = Migrations::new(1)
            .step(0, |step| names.iter().try_for_each(|name| step.transpose(name)));
        self.compare("  transposed (no goal)", |side| load_into(side, &transpose_all))?;

        let fresh = self.compare("load", |side| {
            match side {
                Side::Plain => {
                    let mut bytes = Vec::with_capacity(self.bytes);
                    open_data()?.read_to_end(&mut bytes)?;
                    black_box(bytes);
                }
                Side::Snapshot => {
                    let snapshot = Snapshot::open(&ours)?;
                    let tensors = names.iter().map(|name| snapshot.load::<f32>(name));
                    black_box(tensors.collect::<Result<Vec<_>, _>>()?);
                }
            }
            Ok(())
        })?;
        Ok(save.min(reuse).min(fresh) >= GOAL)
    }
}

fn main() -> Outcome<ExitCode> {
    let mut numbers = std::env::args().skip(1).filter(|arg| arg != "--bench");
    let mut next = |default| match numbers.next() {
        Some(text) => (text.parse().map(std::num::NonZeroUsize::get))
            .map_err(|_| format!("expected a positive MIB or ROUNDS, not {text:?}")),
        None => Ok(default),
    };
    let (mebibytes, rounds) = (next(128)?, next(7)?);
    let mut data: Vec<_> = (0..mebibytes * SIDE * SIDE).map(|_| fastrand::f32()).collect();
    let bench = Bench { bytes: size_of_val(data.as_slice()), rounds };
    if bench.run(&mut data, mebibytes * SIDE)? & bench.run(&mut data, SIDE)? {
        return Ok(ExitCode::SUCCESS);
    }
    eprintln!("a ratio is below the goal of {GOAL}");
    Ok(ExitCode::FAILURE)
}
