//! SVG charts, drawn by plotters. The colours here are placeholders, which `page.css` replaces with those of the light
//! or dark theme.

use std::{error::Error, ops::Range};

use maud::{Markup, PreEscaped};
use plotters::{coord::types::RangedCoordf64, prelude::*};
use rprofd_estimate::Estimate;

const TEXT: RGBColor = RGBColor(0, 0, 1);
const GRID: RGBColor = RGBColor(0, 0, 2);
/// The placeholders for the CSS colours `--series0` to `--series3`.
const SERIES: [RGBColor; 4] = [RGBColor(0, 1, 0), RGBColor(0, 1, 1), RGBColor(0, 1, 2), RGBColor(0, 1, 3)];

type Plot<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type DrawResult = Result<(), Box<dyn Error>>;

pub struct Axis<'a> {
    pub range: Range<f64>,
    /// The most tick labels to draw.
    pub labels: usize,
    pub format: &'a dyn Fn(&f64) -> String,
}

/// Draws the axes and grid, lets `draw` add the data, and returns the SVG. Returns nothing if drawing fails.
fn chart(
    size: (u32, u32),
    (x, y): (Axis, Axis),
    y_label_width: u32,
    draw: impl FnOnce(&mut Plot) -> DrawResult,
) -> Markup {
    let mut svg = String::new();
    let draw_chart = |svg: &mut String| -> DrawResult {
        let area = SVGBackend::with_string(svg, size).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin(8).margin_right(22).x_label_area_size(20).y_label_area_size(y_label_width);
        let mut plot = builder.build_cartesian_2d(x.range, y.range)?;
        let mut mesh = plot.configure_mesh();
        mesh.x_labels(x.labels)
            .y_labels(y.labels)
            .x_label_formatter(x.format)
            .y_label_formatter(y.format)
            .max_light_lines(0);
        mesh.bold_line_style(GRID).axis_style(GRID).label_style(("sans-serif", 14).with_color(TEXT)).draw()?;
        draw(&mut plot)?;
        Ok(area.present()?)
    };
    PreEscaped(draw_chart(&mut svg).map_or(String::new(), |()| svg))
}

/// Draws a causal curve: the gain at each speedup, inside the band of its confidence interval.
pub fn curve(gains: &[(u32, Estimate)], scale: Range<f64>) -> Markup {
    let (percent, range) = (|value: &f64| format!("{value:.0}%"), scale.clone());
    let points_of = |field: fn(&Estimate) -> Option<f64>| {
        let points = gains.iter().filter_map(|(speedup, estimate)| {
            Some((f64::from(*speedup), field(estimate)?.clamp(scale.start, scale.end)))
        });
        [(0.0, 0.0)].into_iter().chain(points).collect::<Vec<_>>()
    };
    let axes = (Axis { range: 0.0..100.0, labels: 6, format: &percent }, Axis { range, labels: 5, format: &percent });
    chart((340, 170), axes, 40, |plot| {
        let band: Vec<_> = points_of(|estimate| estimate.has_interval().then_some(estimate.high))
            .into_iter()
            .chain(points_of(|estimate| estimate.has_interval().then_some(estimate.low)).into_iter().rev())
            .collect();
        plot.draw_series([Polygon::new(band, SERIES[0].mix(0.2))])?;
        plot.draw_series([
            PathElement::new([(0.0, 0.0), (100.0, 0.0)], TEXT),
            PathElement::new(points_of(|estimate| Some(estimate.gain)), SERIES[0].stroke_width(2)),
        ])?;
        plot.draw_series(
            points_of(|estimate| Some(estimate.gain))
                .into_iter()
                .skip(1)
                .map(|point| Circle::new(point, 3, SERIES[0].filled())),
        )?;
        Ok(())
    })
}

/// A rectangle to fill: its x range, its y range, its index into [`SERIES`], and its opacity from 0 to 1.
pub type Cell = (Range<f64>, Range<f64>, usize, f64);

/// Draws a chart of filled rectangles, such as a heat map or a timeline.
pub fn cells(size: (u32, u32), x: Axis, y: Axis, cells: impl Iterator<Item = Cell>) -> Markup {
    let rectangle = |(x, y, series, opacity): Cell| {
        Rectangle::new(
            [(x.start, y.start), (x.end, y.end)],
            SERIES[series].mix((100.0 * opacity).round() / 100.0).filled(),
        )
    };
    chart(size, (x, y), 66, |plot| {
        plot.draw_series(cells.map(rectangle))?;
        Ok(())
    })
}

/// Returns an axis for a range of nanoseconds, widened if the range is too narrow to draw.
pub fn time_axis(range: Range<u64>) -> Axis<'static> {
    Axis {
        range: range.start as f64..(range.end as f64).max(1.0 + 1.001 * range.start as f64),
        labels: 5,
        format: &|ns| crate::formats::humanise::time(*ns as u64),
    }
}
