//! SVG charts. fairlock is always blue.

use std::error::Error;

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::contest::Outcome;
use crate::driver::Program;
use crate::report::number;

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

/// A panel's title, and the figure that it plots.
pub type Panel = (&'static str, fn(&Outcome) -> f64);

const FONT: &str = "sans-serif";
const GRID: RGBColor = RGBColor(228, 228, 228);

pub const OURS: RGBColor = RGBColor(0, 114, 178);
pub const PEER: RGBColor = RGBColor(230, 159, 0);

pub struct Bar {
    pub label: String,
    pub colour: RGBColor,
    pub value: f64,
    /// The value, as it is written.
    pub text: String,
}

fn colour(program: Program) -> RGBColor {
    match program {
        Program::Fairlock | Program::Blocking => OURS,
        Program::Race => RGBColor(213, 94, 0),
        Program::WatchParent => RGBColor(204, 121, 167),
        Program::ListOnWake => RGBColor(0, 158, 115),
        floor if floor.is_floor() => RGBColor(190, 190, 190),
        _ => PEER,
    }
}

fn svg(size: (u32, u32), draw: impl FnOnce(&Area) -> Drawn) -> String {
    let mut text = String::new();
    {
        let area = SVGBackend::with_string(&mut text, size).into_drawing_area();
        area.fill(&WHITE).expect("draw a chart");
        draw(&area).expect("draw a chart");
        area.present().expect("draw a chart");
    }
    text
}

fn text(size: u32, side: HPos) -> TextStyle<'static> {
    TextStyle::from((FONT, size)).pos(Pos::new(side, VPos::Center))
}

/// A bar for each of today's contestants, with its median rate.
pub fn rates(title: &str, outcomes: &[Outcome]) -> String {
    let bar = |outcome: &Outcome| {
        let value = outcome.figures.rate().round();
        Bar { label: outcome.label.clone(), colour: colour(outcome.program), value, text: number(value) }
    };
    let todays = outcomes.iter().filter(|outcome| !outcome.program.is_last_release());
    bars(&format!("{title} (grants a second)"), &Vec::from_iter(todays.map(bar)))
}

pub fn bars(title: &str, bars: &[Bar]) -> String {
    const LEFT: i32 = 250;
    const ROW: i32 = 32;
    let longest = bars.iter().map(|bar| bar.value).fold(1.0, f64::max);
    svg((760, (56 + ROW * bars.len() as i32) as u32), |area| {
        area.draw_text(title, &text(19, HPos::Center), (380, 22))?;
        for (y, bar) in (60..).step_by(ROW as usize).zip(bars) {
            let right = LEFT + (420.0 * bar.value / longest) as i32;
            area.draw_text(&bar.label, &text(17, HPos::Right), (LEFT - 10, y))?;
            area.draw(&Rectangle::new([(LEFT, y - 11), (right, y + 11)], bar.colour.filled()))?;
            area.draw_text(&bar.text, &text(17, HPos::Left), (right + 8, y))?;
        }
        Ok(())
    })
}

/// Four figures against the number of contenders, with a line for each program.
pub fn lines(panels: [Panel; 4], programs: &[Program], outcomes: &[Outcome]) -> String {
    svg((860, 660), |area| {
        let (legend, body) = area.split_vertically(40);
        let mut x = 50;
        for &program in programs {
            legend.draw(&Rectangle::new([(x, 18), (x + 22, 23)], colour(program).filled()))?;
            legend.draw_text(program.label(), &text(17, HPos::Left), (x + 28, 20))?;
            x += 60 + 8 * program.label().len() as i32;
        }
        let areas = body.split_evenly((2, 2));
        areas.iter().zip(panels).try_for_each(|(area, figure)| panel(area, figure, programs, outcomes))
    })
}

fn panel(area: &Area, (title, figure): Panel, programs: &[Program], outcomes: &[Outcome]) -> Drawn {
    // A logarithmic axis has no place for zero.
    let shown = || outcomes.iter().filter(|outcome| figure(outcome) > 0.0);
    let low = shown().map(figure).reduce(f64::min).unwrap_or(1.0);
    let high = shown().map(figure).fold(low, f64::max);
    let (low, high) = (low / 1.5, high * 1.5);
    let mut counts: Vec<_> = outcomes.iter().map(|outcome| outcome.contenders as f64).collect();
    counts.sort_by(f64::total_cmp);
    counts.dedup();
    let most = counts.last().copied().unwrap_or(1.0);
    let steps = (-1..10).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10_f64.powi(power)));
    let steps = steps.filter(|step| (low..high).contains(step)).collect();
    let across = (0.85..most * 1.2).log_scale().with_key_points(counts);
    let mut chart = ChartBuilder::on(area)
        .caption(title, (FONT, 18))
        .margin(12)
        .x_label_area_size(42)
        .y_label_area_size(70)
        .build_cartesian_2d(across, (low..high).log_scale().with_key_points(steps))?;
    chart
        .configure_mesh()
        .light_line_style(TRANSPARENT)
        .bold_line_style(GRID)
        .label_style((FONT, 15))
        .x_desc("contenders")
        .x_label_formatter(&|value| number(*value))
        .y_label_formatter(&|&value| if value < 1.0 { format!("{value:.1}") } else { number(value) })
        .draw()?;
    // Backwards, so that the first program is on top.
    for &program in programs.iter().rev() {
        let own = shown().filter(|outcome| outcome.program == program);
        let points = own.map(|outcome| (outcome.contenders as f64, figure(outcome)));
        chart.draw_series(LineSeries::new(points, colour(program).filled().stroke_width(2)).point_size(3))?;
    }
    Ok(())
}
