//! The stack of five as bars, one panel for each load.

use std::path::Path;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::load::Load;
use crate::race::Score;

const OURS: RGBColor = RGBColor(0, 114, 178);
const PEER: RGBColor = RGBColor(190, 190, 190);
const PANEL: (u32, u32) = (440, 214);
const BARS_LEFT: i32 = 150;
const LONGEST_BAR: f64 = 210.0;

pub(crate) fn draw(results: &[(Load, Vec<Score>)]) -> anyhow::Result<()> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/charts/stack-of-five.svg");
    let page = SVGBackend::new(&path, (2 * PANEL.0, 2 * PANEL.1 + 40)).into_drawing_area();
    page.fill(&WHITE)?;
    let panels = page.titled("Stack of five: median time per call", ("sans-serif", 22))?.split_evenly((2, 2));
    let text = |size, side| TextStyle::from(("sans-serif", size)).pos(Pos::new(side, VPos::Center));
    for (panel, (load, scores)) in panels.iter().zip(results) {
        panel.draw_text(&load.label(), &text(18, HPos::Left), (BARS_LEFT, 22))?;
        let slowest = scores.iter().map(|score| score.nanos.median()).fold(0.0, f64::max);
        for (row, score) in (0..).zip(scores) {
            let (nanos, y) = (score.nanos.median(), 50 + 24 * row);
            #[expect(clippy::cast_possible_truncation, reason = "it is at most the longest bar")]
            let end = BARS_LEFT + (LONGEST_BAR * nanos / slowest).ceil() as i32;
            let colour = if row == 0 { OURS } else { PEER };
            panel.draw_text(score.name, &text(16, HPos::Right), (BARS_LEFT - 8, y))?;
            panel.draw(&Rectangle::new([(BARS_LEFT, y - 9), (end, y + 9)], colour.filled()))?;
            panel.draw_text(&format!("{nanos:.0} ns"), &text(16, HPos::Left), (end + 6, y))?;
        }
    }
    page.present()?;
    println!("\nDrew {}", path.canonicalize()?.display());
    Ok(())
}
