//! Describes a progress point that the daemon chose, because neither the user nor the program named one.

use rprofd_estimate::Analysis;
use rprofd_proto::v1::{Point, point::Rate};

use super::{humanise::shortened, text::rate};

/// The name of a C++ template can fill a screen. The JSON report has the whole of a name that is longer than this.
const MAX_NAME_BYTES: usize = 100;

/// Returns the rates of a chosen point and of its alternatives. The daemon took them while its many probes slowed the
/// program, so they are scaled to the point's rate in the baselines, which reports give everywhere else.
pub fn rates(analysis: &Analysis, point: &Point) -> Vec<Rate> {
    let scale = point.choice.first().map(|chosen| analysis.rate(point.id) / chosen.per_second);
    let scale = scale.filter(|scale| scale.is_normal()).unwrap_or(1.0);
    point.choice.iter().map(|one| Rate { per_second: scale * one.per_second, ..one.clone() }).collect()
}

fn sentence(choice: &[Rate], name: impl Fn(&Rate, &str) -> String) -> Option<String> {
    let shorten = |one: &Rate| Rate { name: shortened(&one.name, MAX_NAME_BYTES), ..one.clone() };
    let choice: Vec<Rate> = choice.iter().map(shorten).collect();
    let (chosen, others) = choice.split_first()?;
    let check = others.iter().find(|other| other.checks_choice).map_or_else(
        || "no second point is fit to check it against".to_owned(),
        |second| format!("it is checked against {}", second.name),
    );
    let others: Vec<String> = others.iter().map(|other| name(other, "about ")).collect();
    let alternatives = if others.is_empty() { String::new() } else { format!(", such as {}", others.join(", ")) };
    Some(format!(
        "no progress point was given, so {} was chosen; {check}; --progress picks another{alternatives}",
        name(chosen, "")
    ))
}

/// Announces a choice during the recording, when no rate has been measured well yet. Returns `None` for a point that
/// was not chosen.
pub fn announce(point: &Point) -> Option<String> {
    sentence(&point.choice, |one, _| one.name.clone())
}

/// Explains a choice in a report, and lists the alternatives. Returns `None` for a point that was not chosen.
pub fn describe(analysis: &Analysis, point: &Point) -> Option<String> {
    sentence(&rates(analysis, point), |one, about| format!("{} ({about}{})", one.name, rate(one.per_second)))
}
