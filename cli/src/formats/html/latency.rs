//! The section of the page for latency points: the percentiles and the histogram of each one's requests.

use maud::{Markup, html};
use rprofd_estimate::Analysis;
use rprofd_proto::v1::Point;

use super::{
    durations,
    markup::{name, sentence, totals},
    section::Section,
};
use crate::formats::{humanise::time, tail};

const BINS: usize = 60;

fn distribution(analysis: &Analysis, point: &Point) -> Option<Markup> {
    let latencies = analysis.latencies(point.id)?;
    let histogram = latencies.histogram();
    let Some(percentiles) = histogram.percentiles() else {
        return tail::describe_percentiles(analysis, point).map(|reason| html! { p { (sentence(&reason)) } });
    };
    let p99 = match latencies.p99_interval() {
        Some([low, high]) => format!("p99, 95% interval {} to {}", time(low as u64), time(high as u64)),
        None => "p99, too few requests for an interval".to_owned(),
    };
    Some(html! {
        h3 { (name(&point.name)) }
        (totals(percentiles.map(time).into_iter().zip(["p50".to_owned(), "p90".to_owned(), p99])))
        figure.large {
            figcaption.note { (histogram.count()) " requests with no speedup, by duration on a logarithmic scale. Durations are rounded by up to 2%." }
            (durations::chart(&histogram, BINS)?)
        }
    })
}

pub fn section(analysis: &Analysis) -> Option<Section> {
    let parts: Vec<Markup> = analysis.points().filter_map(|(point, _)| distribution(analysis, point)).collect();
    let body = html! { @for part in &parts { (part) } };
    (!parts.is_empty()).then(|| Section { id: "latency", title: "Latency", findings: Vec::new(), body })
}
