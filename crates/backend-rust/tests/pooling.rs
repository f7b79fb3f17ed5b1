//! Pooling on every instruction set that this CPU has.

use std::num::NonZeroUsize;

use fastrand::Rng;
use polyblas_backend::{
    Access, Backend, Binding, Call, DType, Element, Layout, Op, Operand, PoolGeometry, PoolKind,
    Scalar, bf16, f16,
};
use polyblas_conformance::{Level, Suite, Workload};
use polyblas_reference::ReferenceBackend;
use polyblas_rust::{Isa, RustBackend};

fn backend(isa: Isa, threads: usize) -> RustBackend {
    RustBackend::with_isa(isa, NonZeroUsize::new(threads).unwrap()).unwrap()
}

fn geometry(call: &Call) -> Option<&PoolGeometry> {
    match call.op() {
        Op::Pool(op) => Some(op.geometry()),
        Op::PoolBackward(op) => Some(op.geometry()),
        _ => None,
    }
}

/// Draws the data of one call.
struct Data {
    rng: Rng,
    /// Few values, so that windows tie and sums are exact.
    is_coarse: bool,
}

impl Data {
    fn floats<T: Element>(&mut self, len: usize) -> Vec<T> {
        let nan = f64::NAN;
        let (rare, one_in) = [
            (nan, usize::MAX),
            (nan, usize::MAX),
            (nan, len),
            (nan, 8),
            (f64::NEG_INFINITY, 2),
            (f64::INFINITY, 99),
        ][self.rng.usize(..6)];
        let largest = if self.rng.bool() { 0 } else { 32 };
        let mut value = || match self.rng.usize(..one_in) {
            0 => rare,
            _ if !self.is_coarse => self.rng.f64() - 0.5,
            _ if self.rng.u8(..8) == 0 => -0.0,
            _ => f64::from(self.rng.i8(-32..=largest)) / 32.0,
        };
        (0..len).map(|_| T::narrow(T::Scalar::from_f64(value()))).collect()
    }

    /// Mostly taps of their windows, then near misses, then any number.
    fn indices(&mut self, operand: &Operand, geometry: &PoolGeometry) -> Vec<i64> {
        let layout = operand.layout.ncdhw();
        let mut indices = vec![-7; layout.span()];
        for element in 0..layout.count() {
            let (mut rest, mut offset, mut index, mut index_stride) =
                (element, layout.origin() as isize, 0, 1);
            for axis in (0..5).rev() {
                let at = rest % layout.shape()[axis];
                rest /= layout.shape()[axis];
                offset += at as isize * layout.strides()[axis];
                if let Some(windows) = axis.checked_sub(2).map(|axis| geometry.dhw()[axis]) {
                    let taps = windows.taps(at);
                    let tap = taps.first + self.rng.usize(..taps.count.max(1)) * windows.dilation;
                    let miss = if self.rng.u8(..12) == 0 { self.rng.i64(-2..=2) } else { 0 };
                    index += (tap as i64 + miss) * index_stride;
                    index_stride *= windows.input as i64;
                }
            }
            indices[offset as usize] = match self.rng.u8(..50) {
                0 => self.rng.i64(..),
                // Each agrees with the tap in some of its bits.
                1 => index + [1 << 16, -1 << 16, 1 << 32, -1 << 32, 1 << 48][self.rng.usize(..5)],
                _ => index,
            };
        }
        indices
    }
}

#[derive(Clone)]
enum Buffer<T> {
    Floats(Vec<T>),
    Short(Vec<i32>),
    Long(Vec<i64>),
}

/// Runs a call on each backend, with the same seeded data. Returns all that each left in its outputs, gaps included.
fn outputs(call: &Call, backends: &[&dyn Backend], data: Data) -> Vec<Vec<f64>> {
    match call.dtype() {
        DType::F16 => typed_outputs::<f16>(call, backends, data),
        DType::Bf16 => typed_outputs::<bf16>(call, backends, data),
        DType::F32 => typed_outputs::<f32>(call, backends, data),
        _ => typed_outputs::<f64>(call, backends, data),
    }
}

fn typed_outputs<T: Element>(
    call: &Call,
    backends: &[&dyn Backend],
    mut data: Data,
) -> Vec<Vec<f64>> {
    let (operands, geometry) = (call.operands(), geometry(call).unwrap());
    let initial: Vec<_> = (operands.iter())
        .map(|operand| match operand.dtype {
            DType::I32 => Buffer::Short(
                data.indices(operand, geometry).into_iter().map(|index| index as i32).collect(),
            ),
            DType::I64 => Buffer::Long(data.indices(operand, geometry)),
            _ => Buffer::Floats(data.floats::<T>(operand.layout.span())),
        })
        .collect();
    let run = |backend: &&dyn Backend| {
        let mut buffers = initial.clone();
        let mut bindings: Vec<_> = (buffers.iter_mut().zip(&operands))
            .map(|(buffer, operand)| match buffer {
                Buffer::Floats(data) => Binding::output(&mut data[..], operand.layout.origin()),
                Buffer::Short(data) => Binding::output(&mut data[..], operand.layout.origin()),
                Buffer::Long(data) => Binding::output(&mut data[..], operand.layout.origin()),
            })
            .collect();
        call.run(&mut bindings, backend).unwrap_or_else(|error| panic!("{call}: {error}"));
        let mut values = Vec::new();
        for (buffer, _) in
            buffers.iter().zip(&operands).filter(|(_, operand)| operand.access != Access::Read)
        {
            match buffer {
                Buffer::Floats(data) => {
                    values.extend(data.iter().map(|value| value.widen().into()))
                }
                Buffer::Short(data) => values.extend(data.iter().map(|&index| f64::from(index))),
                Buffer::Long(data) => values.extend(data.iter().map(|&index| index as f64)),
            }
        }
        values
    };
    backends.iter().map(run).collect()
}

/// Strides in any order, with gaps and reversed axes, and broadcast axes for an input.
fn odd_strides(rng: &mut Rng, operand: &Operand) -> String {
    let shape = operand.layout.shape();
    let mut axes: Vec<_> = (0..shape.len()).rev().collect();
    match rng.u8(..3) {
        0 => rng.shuffle(&mut axes),
        1 => axes[..shape.len() - 1].rotate_right(1),
        _ => {}
    }
    let (mut strides, mut next) = (vec![String::new(); shape.len()], 1);
    for axis in axes {
        next += isize::from(rng.u8(..4) == 0);
        strides[axis] = match rng.u8(..12) {
            0 if operand.access == Access::Read => 0,
            1 => -next,
            _ => next,
        }
        .to_string();
        next *= shape[axis] as isize;
    }
    strides.join(",")
}

/// The kernel, stride, dilation and pads of an axis of `len`.
fn random_window(rng: &mut Rng, len: usize, family: u8) -> [usize; 5] {
    match family {
        0..5 => {
            let (kernel, stride) = [(2, 2), (3, 2), (3, 1), (5, 1), (3, 2)][usize::from(family)];
            [kernel, stride, 1, rng.usize(..kernel), rng.usize(..kernel)]
        }
        5 => [len, 1, 1, 0, 0],
        6 => [
            rng.usize(1..len + 3),
            rng.usize(1 + len / 8..len + 2),
            1,
            rng.usize(..3),
            rng.usize(..3),
        ],
        _ => {
            let dilation = if rng.u8(..3) == 0 { rng.usize(2..5) } else { 1 };
            [rng.usize(1..7), rng.usize(1..5), dilation, rng.usize(..5), rng.usize(..5)]
        }
    }
}

/// A call whose input has up to about `elements`. Most are of the forms that have their own kernels.
fn random_call(rng: &mut Rng, elements: usize) -> Call {
    loop {
        let (rank, family) = ([1, 2, 2, 2, 3][rng.usize(..5)], rng.u8(..10));
        let (batch, channels) =
            (rng.usize(1..3), [1, 2, 3, 5, 8, 13, 16, 20, 37, 70, 150][rng.usize(..11)]);
        let longest = ((elements / batch / channels) as f64).powf(1.0 / rank as f64) * 2.0;
        let lens: Vec<_> = (0..rank).map(|_| rng.usize(1..=longest as usize + 1)).collect();
        let mut windows: Vec<_> = lens.iter().map(|&len| random_window(rng, len, family)).collect();
        if rank == 3 && rng.bool() {
            windows[0] = [1, rng.usize(1..3), 1, rng.usize(..2), 0];
        }
        let list =
            |value: &dyn Fn(usize) -> String| (0..rank).map(value).collect::<Vec<_>>().join("x");
        let field = |field: usize| list(&|axis| windows[axis][field].to_string());
        let mut pick = |words: &[&'static str]| words[rng.usize(..words.len())];
        let mut line = format!(
            "{} {} {} shape={batch}x{channels}x{} kernel={} stride={} dilation={} pad={} rounding={} layout={}",
            pick(&["pool", "pool", "pool_backward"]),
            pick(&["f32", "f32", "f32", "f64", "f64", "f16", "bf16"]),
            pick(&[
                "max",
                "max",
                "max indices=i32",
                "max indices=i64",
                "avg_include_pad",
                "avg_exclude_pad"
            ]),
            list(&|axis| lens[axis].to_string()),
            field(0),
            field(1),
            field(2),
            list(&|axis| format!("{}:{}", windows[axis][3], windows[axis][4])),
            pick(&["floor", "ceil", "full"]),
            pick(&["nchw", "nhwc"]),
        );
        // A window may be longer than its padded input.
        let Ok(dense) = line.parse::<Call>() else {
            continue;
        };
        for operand in dense.operands() {
            if rng.u8(..6) == 0 {
                line += &format!(
                    " {}={}",
                    operand.name.replace("indices", "idx"),
                    odd_strides(rng, &operand)
                );
            }
        }
        return line.parse().unwrap();
    }
}

/// Calls that take several tiles, or more scratch for one window than there is.
const LARGE: [&str; 51] = [
    "pool f32 avg_exclude_pad shape=1x5x300x290 kernel=4x4 stride=2x2 pad=1x1",
    "pool f32 max shape=2x21x40x36 kernel=4x4",
    "pool f32 max shape=1x19x20x35 kernel=9x9 stride=1x1 pad=4x4 indices=i64",
    "pool f64 max shape=1x3x9x21x33 kernel=2x2x3 stride=2x1x2 dilation=1x2x2 indices=i32",
    "pool f32 max shape=2x75x7x7 kernel=global",
    "pool f32 avg_exclude_pad shape=2x530x7x7 kernel=global layout=nhwc",
    "pool f32 max shape=2x75x7x7 kernel=global indices=i64",
    "pool f64 max shape=1x37x5x9 kernel=global indices=i32",
    "pool f32 max shape=1x2100x6x7 kernel=global layout=nhwc indices=i64",
    "pool f32 max shape=1x270x13x14 kernel=6x7 rounding=ceil layout=nhwc",
    "pool f32 max shape=3x70x7x7 kernel=3x3 stride=1x1 pad=1x1 indices=i64",
    "pool f32 avg_include_pad shape=3x70x6x6 kernel=2x2",
    "pool_backward f32 max shape=2x9x75x37 kernel=3x3 stride=2x2 pad=1x1 indices=i64",
    "pool_backward f32 max shape=1x1x301x100 kernel=3x3 stride=2x2 rounding=full indices=i32",
    "pool_backward f32 max shape=1x40x19x19 kernel=3x3 stride=1x1 pad=2:0x0:2 indices=i64",
    "pool_backward f32 max shape=1x1x5x10900 kernel=3x3 stride=2x2 pad=2x2 indices=i64",
    "pool_backward f32 max shape=1x1x5x17000 kernel=3x3 stride=2x2 indices=i64",
    "pool f32 max shape=2x9x75x37 kernel=2x2 rounding=ceil indices=i64",
    "pool f32 avg_include_pad shape=1x1030x5x6 kernel=global layout=nhwc",
    "pool_backward f32 max shape=2x45x9x11 kernel=3x3 stride=1x1 pad=1x1 indices=i64",
    "pool_backward f32 max shape=1x3x151x75 kernel=2x2 rounding=ceil indices=i64",
    "pool_backward f32 max shape=1x20x75x24 kernel=2x2 layout=nhwc indices=i32",
    "pool f32 max shape=1x70x40x12 kernel=5x5 stride=1x1 pad=2x2 layout=nhwc indices=i64",
    "pool f32 avg_exclude_pad shape=1x40x20x20 kernel=3x3 stride=1x1 pad=1x1 rounding=full",
    "pool_backward f32 max shape=2x103x4x4 kernel=2x2 indices=i64",
    "pool_backward f64 max shape=1x45x13x13 kernel=3x3 stride=2x2 pad=1x1 indices=i32",
    "pool_backward f16 avg_include_pad shape=1x3x31x1101 kernel=2x2",
    "pool f32 max shape=1x3x90x700 kernel=3x3 stride=2x2 pad=1x1 indices=i64",
    "pool f32 max shape=1x70x30x30 kernel=9x9 stride=1x1 pad=4x4",
    "pool f32 avg_exclude_pad shape=1x130x24x150 kernel=5x5 stride=2x2 pad=2x2 layout=nhwc",
    "pool f32 max shape=1x2x40000 kernel=4 stride=2 pad=1 indices=i32",
    "pool bf16 avg_exclude_pad shape=1x9x150x140 kernel=global layout=nhwc",
    "pool f16 max shape=1x1x150000 kernel=global indices=i32",
    "pool_backward f32 max shape=1x66x60x40 kernel=3x3 stride=2x2 pad=1x1 layout=nhwc indices=i64",
    "pool_backward f32 max shape=1x2x150x300 kernel=3x3 stride=1x1 pad=1x1",
    "pool_backward f64 max shape=1x2x30x30x30 kernel=3x3x3 stride=2x2x2 indices=i32",
    "pool_backward f16 max shape=1x1x400x400 kernel=global",
    "pool_backward bf16 max shape=1x1x400x400 kernel=300x300 stride=100x100",
    "pool_backward f32 avg_exclude_pad shape=1x20x70x70 kernel=3x3 stride=1x1 pad=1x1",
    "pool f32 max shape=2x3x40x45 kernel=17x19 stride=1x2 pad=8x9 indices=i64",
    "pool f16 max shape=1x20x30x25 kernel=17x17 stride=3x1 pad=2x8 layout=nhwc indices=i32",
    "pool f64 max shape=2x2x24x23x9 kernel=17x18x3 stride=2x1x2 pad=3x4x1 indices=i64",
    "pool f32 max shape=1x3x24x23x9 kernel=17x18x1 stride=2x1x2 layout=nhwc indices=i32",
    "pool f32 max shape=1x2x500x400 kernel=20x15 stride=7x1 indices=i32",
    "pool f32 avg_exclude_pad shape=1x3x12x12x12 kernel=7x7x7 stride=1x1x1 pad=3x3x3",
    "pool_backward f32 avg_exclude_pad shape=2x3x40x45 kernel=17x35 stride=1x2 pad=8x9",
    "pool_backward f64 avg_include_pad shape=1x19x30x30 kernel=18x18 stride=1x1 layout=nhwc",
    "pool_backward f32 avg_exclude_pad shape=1x3x5x9000 kernel=3x7 stride=2x3 pad=1x2 layout=nhwc",
    "pool_backward f32 avg_include_pad shape=1x1x4x30000 kernel=2x9000 stride=2x9500",
    "pool_backward f32 avg_exclude_pad shape=1x300x9x70 kernel=3x3 stride=2x2 pad=1x1 layout=nhwc",
    "pool f32 max shape=1x300x9x70 kernel=7x7 stride=1x1 pad=3x3 layout=nhwc",
];

fn calls(seed: u64, count: usize, elements: usize) -> impl Iterator<Item = (u64, Call)> {
    let mut rng = Rng::with_seed(seed);
    let random = (0..count).map(move |_| random_call(&mut rng, elements));
    (seed..).zip(LARGE.iter().map(|line| line.parse().unwrap()).chain(random))
}

#[test]
fn passes_the_conformance_suite() {
    for isa in Isa::available() {
        let suite = Suite::new()
            .level(Level::Light)
            .only(|call| geometry(call).is_some())
            .must_accept(|_| true);
        suite.run(&backend(isa, 2)).assert_passed();
    }
}

#[test]
fn agrees_with_the_reference() {
    let ours: Vec<_> = Isa::available().map(|isa| backend(isa, 1)).collect();
    let reference = ReferenceBackend;
    let mut backends: Vec<&dyn Backend> = vec![&reference];
    backends.extend(ours.iter().map(|backend| backend as &dyn Backend));

    for (seed, call) in calls(1, 1200, 2500).chain(calls(2, 20, 100_000).skip(LARGE.len())) {
        let results =
            outputs(&call, &backends, Data { rng: Rng::with_seed(seed), is_coarse: true });
        let is_max = geometry(&call).unwrap().kind() == PoolKind::Max;
        // Data is at most 1, and its sums are exact, which leaves the divisions and the last rounding.
        let tolerance = match call.dtype() {
            _ if is_max => 0.0,
            DType::Bf16 => f64::from(bf16::EPSILON),
            DType::F16 => f64::from(f16::EPSILON),
            DType::F32 => 8.0 * f64::from(f32::EPSILON),
            _ => 8.0 * f64::EPSILON,
        };
        let keeps_signs = is_max && matches!(call.op(), Op::Pool(_));
        for (result, backend) in results[1..].iter().zip(&ours) {
            for (at, (&found, &expected)) in result.iter().zip(&results[0]).enumerate() {
                let is_near = found == expected
                    || expected.is_finite()
                        && (found - expected).abs() <= tolerance * expected.abs().max(1.0);
                let is_right =
                    if keeps_signs { found.to_bits() == expected.to_bits() } else { is_near };
                assert!(
                    is_right || found.is_nan() && expected.is_nan(),
                    "{call}: {backend:?} gave {found:?} at {at}, not {expected:?} (seed {seed})"
                );
            }
        }
    }
}

#[test]
fn gives_the_same_bits_on_any_number_of_threads() {
    for isa in Isa::available() {
        let ours = [1, 2, 3, 8].map(|threads| backend(isa, threads));
        let backends = ours.each_ref().map(|backend| backend as &dyn Backend);
        for (seed, call) in calls(3, 25, 100_000) {
            let results =
                outputs(&call, &backends, Data { rng: Rng::with_seed(seed), is_coarse: false });
            let is_same = |result: &Vec<f64>| {
                result
                    .iter()
                    .zip(&results[0])
                    .all(|(found, first)| found.to_bits() == first.to_bits())
            };
            assert!(results.iter().all(is_same), "{call} on {isa} (seed {seed})");
        }
    }
}

/// The best of a few runs, in seconds.
fn time(line: &str) -> f64 {
    let ours: &dyn Backend = &backend(Isa::available().next().unwrap(), 1);
    let mut workload = Workload::new(&line.parse().unwrap(), None).unwrap();
    let times = (0..3).map(|_| workload.time(&ours, 1).unwrap());
    let best = times.min().unwrap().as_secs_f64();
    println!("{best:.4} s: {line}");
    best
}

#[test]
#[ignore = "it times calls; ci/instruction-sets runs it"]
fn the_gradient_of_halves_takes_linear_time() {
    let dilated = |len: usize| {
        let window = format!("kernel=2 stride=1 dilation={}", len / 2);
        time(&format!("pool_backward f16 max shape=1x1x{len} {window}"))
    };
    // Ten times the size takes 100 times as long if each tile visits every window.
    assert!(dilated(8_000_000) < 40.0 * dilated(800_000));
    let large = |dtype: &str| {
        let window = "kernel=1500x1500 stride=750x750";
        time(&format!("pool_backward {dtype} max shape=1x1x3000x3000 {window}"))
    };
    assert!(large("bf16") < 10.0 * large("f32"));
}

#[test]
#[ignore = "it times calls; ci/instruction-sets runs it"]
fn a_large_window_costs_about_its_one_axis_passes() {
    for op in ["pool f32 max", "pool f16 max indices=i32", "pool_backward f32 avg_exclude_pad"] {
        let windows = ["301x301 pad=150x150", "301x1 pad=150x0", "1x301 pad=0x150"];
        let [both, down, across] = windows
            .map(|window| time(&format!("{op} shape=1x1x600x600 stride=1x1 kernel={window}")));
        // In one step it takes 150 times as long.
        assert!(both < 8.0 * (down + across), "{op}");
    }
}
