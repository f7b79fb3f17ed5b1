use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use image::{Rgb, RgbImage};
use polyblas::Engine;
use polyblas_models::{CLASSES, ResNet18, test_pattern};
use polyblas_snapshot::{Snapshot, Writer};

fn model() -> PathBuf {
    env::var_os("RESNET18_MODEL").expect("RESNET18_MODEL must name the model.safetensors").into()
}

fn classify(arguments: &[&PathBuf]) -> Result<String, String> {
    crate::run(Command::new(env!("CARGO_BIN_EXE_resnet18")).args(arguments))
}

/// `resnet18-logits.txt` is what PyTorch computes for the test pattern.
#[test]
#[ignore = "needs the model's weights: ci/models runs it on each backend"]
fn the_logits_match_pytorchs() {
    let engine = Engine::new().unwrap();
    let mut net = ResNet18::load(&engine, &Snapshot::open(model()).unwrap()).unwrap();
    let loading = engine.counts()[0].calls;
    let logits = net.logits(&test_pattern()).unwrap();
    let expected: Vec<f32> =
        include_str!("resnet18-logits.txt").lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!((logits.len(), expected.len()), (CLASSES, CLASSES));
    for (class, (logit, expected)) in logits.iter().zip(expected).enumerate() {
        assert!((logit - expected).abs() <= 1e-3, "class {class}: {logit}, not {expected}");
    }
    // A fallback must not pass for the backend that was asked for.
    let first = &engine.counts()[0];
    // MKL has no convolution, and runs the classifier alone.
    assert!(
        first.calls > loading + if first.backend == "mkl" { 0 } else { 20 },
        "{:?}",
        engine.counts()
    );
}

/// The classes are PyTorch's for this orange disc, once Pillow has cropped and scaled it. 722 is "ping-pong ball".
#[test]
#[ignore = "needs the model's weights: ci/models runs it"]
fn a_drawn_ball_gets_pytorchs_classes() {
    let folder = tempfile::tempdir().unwrap();
    let [image, names] = ["image.png", "names.txt"].map(|name| folder.path().join(name));
    let is_ball = |x: u32, y: u32| x.abs_diff(160).pow(2) + y.abs_diff(120).pow(2) < 80 * 80;
    let pixel = |x, y| Rgb(if is_ball(x, y) { [250, 140, 20] } else { [20, 40, 90] });
    RgbImage::from_fn(320, 240, pixel).save(&image).unwrap();
    fs::write(&names, (0..CLASSES).map(|class| format!("name-{class}\n")).collect::<String>())
        .unwrap();
    let printed = classify(&[&model(), &image, &names]).unwrap();
    let classes: Vec<_> = printed.lines().filter_map(|line| line.split("name-").nth(1)).collect();
    assert_eq!(classes, ["722", "417", "107", "852", "950"], "{printed}");
}

#[test]
fn bad_input_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let [model, image, missing] =
        ["other.safetensors", "dot.png", "missing"].map(|name| folder.path().join(name));
    Writer::new().tensor("conv1.weight", &[1], &[0.0f32]).save(&model).unwrap();
    RgbImage::new(1, 1).save(&image).unwrap();
    for (arguments, cause) in [
        (&[&model][..], "usage"),
        (&[&model, &missing], "missing"),
        (&[&model, &model], "other.safetensors"),
        (&[&model, &image, &missing], "missing"),
        (&[&image, &image], "dot.png"),
        (&[&model, &image], "conv1.weight"),
    ] {
        assert!(classify(arguments).unwrap_err().contains(cause), "{arguments:?}");
    }
}
