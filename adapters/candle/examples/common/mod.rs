//! What the examples share: their arguments, a model's files, and the comparison with stock candle.

pub mod stock;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::VarBuilder;

/// It is asked by a plain GET, since the `hf-hub` crate fails on mirrors that send no ETag.
const HUB: &str = "https://huggingface.co";

/// Any layer.
pub type Layer = Box<dyn Module>;

/// `MODEL [--compare ROUNDS] INPUT...`
pub struct Arguments {
    /// A folder, or a name on Hugging Face.
    model: String,
    /// With some, stock candle runs too, and both are timed.
    pub rounds: Option<usize>,
    pub inputs: Vec<String>,
}

impl Arguments {
    pub fn parse(usage: &str) -> Result<Self> {
        let arguments = env::args_os()
            .skip(1)
            .map(|argument| argument.into_string().ok().context("an argument is not UTF-8"));
        let (model, rounds, inputs) = match &arguments.collect::<Result<Vec<_>>>()?[..] {
            [model, flag, rounds, inputs @ ..] if flag == "--compare" => (
                model.clone(),
                Some(rounds.parse().context("ROUNDS must be a whole number")?),
                inputs.to_vec(),
            ),
            [model, inputs @ ..] if !inputs.is_empty() => (model.clone(), None, inputs.to_vec()),
            _ => bail!(
                "usage: {usage}\nMODEL is a folder, or a name on Hugging Face. --compare runs stock candle too."
            ),
        };
        Ok(Self { model, rounds, inputs })
    }

    /// One of the model's files, which is downloaded once if need be.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        let folder = Path::new(&self.model);
        if folder.is_dir() {
            ensure!(folder.join(name).is_file(), "{} has no {name}", self.model);
            return Ok(folder.join(name));
        }
        let cache = env::home_dir().context("there is no home folder")?.join(".cache/polyblas");
        let (folder, url) =
            (cache.join(folder), format!("{HUB}/{}/resolve/main/{name}", self.model));
        if !folder.join(name).is_file() {
            let response = ureq::get(&url).call().with_context(|| {
                format!("{} is no folder, and its {name} cannot be downloaded", self.model)
            })?;
            fs::create_dir_all(&folder)?;
            let mut part = tempfile::NamedTempFile::new_in(&folder)?;
            io::copy(&mut response.into_reader(), &mut part)?;
            part.persist(folder.join(name))?;
        }
        Ok(folder.join(name))
    }

    pub fn weights(&self, dtype: DType) -> Result<VarBuilder<'static>> {
        let tensors =
            candle_core::safetensors::load(self.file("model.safetensors")?, &Device::Cpu)?;
        Ok(VarBuilder::from_tensors(tensors, dtype, &Device::Cpu))
    }
}

/// Checks that the two results, `seen_as` that, differ by at most `tolerance` of stock candle's length, and times them in turn.
pub fn compare(
    work: &str,
    rounds: usize,
    (seen_as, tolerance): (fn(Tensor) -> candle_core::Result<Tensor>, f32),
    mut sides: [&mut dyn FnMut() -> candle_core::Result<Tensor>; 2],
) -> Result<()> {
    let (ours, theirs) = (seen_as(sides[0]()?)?, seen_as(sides[1]()?)?);
    let length = |x: &Tensor| x.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    let difference = length(&(ours - &theirs)?)? / length(&theirs)?;
    ensure!(
        difference <= tolerance,
        "{work}: the results differ by {difference:.1e}, which is over {tolerance:.0e}"
    );
    ensure!(polyblas_candle::fallbacks().is_empty(), "{work}: {:?}", polyblas_candle::fallbacks());
    println!("{work}: differs from stock candle by {difference:.1e}");
    let mut times = [(); 2].map(|()| Vec::new());
    for _ in 0..rounds {
        for (side, times) in sides.iter_mut().zip(&mut times) {
            // The other side's threads stop spinning.
            std::thread::sleep(Duration::from_millis(20));
            let start = Instant::now();
            side()?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    if let [Some(ours), Some(theirs)] = times.each_ref().map(|times| times.get(rounds / 2)) {
        println!(
            "{work}: polyblas {ours:.1} ms, stock candle {theirs:.1} ms, {:.2} times as fast",
            theirs / ours
        );
    }
    Ok(())
}
