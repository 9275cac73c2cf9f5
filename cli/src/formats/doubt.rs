//! Says what a causal report could not judge, and how much longer to record for that.

use rprofd_estimate::{Analysis, Curve, MoreData};
use rprofd_proto::v1::{Point, candidate::Resource};

/// The most candidates that one sentence of advice names.
const MAX_NAMES: usize = 3;

/// Lists the candidates of some curves, the hottest first. Returns `None` if there is no curve.
pub fn name_hottest<'a>(curves: impl Iterator<Item = &'a Curve<'a>>) -> Option<String> {
    let mut hottest: Vec<_> = curves.collect();
    hottest.sort_by(|a, b| b.cpu_share.total_cmp(&a.cpu_share));
    let name = |curve: &&Curve| match curve.candidate.resource() {
        Resource::Wait | Resource::Device => curve.candidate.name.clone(),
        _ => format!("{} ({:.0}% of CPU)", curve.candidate.name, curve.cpu_share),
    };
    let names: Vec<_> = hottest.iter().take(MAX_NAMES).map(name).collect();
    let more =
        if hottest.len() > MAX_NAMES { format!(" and {} more", hottest.len() - MAX_NAMES) } else { String::new() };
    (!names.is_empty()).then(|| names.join(", ") + &more)
}

/// Returns a sentence on the code that is in doubt at a progress point, if any is. `curves` may be of any point.
pub fn describe(analysis: &Analysis, point: &Point, curves: &[Curve]) -> Option<String> {
    let at_point = || curves.iter().filter(|curve| curve.point.id == point.id);
    let names = name_hottest(at_point().filter(|curve| curve.is_in_doubt()));
    Some(match (names, analysis.more_data(point.id, curves)) {
        (Some(names), more @ MoreData::WouldNotHelp) => format!("The gain of {names} is too small to judge; {more}."),
        (Some(names), more) => format!("There is too little data to judge {names}; {more}."),
        (None, more @ MoreData::Seconds(_)) => format!("Some code that could matter has not been tried; {more}."),
        (None, more) if !at_point().any(Curve::is_ranked) => {
            format!("There is too little data to judge any code; {more}.")
        }
        (None, _) => return None,
    })
}
