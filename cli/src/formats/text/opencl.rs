//! The OpenCL part of the text report, and the list of commands for `--trace-queue`.

use super::{WIDTH, describe_targets, shortened, size, time};
use crate::{
    profile::{
        Profile,
        opencl::{CommandStatistics, OpenCl, mean_ns},
        opencl_status,
    },
    terminal::escape_controls,
};

const MAX_KERNELS: usize = 50;

fn table<'a>(title: &str, rows: impl Iterator<Item = (&'a str, &'a CommandStatistics)>) -> String {
    let row = |(name, statistics): (&str, &CommandStatistics)| {
        let [total, median, min, max, queued] = [
            statistics.total_ns,
            statistics.median_ns(),
            statistics.min_ns,
            statistics.max_ns,
            statistics.queued_ns / statistics.count,
        ]
        .map(time);
        let moved = |rate: f64| format!("  ({} at {}/s)", size(statistics.bytes), size(rate as u64));
        let (count, name, moved) = (statistics.count, shortened(name, WIDTH), statistics.bytes_per_second().map(moved));
        format!(
            "{count:>9} {total:>9} {median:>9} {min:>9} {max:>9} {queued:>11}  {name}{}\n",
            moved.unwrap_or_default()
        )
    };
    let heading = format!("\n{title}\n    count     total    median       min       max mean queued\n");
    let rows: String = rows.map(row).collect();
    if rows.is_empty() { rows } else { heading + &rows }
}

/// Formats how the devices spent their time, by command type and by kernel.
fn device(opencl: &OpenCl) -> String {
    let mut devices: Vec<String> = opencl.queues.iter().map(|queue| escape_controls(&queue.device)).collect();
    devices.sort();
    devices.dedup();
    let (times, mut out) = (opencl.activity.times(), format!("\nOn {}\n", devices.join(", ")));
    for (name, ns) in times {
        out += &format!("{:>9} {:>8.1}%  {name}\n", time(ns), 100.0 * ns as f64 / times[0].1.max(1) as f64);
    }
    let mut types: Vec<_> = opencl.by_type.iter().map(|(name, statistics)| (name.as_str(), statistics)).collect();
    types.sort_by_key(|(_, statistics)| std::cmp::Reverse(statistics.total_ns));
    let mut kernels = opencl.commands();
    kernels.retain(|(name, _)| name.name != name.command_type);
    out += &table("Commands", types.into_iter());
    out +=
        &table("Kernels", kernels.iter().take(MAX_KERNELS).map(|&(name, statistics)| (name.name.as_str(), statistics)));
    if kernels.len() > MAX_KERNELS {
        out += &format!("and {} more, which --format json lists\n", kernels.len() - MAX_KERNELS);
    }
    out
}

/// Formats the table of API calls.
fn host(opencl: &OpenCl) -> String {
    let mut out = "\nCalls on the host\n    count     total      mean       min       max\n".to_owned();
    for (name, calls) in opencl.calls() {
        let [total, mean, min, max] = mean_ns(calls).map_or_else(
            || ["-"; 4].map(String::from),
            |mean| [calls.total_ns, mean, calls.min_ns, calls.max_ns].map(time),
        );
        let errors: Vec<String> =
            calls.errors.iter().map(|(&status, count)| format!("{count} {}", opencl_status::name(status))).collect();
        let errors = if errors.is_empty() { String::new() } else { format!("  (errors: {})", errors.join(", ")) };
        out +=
            &format!("{:>9} {total:>9} {mean:>9} {min:>9} {max:>9}  {}{errors}\n", calls.count, escape_controls(name));
    }
    out
}

pub fn render(profile: &Profile) -> String {
    let (opencl, seconds) = (&profile.opencl, profile.elapsed_ns as f64 / 1e9);
    let calls = opencl.calls().iter().fold(0u64, |sum, (_, calls)| sum.saturating_add(calls.count));
    let commands =
        if opencl.options.no_inject { String::new() } else { format!(" and {} commands", opencl.command_count()) };
    let parts = [(opencl.command_count() > 0).then(|| device(opencl)), (calls > 0).then(|| host(opencl))];
    format!("OpenCL in {}\n{calls} calls{commands} in {seconds:.1} s\n", describe_targets(profile))
        + &parts.into_iter().flatten().collect::<String>()
}

/// Lists every command, in the order in which they started.
pub fn render_queues(opencl: &OpenCl) -> String {
    let mut out = "   start (s) queue    queued  duration\n".to_owned();
    for command in opencl.commands_by_start() {
        let (name, start) = (&opencl.names[command.name as usize], command.start_ns as f64 / 1e9);
        let detail = match command.bytes {
            _ if name.name != name.command_type => format!(" {}", shortened(&name.name, WIDTH)),
            0 => String::new(),
            bytes => format!(" {}", size(bytes)),
        };
        let (queue, queued, duration) = (command.queue + 1, time(command.queued_ns), time(command.duration_ns));
        out += &format!(
            "{start:>12.6} {queue:>5} {queued:>9} {duration:>9}  {}{detail}\n",
            escape_controls(&name.command_type)
        );
    }
    out
}
