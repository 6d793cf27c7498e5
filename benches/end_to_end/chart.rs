//! One panel of bars for each metric, each from zero.

use std::fmt::{self, Write};

use crate::compare::{Figures, METRICS, Metric};

const PANEL_WIDTH: usize = 420;
const LABEL_WIDTH: usize = 130;
const BAR_WIDTH: f64 = 220.0;
const ROW_HEIGHT: usize = 22;
const MARGIN: usize = 16;

/// The first `ours` results are pqwg's.
pub fn draw(results: &[(&str, Figures)], ours: usize) -> Result<String, fmt::Error> {
    let panel_height = (results.len() + 2) * ROW_HEIGHT + MARGIN / 2;
    let (width, height) =
        (2 * PANEL_WIDTH + MARGIN, METRICS.len().div_ceil(2) * panel_height + MARGIN);
    let mut svg = String::new();
    writeln!(
        svg,
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" font-family="sans-serif" font-size="13" fill="#24292f">"##
    )?;
    writeln!(svg, r##"<rect width="100%" height="100%" fill="#fff"/>"##)?;
    for (number, Metric { title, higher_is_better, decimals }) in METRICS.into_iter().enumerate() {
        let (x, y) = (MARGIN + number % 2 * PANEL_WIDTH, MARGIN + number / 2 * panel_height);
        let better = if higher_is_better { "more" } else { "less" };
        writeln!(svg, r#"<g transform="translate({x} {y})">"#)?;
        writeln!(
            svg,
            r##"<text y="12" font-weight="bold">{title}</text><text y="28" font-size="11" fill="#57606a">{better} is better</text>"##
        )?;
        let largest =
            results.iter().map(|(_, figures)| figures[number]).fold(f64::MIN_POSITIVE, f64::max);
        for (row, (name, figures)) in results.iter().enumerate() {
            let (value, top) = (figures[number], 36 + row * ROW_HEIGHT);
            let (length, baseline) = (BAR_WIDTH * value / largest, top + 13);
            let colour = if row < ours { "#0969da" } else { "#afb8c1" };
            writeln!(svg, r#"<text y="{baseline}">{name}</text>"#)?;
            writeln!(
                svg,
                r#"<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1}" height="17" fill="{colour}"/>"#
            )?;
            writeln!(
                svg,
                r#"<text x="{:.1}" y="{baseline}">{value:.decimals$}</text>"#,
                LABEL_WIDTH as f64 + length + 6.0
            )?;
        }
        writeln!(svg, "</g>")?;
    }
    Ok(svg + "</svg>\n")
}
