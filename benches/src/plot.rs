//! Bar charts in SVG: a bar is the median, and its whisker is the spread that tables give.

use crate::{
    peers::Peer,
    table::{Samples, figure},
};

const PANEL_WIDTH: usize = 540;
const HEADING_HEIGHT: usize = 52;
const ROW_HEIGHT: usize = 24;
const MARGIN: usize = 18;
const BAR_START: f64 = 215.0;
const BAR_SPAN: f64 = 250.0;

pub struct Panel {
    pub title: String,
    pub unit: String,
    pub bars: Vec<(String, Samples)>,
}

pub fn svg(panels: &[Panel]) -> String {
    let most_bars = panels.iter().map(|panel| panel.bars.len()).max();
    let panel_height = HEADING_HEIGHT + most_bars.unwrap_or(0) * ROW_HEIGHT + MARGIN;
    let (width, height) = (PANEL_WIDTH * 2, panel_height * panels.len().div_ceil(2));
    let panels: String = panels
        .iter()
        .enumerate()
        .map(|(index, panel)| panel.draw(index % 2 * PANEL_WIDTH, index / 2 * panel_height))
        .collect();
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">
<rect width="100%" height="100%" fill="white"/>
{panels}</svg>
"#
    )
}

impl Panel {
    fn draw(&self, left: usize, top: usize) -> String {
        let Self { title, unit, bars } = self;
        let scale = BAR_SPAN
            / bars
                .iter()
                .map(|(_, samples)| samples.spread().1)
                .fold(f64::MIN_POSITIVE, f64::max);
        let bars: String = bars
            .iter()
            .enumerate()
            .map(|(row, (name, samples))| bar(row, name, samples, scale))
            .collect();
        format!(
            r#"<g transform="translate({left} {top})">
<text x="12" y="22" font-size="14" font-weight="bold">{unit}</text>
<text x="12" y="39" fill="dimgray">{title}; less is better</text>
{bars}</g>
"#
        )
    }
}

fn bar(row: usize, name: &str, samples: &Samples, scale: f64) -> String {
    let (low, high) = samples.spread();
    let [low, median, high] = [low, samples.median(), high].map(|value| value.max(0.0) * scale);
    let colour = if name.starts_with(&Peer::Listenmux.to_string()) {
        "royalblue"
    } else {
        "darkgray"
    };
    let (top, label) = (HEADING_HEIGHT + row * ROW_HEIGHT, figure(samples.median()));
    format!(
        r#"<g transform="translate({BAR_START} {top})">
<text x="-8" y="13" text-anchor="end">{name}</text>
<rect width="{median:.1}" height="18" fill="{colour}"/>
<path d="M{low:.1} 9H{high:.1}" stroke="black"/>
<text x="{high:.1}" dx="6" y="13">{label}</text>
</g>
"#
    )
}
