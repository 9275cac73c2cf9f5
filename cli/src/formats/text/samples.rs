//! The sampling part of the text report: the functions with the most samples.

use super::{
    WIDTH, over_ranks,
    rows::{is_visible, left_out, limit, percent},
    shortened, time,
};
use crate::{profile::Profile, terminal::escape_controls};

const MAX_FUNCTIONS: usize = 25;

pub fn render(profile: &Profile, subject: &str) -> String {
    let (samples, seconds) = (&profile.samples, profile.elapsed_ns as f64 / 1e9);
    let (total, functions) = (samples.total(), samples.summaries());
    let mut out = format!(
        "Samples{subject}\n{total} samples in {seconds:.1} s, for {} of CPU time{}\n",
        time(samples.cpu_ns()),
        samples.whole_stacks().map_or(String::new(), |whole| format!("; {whole:.1}% of the stacks are whole"))
    );
    if total == 0 {
        return out;
    }
    out += &format!("\n{:>6} {:>6} {:>9} {:>8}\n", "self", "total", "self time", "samples");
    let visible = functions.iter().filter(|function| is_visible(function.total, total));
    let shown: Vec<_> = visible.take(limit(profile, MAX_FUNCTIONS)).collect();
    let ns_per_sample = samples.cpu_ns() as f64 / total as f64;
    for function in &shown {
        let [self_percent, total_percent] = [function.self_samples, function.total].map(|count| percent(count, total));
        let module = if function.module.is_empty() {
            String::new()
        } else {
            format!("  ({})", escape_controls(function.module))
        };
        let caller = function.named_caller.map_or(String::new(), |name| format!(", under {}", shortened(name, WIDTH)));
        out += &format!(
            "{self_percent:>5.1}% {total_percent:>5.1}% {:>9} {:>8}  {}{module}{caller}\n",
            time((ns_per_sample * function.self_samples as f64) as u64),
            function.self_samples,
            shortened(function.name, WIDTH)
        );
    }
    out += &left_out(functions.len() - shown.len());
    let ranks = profile.ranks();
    let spreads =
        shown.iter().filter_map(|function| Some((function.name, ranks.spread(function.cpu_ns_by_pid.clone())?)));
    out + &over_ranks("CPU time, with all that it calls,", spreads)
}
