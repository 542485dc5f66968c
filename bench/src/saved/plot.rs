//! The plot of a comparison, as SVG: for each latency, its percentiles, and its p99 second by second.

use super::log::Series;

const COLOURS: [&str; 2] = ["#e69f00", "#0072b2"];
const LEGEND_HEIGHT: f64 = 56.0;
/// A panel is a chart with its title and its labels.
const PANEL_WIDTH: f64 = 480.0;
const PANEL_HEIGHT: f64 = 290.0;
const CHART_LEFT: f64 = 70.0;
const CHART_TOP: f64 = 40.0;
const CHART_WIDTH: f64 = 380.0;
const CHART_HEIGHT: f64 = 215.0;
/// The percentile axis counts nines, so that the tail gets most of the room.
const NINES: [&str; 7] = ["0%", "90%", "99%", "99.9%", "99.99%", "99.999%", "99.9999%"];
const POINTS_PER_NINE: u32 = 20;
const TIME_TICKS: f64 = 5.0;

pub struct Pair<'a> {
    pub title: String,
    pub sides: [&'a Series; 2],
}

/// Places on the horizontal axis, which begins at 0, and nanoseconds.
type Line = Vec<(f64, u64)>;

struct Chart {
    title: String,
    lines: [Line; 2],
    /// Evenly spaced. The last ends the axis.
    ticks: Vec<String>,
    step: f64,
}

pub fn svg(names: &[String; 2], pairs: &[Pair]) -> String {
    let (width, height) = (2.0 * PANEL_WIDTH, LEGEND_HEIGHT + PANEL_HEIGHT * pairs.len() as f64);
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
    ];
    for ((name, colour), y) in names.iter().zip(COLOURS).zip([24.0, 44.0]) {
        parts.push(stroke(&[(CHART_LEFT, y - 4.0), (CHART_LEFT + 24.0, y - 4.0)], colour, 3.0));
        parts.push(text(CHART_LEFT + 32.0, y, "start", name));
    }
    for (row, pair) in pairs.iter().enumerate() {
        let y = LEGEND_HEIGHT + PANEL_HEIGHT * row as f64 + CHART_TOP;
        for (chart, x) in [(by_percentile(pair), CHART_LEFT), (by_time(pair), PANEL_WIDTH + CHART_LEFT)] {
            parts.push(format!(r#"<g transform="translate({x} {y})">{}</g>"#, chart.draw().join("\n")));
        }
    }
    parts.join("\n") + "</svg>\n"
}

fn by_percentile(pair: &Pair) -> Chart {
    // A line ends where its samples do.
    let reach = |series: &Series| (series.total.len().max(1) as f64).log10().min((NINES.len() - 1) as f64);
    let line = |series: &Series| {
        let nines = (0..).map(|point| f64::from(point) / f64::from(POINTS_PER_NINE));
        let nines = nines.take_while(|nines| *nines < reach(series)).chain([reach(series)]);
        nines.map(|nines| (nines, series.total.value_at_quantile(1.0 - 0.1f64.powf(nines)))).collect()
    };
    let widest = pair.sides.map(reach).into_iter().fold(1.0, f64::max).ceil() as usize;
    let ticks = NINES[..=widest].iter().map(|&tick| tick.to_owned()).collect();
    Chart { title: format!("{}: latency by percentile", pair.title), lines: pair.sides.map(line), ticks, step: 1.0 }
}

fn by_time(pair: &Pair) -> Chart {
    let lines = pair.sides.map(|series| series.p99_by_time.clone());
    let step = (lines.iter().flatten().map(|(second, _)| *second).fold(1.0, f64::max) / TIME_TICKS).ceil();
    let ticks = (0..=TIME_TICKS as u32).map(|tick| format!("{} s", f64::from(tick) * step)).collect();
    Chart { title: format!("{}: p99 of each second", pair.title), lines, ticks, step }
}

impl Chart {
    /// Latency is on a logarithmic scale of whole powers of ten.
    fn draw(&self) -> Vec<String> {
        let power = |nanos: u64| (nanos.max(1) as f64).log10();
        let powers = || self.lines.iter().flatten().map(|(_, nanos)| power(*nanos));
        let lowest = powers().reduce(f64::min).unwrap_or(0.0).floor();
        let highest = powers().fold(lowest + 1.0, f64::max).ceil();
        let y_of = |power: f64| CHART_HEIGHT * (highest - power) / (highest - lowest);
        let x_of = |place: f64| CHART_WIDTH * place / self.step / (self.ticks.len() - 1) as f64;

        let mut parts = vec![format!(r#"<g font-weight="bold">{}</g>"#, text(0.0, -16.0, "start", &self.title))];
        for power in lowest as i32..=highest as i32 {
            let y = y_of(power.into());
            parts.push(stroke(&[(0.0, y), (CHART_WIDTH, y)], "#dde1e6", 1.0));
            let unit = (power / 3).min(3);
            let label = format!("{} {}", 10f64.powi(power - 3 * unit), ["ns", "µs", "ms", "s"][unit as usize]);
            parts.push(text(-8.0, y + 4.0, "end", &label));
        }
        for (index, tick) in self.ticks.iter().enumerate() {
            parts.push(text(x_of(index as f64 * self.step), CHART_HEIGHT + 20.0, "middle", tick));
        }
        for (line, colour) in self.lines.iter().zip(COLOURS) {
            let points: Vec<_> = line.iter().map(|&(place, nanos)| (x_of(place), y_of(power(nanos)))).collect();
            parts.push(stroke(&points, colour, 2.0));
            // A line of one point would not show.
            parts.extend(
                points.last().map(|(x, y)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="3" fill="{colour}"/>"#)),
            );
        }
        parts
    }
}

fn stroke(points: &[(f64, f64)], colour: &str, width: f64) -> String {
    let points: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
    format!(r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="{width}"/>"#, points.join(" "))
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}
