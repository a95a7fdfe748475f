//! Draws the charted cases as an SVG: a dot for each median, on one logarithmic axis.

use crate::case::OURS;
use crate::run::Outcome;
use crate::units::time;

const WIDTH: f64 = 860.0;
const ROW: f64 = 19.0;
/// Where the axis starts and ends; names go to its left, and the last value to its right.
const AXIS: (f64, f64) = (250.0, WIDTH - 70.0);

pub fn draw(outcomes: &[Outcome]) -> String {
    let charted = outcomes.iter().filter(|outcome| outcome.case.charted);
    let spreads = charted.clone().flat_map(|outcome| &outcome.figures).map(|one| one.spread);
    let (low, high) = spreads.fold((f64::MAX, 1.0f64), |(a, b), (c, d)| (a.min(c), b.max(d)));
    let low = low.log10().floor();
    let high = high.log10().ceil();
    let x =
        |nanos: f64| (AXIS.0 + (nanos.log10() - low) / (high - low) * (AXIS.1 - AXIS.0)).round();

    let mut rows = Vec::new();
    let mut y = 0.0;
    for outcome in charted {
        y += ROW + 10.0;
        rows.push(text(12.0, y, r#"font-weight="bold""#, &outcome.case.title));
        let mut figures: Vec<_> = outcome.figures.iter().collect();
        figures.sort_by(|a, b| a.time.total_cmp(&b.time));
        for one in figures {
            y += ROW;
            let color = if one.name.starts_with(OURS) { "#c2410c" } else { "#57606a" };
            let from = x(one.spread.0);
            let at = x(one.time);
            let to = x(one.spread.1);
            let fill = format!(r#"fill="{color}""#);
            rows.extend([
                text(24.0, y, &fill, &one.name),
                format!(r#"<path d="M{from} {y}H{to}" stroke="{color}" stroke-width="2"/>"#),
                format!(r#"<circle cx="{at}" cy="{y}" r="4" {fill}/>"#),
                text(to + 9.0, y, &fill, &time(one.time)),
            ]);
        }
    }

    let bottom = y + ROW;
    let height = y + 4.0 * ROW;
    let mut svg = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13">"#
        ),
        r#"<rect width="100%" height="100%" fill="white"/>"#.to_owned(),
    ];
    for power in low as i32..=high as i32 {
        let nanos = 10f64.powi(power);
        let label = time(nanos).replace(".00", "").replace(".0", "");
        svg.push(format!(r##"<path d="M{} 12V{bottom}" stroke="#e5e7eb"/>"##, x(nanos)));
        svg.push(text(x(nanos), bottom + 12.0, r#"text-anchor="middle""#, &label));
    }
    let caption = "Median, and fastest to slowest turn, on a logarithmic scale. Left is faster.";
    svg.push(text(AXIS.0, bottom + 36.0, r##"fill="#57606a""##, caption));
    svg.extend(rows);
    svg.join("\n") + "\n</svg>\n"
}

/// A line of Markdown `content`, centred on `y`.
fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;").replace('`', "");
    format!(r#"<text x="{x}" y="{y}" dy="0.35em" {attributes}>{content}</text>"#)
}
