//! The summary of OpenCL, and the list of its commands.

use super::{WIDTH, shortened, size, subject, time};
use crate::{
    formats::opencl_status,
    profile::{
        Profile,
        opencl::{OpenCl, Tally, mean_ns},
    },
    terminal::plain,
};

const KERNELS: usize = 50;

fn table<'a>(title: &str, rows: impl Iterator<Item = (&'a str, &'a Tally)>) -> String {
    let row = |(name, tally): (&str, &Tally)| {
        let [total, median, min, max, queued] =
            [tally.total_ns, tally.median_ns(), tally.min_ns, tally.max_ns, tally.queued_ns / tally.count].map(time);
        let moved = |rate: f64| format!("  ({} at {}/s)", size(tally.bytes), size(rate as u64));
        let (count, name, moved) = (tally.count, shortened(name, WIDTH), tally.bytes_per_second().map(moved));
        format!(
            "{count:>9} {total:>9} {median:>9} {min:>9} {max:>9} {queued:>11}  {name}{}\n",
            moved.unwrap_or_default()
        )
    };
    let heading = format!("\n{title}\n    count     total    median       min       max mean queued\n");
    Some(rows.map(row).collect::<String>())
        .filter(|rows| !rows.is_empty())
        .map_or(String::new(), |rows| heading + &rows)
}

fn device(opencl: &OpenCl) -> String {
    let mut devices: Vec<String> = opencl.queues.iter().map(|queue| plain(&queue.device)).collect();
    devices.sort();
    devices.dedup();
    let (figures, mut out) = (opencl.activity.figures(), format!("\nOn {}\n", devices.join(", ")));
    for (name, ns) in figures {
        out += &format!("{:>9} {:>8.1}%  {name}\n", time(ns), 100.0 * ns as f64 / figures[0].1.max(1) as f64);
    }
    let mut types: Vec<_> = opencl.by_type.iter().map(|(name, tally)| (name.as_str(), tally)).collect();
    types.sort_by_key(|(_, tally)| std::cmp::Reverse(tally.total_ns));
    let mut kernels = opencl.commands();
    kernels.retain(|(name, _)| name.name != name.command_type);
    out += &table("Commands", types.into_iter());
    out += &table("Kernels", kernels.iter().take(KERNELS).map(|&(name, tally)| (name.name.as_str(), tally)));
    if kernels.len() > KERNELS {
        out += &format!("and {} more, which --format json lists\n", kernels.len() - KERNELS);
    }
    out
}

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
        out += &format!("{:>9} {total:>9} {mean:>9} {min:>9} {max:>9}  {}{errors}\n", calls.count, plain(name));
    }
    out
}

pub fn render(profile: &Profile) -> String {
    let (opencl, seconds) = (&profile.opencl, profile.elapsed_ns as f64 / 1e9);
    let calls = opencl.calls().iter().fold(0u64, |sum, (_, calls)| sum.saturating_add(calls.count));
    let commands =
        if opencl.options.no_inject { String::new() } else { format!(" and {} commands", opencl.command_count()) };
    let parts = [(opencl.command_count() > 0).then(|| device(opencl)), (calls > 0).then(|| host(opencl))];
    format!("OpenCL in {}\n{calls} calls{commands} in {seconds:.1} s\n", subject(profile))
        + &parts.into_iter().flatten().collect::<String>()
}

pub fn render_queues(opencl: &OpenCl) -> String {
    let mut out = "   start (s) queue    queued  duration\n".to_owned();
    for command in opencl.listed() {
        let (name, start) = (&opencl.names[command.name as usize], command.start_ns as f64 / 1e9);
        let detail = match command.bytes {
            _ if name.name != name.command_type => format!(" {}", shortened(&name.name, WIDTH)),
            0 => String::new(),
            bytes => format!(" {}", size(bytes)),
        };
        let (queue, queued, duration) = (command.queue + 1, time(command.queued_ns), time(command.duration_ns));
        out += &format!("{start:>12.6} {queue:>5} {queued:>9} {duration:>9}  {}{detail}\n", plain(&name.command_type));
    }
    out
}
