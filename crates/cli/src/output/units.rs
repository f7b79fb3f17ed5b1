//! Quantities, to three digits.

pub fn seconds(seconds: f64) -> String {
    let units = [(1e9, "ns"), (1e6, "us"), (1e3, "ms")];
    let fitting = units.into_iter().find(|(scale, _)| seconds * scale < 999.5);
    let (scale, unit) = fitting.unwrap_or((1.0, "s"));
    format!("{} {unit}", three_digits(seconds * scale))
}

pub fn bytes(bytes: u64) -> String {
    let units = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match (bytes.max(1).ilog2() / 10).checked_sub(1) {
        Some(unit) => {
            let scaled = bytes as f64 / 1024f64.powi(unit as i32 + 1);
            format!("{} {}", three_digits(scaled), units[unit as usize])
        }
        None => format!("{bytes} B"),
    }
}

/// A fraction as a percentage, which is 0 or 100 only if it is exactly so.
pub fn percent(fraction: f64) -> String {
    match fraction {
        0.0 | 1.0 => format!("{}%", fraction * 100.0),
        ..0.001 => "under 0.1%".to_owned(),
        0.999.. => "over 99.9%".to_owned(),
        _ => format!("{:.1}%", fraction * 100.0),
    }
}

/// For values that are seldom below one.
pub fn three_digits(value: f64) -> String {
    match value {
        1e9.. => format!("{value:.2e}"),
        99.95.. => format!("{value:.0}"),
        9.995.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

/// A value of any sign and size, to four digits.
pub fn statistic(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        size @ 0.01..10_000.0 => {
            let decimals = (3.0 - size.log10().floor()) as usize;
            format!("{value:.decimals$}")
        }
        _ => format!("{value:.3e}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_change_where_three_digits_end() {
        let times = [0.0, 7.73e-7, 9.996e-7, 0.026_74, 125.4].map(seconds);
        assert_eq!(times, ["0.00 ns", "773 ns", "1.00 us", "26.7 ms", "125 s"]);
        let sizes = [0, 1023, 1536, 5 << 30, u64::MAX].map(bytes);
        assert_eq!(sizes, ["0 B", "1023 B", "1.50 KiB", "5.00 GiB", "16.0 EiB"]);
        let shares = [0.0, 1e-9, 2.0 / 3.0, 0.999_99, 1.0].map(percent);
        assert_eq!(shares, ["0%", "under 0.1%", "66.7%", "over 99.9%", "100%"]);
        let values = [-0.0, 2.5, -0.031_25, 1234.4, 1e-5].map(statistic);
        assert_eq!(values, ["0", "2.500", "-0.03125", "1234", "1.000e-5"]);
    }
}
