//! The functions with the most samples.

use super::{WIDTH, over_ranks, shortened, subject, time};
use crate::{profile::Profile, terminal::plain};

const SHOWN: usize = 25;

pub fn render(profile: &Profile) -> String {
    let (samples, seconds) = (&profile.samples, profile.elapsed_ns as f64 / 1e9);
    let (total, functions) = (samples.total(), samples.summaries());
    let mut out = format!(
        "Samples of {}\n{total} samples in {seconds:.1} s, for {} of CPU time\n",
        subject(profile),
        time(samples.cpu_ns())
    );
    if total == 0 {
        return out;
    }
    out += &format!("\n{:>6} {:>6} {:>8}\n", "self", "total", "samples");
    for function in functions.iter().take(SHOWN) {
        let [own, all] = [function.own, function.total].map(|count| 100.0 * count as f64 / total as f64);
        let module = if function.module.is_empty() { String::new() } else { format!("  ({})", plain(function.module)) };
        out += &format!("{own:>5.1}% {all:>5.1}% {:>8}  {}{module}\n", function.own, shortened(function.name, WIDTH));
    }
    if functions.len() > SHOWN {
        out += &format!("and {} more, which --format json lists\n", functions.len() - SHOWN);
    }
    let ranks = profile.ranks();
    let spreads = functions
        .into_iter()
        .take(SHOWN)
        .filter_map(|function| Some((function.name, ranks.spread(function.cpu_ns_by_pid)?)));
    out + &over_ranks("CPU time, with all that it calls,", spreads)
}
