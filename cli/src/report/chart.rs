//! The bar chart.

use std::collections::BTreeSet;
use std::fmt::Write;

use anyhow::{Context, Result};

use super::{
    CMDGRAPH, EAGER, NATIVE, QUEUE, Record, SELF_TUNED, SPECIALIZED, TUNED, find, micros, printable,
};
use crate::remark;

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 20.0;
/// Where the bars start, and the length of the longest.
const LEFT: f64 = 140.0;
const LONGEST: f64 = 490.0;
const TOP: f64 = 104.0;
/// From one bar to the next, and the space between cases.
const BAR: f64 = 13.0;
const GAP: f64 = 11.0;
const COLOURS: [&str; 5] = ["#a8b0b9", "#e3a13b", "#1f6fd0", "#56b4a0", "#12664f"];
const FAINT: &str = "#59636e";

/// A case's bars: the series, the result, and its speed over the first's.
type Bars<'a> = Vec<(usize, &'a Record, f64)>;

fn escaped(text: &str) -> String {
    printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn time(us: f64) -> String {
    if us < 10_000.0 { format!("{} µs", micros(us)) } else { format!("{} ms", micros(us / 1e3)) }
}

fn text(svg: &mut String, x: f64, y: f64, style: &str, words: &str) -> std::fmt::Result {
    writeln!(svg, r#"<text x="{x:.1}" y="{y:.1}" {style}>{}</text>"#, escaped(words))
}

fn rect(svg: &mut String, [x, y, width, height]: [f64; 4], fill: &str) -> std::fmt::Result {
    writeln!(
        svg,
        r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" fill="{fill}"/>"#
    )
}

/// Says on standard error which variants and cases of `records` have no bar.
fn name_what_is_left_out(records: &[Record], series: &[&str]) {
    let mention = |what: &str, names: BTreeSet<String>| {
        if !names.is_empty() {
            remark(format_args!(
                "the chart leaves out {what}: {}",
                Vec::from_iter(names).join(", ")
            ));
        }
    };
    let unplotted = records.iter().filter(|it| !series.contains(&&*it.variant));
    mention("these variants", unplotted.map(|it| printable(&it.variant)).collect());
    let baseless = records.iter().filter(|it| find(records, &it.case, series[0]).is_none());
    let what = format!("the cases with no {}", series[0]);
    mention(&what, baseless.map(|it| printable(&it.case)).collect());
}

/// Each case's speed over `native`, or over the eager variant on a device without it.
pub fn chart(records: &[Record]) -> Result<String> {
    let has = |variant: &&str| records.iter().any(|record| record.variant == *variant);
    let base =
        [NATIVE, EAGER, QUEUE].into_iter().find(has).context("there is nothing to compare")?;
    let series = [base, TUNED, CMDGRAPH, SPECIALIZED, SELF_TUNED];
    name_what_is_left_out(records, &series);
    let bars = |first: &Record| -> Bars<'_> {
        let found = |(at, variant)| Some((at, find(records, &first.case, variant)?));
        let found = series.into_iter().enumerate().filter_map(found);
        found.map(|(at, record)| (at, record, first.done_us / record.done_us)).collect()
    };
    let cases: Vec<_> = records.iter().filter(|record| record.variant == base).map(bars).collect();
    let fastest = cases.iter().flatten().map(|bar| bar.2).fold(1.0, f64::max);
    let scale = LONGEST / fastest;
    let bottom = TOP + cases.iter().map(|bars| bars.len() as f64 * BAR + GAP).sum::<f64>();
    let height = bottom + MARGIN / 2.0;

    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {height}\" \
         width=\"{WIDTH}\" height=\"{height}\" font-family=\"Helvetica, Arial, sans-serif\" \
         font-size=\"12\" fill=\"#1f2328\" role=\"img\">\n"
    );
    let (title, faint) = (format!("Speed relative to {base}"), format!(r#"fill="{FAINT}""#));
    writeln!(svg, "<title>{title}</title>")?;
    rect(&mut svg, [0.0, 0.0, WIDTH, height], "#fff")?;
    text(&mut svg, MARGIN, 32.0, r#"font-size="17" font-weight="bold""#, &title)?;
    text(&mut svg, MARGIN, 51.0, &faint, "Median time to completion. Longer bars are faster.")?;
    text(&mut svg, MARGIN, 67.0, &faint, &cases[0][0].1.hardware)?;
    let mut x = LEFT;
    for (variant, colour) in series.iter().zip(COLOURS).filter(|(variant, _)| has(variant)) {
        rect(&mut svg, [x, TOP - 22.0, 11.0, 11.0], colour)?;
        text(&mut svg, x + 16.0, TOP - 12.0, "", variant)?;
        x += 40.0 + 6.5 * variant.len() as f64;
    }

    let mut y = TOP;
    for bars in &cases {
        let middle = y + bars.len() as f64 * BAR / 2.0 + 3.0;
        text(&mut svg, LEFT - 10.0, middle, r#"text-anchor="end""#, &bars[0].1.case)?;
        for &(at, record, speed) in bars {
            rect(&mut svg, [LEFT, y, speed * scale, BAR - 2.0], COLOURS[at])?;
            let remark = match (record.verified, &record.note) {
                (false, _) => " (wrong result)".to_owned(),
                (true, Some(_)) if at == 0 => " (sized down)".to_owned(),
                _ => String::new(),
            };
            let gain = if at == 0 { String::new() } else { format!("{speed:.2}×, ") };
            let label = format!("{gain}{}{remark}", time(record.done_us));
            let style = if series[at] == CMDGRAPH { r#"font-weight="bold""# } else { &faint };
            let style = format!(r#"font-size="11" {style}"#);
            text(&mut svg, LEFT + speed * scale + 6.0, y + 9.5, &style, &label)?;
            y += BAR;
        }
        y += GAP;
    }
    rect(&mut svg, [LEFT - 1.0, TOP - 4.0, 1.0, bottom - TOP - GAP + 6.0], FAINT)?;
    svg.push_str("</svg>\n");
    Ok(svg)
}
