//! The chart: polyblas's mean speed over the fastest peer in each class of seeded shapes.

use crate::goals::PEER;
use crate::row::Row;
use crate::suite::{Set, Suite};
use crate::summary::{ALL, by_class, distinct, group};

const MARGIN: usize = 16;
const HEADER_HEIGHT: usize = 64;
const PANEL_WIDTH: usize = 420;
const LABEL_WIDTH: usize = 116;
/// The length of the longest bar in a row of panels.
const BAR_WIDTH: f64 = 250.0;
const LINE: usize = 20;

struct Panel {
    title: String,
    /// Classes and their ratios.
    bars: Vec<(String, f64)>,
}

/// An SVG image with a row of panels for each suite and variant, and a column for each thread count.
pub fn draw(rows: &[Row], machine: &str) -> String {
    let charted = rows.iter().filter(|row| {
        row.series.set == Set::Seeded
            && matches!(
                row.series.suite,
                Suite::Gemm | Suite::Half | Suite::Bf16 | Suite::Pool | Suite::Conv
            )
    });
    let mut body = String::new();
    let mut top = HEADER_HEIGHT;
    for line in group(charted, |row| (row.series.suite, row.series.variant)) {
        let panels: Vec<_> = group(line, |row| row.series).iter().map(|rows| panel(rows)).collect();
        let longest = panels
            .iter()
            .flat_map(|panel| &panel.bars)
            .fold(1.0, |longest, bar| bar.1.max(longest));
        for (column, panel) in panels.iter().enumerate() {
            let left = MARGIN + column * PANEL_WIDTH;
            body += &format!(
                "<g transform=\"translate({left} {top})\">\n{}</g>\n",
                panel.draw(BAR_WIDTH / longest)
            );
        }
        top += LINE * (2 + panels.iter().map(|panel| panel.bars.len()).max().unwrap_or(0));
    }
    let width =
        MARGIN + PANEL_WIDTH * distinct(rows.iter().map(|row| row.series.threads)).len().max(2);
    let machine = machine.replace('&', "&amp;").replace('<', "&lt;");
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{top}" viewBox="0 0 {width} {top}" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>The speed of polyblas over its peers</title>
<rect width="100%" height="100%" fill="#fff"/>
<text x="{MARGIN}" y="26" font-size="16" font-weight="bold">polyblas's speed over the fastest peer, on random shapes</text>
<text x="{MARGIN}" y="46" fill="#59636e">Geometric mean; the dashed line is 1. {machine}.</text>
{body}</svg>
"##
    )
}

fn panel(rows: &[&Row]) -> Panel {
    let bars = by_class(rows)
        .into_iter()
        .filter_map(|(class, rows)| Some((class.into(), PEER.summary(&rows)?.mean)));
    let series = rows[0].series;
    Panel { title: format!("{}: {series}", series.suite.title()), bars: bars.collect() }
}

impl Panel {
    /// `scale` is the length of a bar of ratio 1.
    fn draw(&self, scale: f64) -> String {
        let (one, bottom) = (LABEL_WIDTH as f64 + scale, LINE * (self.bars.len() + 1) + 2);
        let mut svg = format!(
            r##"<text y="14" font-weight="bold">{}</text>
<path d="M{one:.1} {LINE}V{bottom}" stroke="#59636e" stroke-dasharray="3 3"/>
"##,
            self.title
        );
        for (line, (label, ratio)) in (1..).zip(&self.bars) {
            let colour = if label == ALL { "#d1540f" } else { "#e9a67f" };
            let (top, baseline, length) = (line * LINE + 4, line * LINE + 16, ratio * scale);
            // A figure that the dashed line would cross goes past it.
            let end = LABEL_WIDTH as f64 + length;
            let figure = if (one - 40.0..one).contains(&end) { one } else { end } + 5.0;
            svg += &format!(
                r#"<text x="{}" y="{baseline}" text-anchor="end">{label}</text>
<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="15" fill="{colour}"/>
<text x="{figure:.1}" y="{baseline}">{ratio:.2}</text>
"#,
                LABEL_WIDTH - 8
            );
        }
        svg
    }
}
