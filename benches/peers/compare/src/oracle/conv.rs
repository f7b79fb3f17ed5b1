//! Checks every element of a convolution or of a gradient against plain loops in integers.

use anyhow::Result;
use harness::{Arena, Conv, ConvPass, Regions};

use super::{Data, Expected};

/// What Winograd's transforms may be off by, for each root of a sum's length. One wrong term is 1/256 or more, and a
/// typical one a quarter.
const FAST_TOLERANCE: f64 = 1e-4;

pub fn expected(conv: Conv, arena: &mut Arena, regions: &Regions) -> Result<Expected> {
    let operands = arena.operands::<f32, f32>(regions)?;
    Data::A.fill(operands.a, |value| value as f32);
    Data::B.fill(operands.b, |value| value as f32);
    // The loops work channels-last, whatever the layout.
    let [a_shape, b_shape, out_shape] = conv.shapes();
    let places = |shape| channels_last_places(shape, conv.channels_last);
    let a: Vec<_> = places(a_shape).map(|place| Data::A.sixteenths(place)).collect();
    let b: Vec<_> = places(b_shape).map(|place| Data::B.sixteenths(place)).collect();
    let mut sums = vec![0; operands.out.len()];
    let [_, depth, ..] = conv.weights();
    let add = |sums: &mut [i32], factor: i16, terms: &[i16]| {
        sums.iter_mut()
            .zip(&terms[..depth])
            .for_each(|(sum, term)| *sum += i32::from(factor * term));
    };
    match conv.pass {
        ConvPass::Forward => for_each_tap(&conv, |x, w, y| {
            let pairs = a[x..][..depth].iter().zip(&b[w..]);
            sums[y] += pairs.map(|(&x, &w)| i32::from(x) * i32::from(w)).sum::<i32>();
        }),
        ConvPass::BackwardData => for_each_tap(&conv, |x, w, y| add(&mut sums[x..], a[y], &b[w..])),
        ConvPass::BackwardWeights => {
            for_each_tap(&conv, |x, w, y| add(&mut sums[w..], b[y], &a[x..]))
        }
    }
    let mut values = vec![0.0; sums.len()];
    places(out_shape).zip(sums).for_each(|(place, sum)| values[place] = f64::from(sum) / 256.0);
    let terms = (depth * conv.kernel * conv.kernel) as f64;
    Ok(Expected { values, tolerance: if conv.fast { FAST_TOLERANCE * terms.sqrt() } else { 0.0 } })
}

/// Where a tensor stores its elements, taken with the channels innermost.
fn channels_last_places(
    [n, c, h, w]: [usize; 4],
    is_stored_so: bool,
) -> impl Iterator<Item = usize> {
    let (channel_step, pixel_step) = if is_stored_so { (1, c) } else { (h * w, 1) };
    let pixels = (0..n)
        .flat_map(move |image| (0..h * w).map(move |pixel| image * c * h * w + pixel * pixel_step));
    pixels.flat_map(move |pixel| (0..c).map(move |channel| pixel + channel * channel_step))
}

/// For each output and each of its taps on a real pixel, gives `visit` the channels-last places of the group's first
/// channel in x and in w, and of the output in y.
fn for_each_tap(conv: &Conv, mut visit: impl FnMut(usize, usize, usize)) {
    let ([images, channels, height, width], [_, filters, rows, columns]) =
        (conv.input, conv.output);
    let (depth, taps) = (channels / conv.groups, conv.kernel * conv.kernel);
    let first_channels: Vec<_> =
        (0..filters).map(|filter| filter / (filters / conv.groups) * depth).collect();
    let input = |output: usize, tap: usize, side| {
        (output * conv.stride + tap * conv.dilation)
            .checked_sub(conv.pad)
            .filter(|&input| input < side)
    };
    for output in 0..images * rows * columns {
        for tap in 0..taps {
            let row = input(output / columns % rows, tap / conv.kernel, height);
            let Some((row, column)) = row.zip(input(output % columns, tap % conv.kernel, width))
            else {
                continue;
            };
            let pixel = (output / (rows * columns) * height + row) * width + column;
            for (filter, first) in first_channels.iter().enumerate() {
                visit(
                    pixel * channels + first,
                    (filter * taps + tap) * depth,
                    output * filters + filter,
                );
            }
        }
    }
}
