//! The sampling part of the text report: the functions with the most samples.

use super::{WIDTH, describe_targets, over_ranks, shortened, time};
use crate::{profile::Profile, terminal::escape_controls};

const MAX_FUNCTIONS: usize = 25;

pub fn render(profile: &Profile) -> String {
    let (samples, seconds) = (&profile.samples, profile.elapsed_ns as f64 / 1e9);
    let (total, functions) = (samples.total(), samples.summaries());
    let mut out = format!(
        "Samples of {}\n{total} samples in {seconds:.1} s, for {} of CPU time{}\n",
        describe_targets(profile),
        time(samples.cpu_ns()),
        samples.whole_stacks().map_or(String::new(), |whole| format!("; {whole:.1}% of the stacks are whole"))
    );
    if total == 0 {
        return out;
    }
    out += &format!("\n{:>6} {:>6} {:>8}\n", "self", "total", "samples");
    for function in functions.iter().take(MAX_FUNCTIONS) {
        let [self_percent, total_percent] =
            [function.self_samples, function.total].map(|count| 100.0 * count as f64 / total as f64);
        let module = if function.module.is_empty() {
            String::new()
        } else {
            format!("  ({})", escape_controls(function.module))
        };
        let caller = function.named_caller.map_or(String::new(), |name| format!(", under {}", shortened(name, WIDTH)));
        out += &format!(
            "{self_percent:>5.1}% {total_percent:>5.1}% {:>8}  {}{module}{caller}\n",
            function.self_samples,
            shortened(function.name, WIDTH)
        );
    }
    if functions.len() > MAX_FUNCTIONS {
        out += &format!("and {} more, which --format json lists\n", functions.len() - MAX_FUNCTIONS);
    }
    let ranks = profile.ranks();
    let spreads = functions
        .into_iter()
        .take(MAX_FUNCTIONS)
        .filter_map(|function| Some((function.name, ranks.spread(function.cpu_ns_by_pid)?)));
    out + &over_ranks("CPU time, with all that it calls,", spreads)
}
