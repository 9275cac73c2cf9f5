//! The OpenCL part of the text report, and the list of commands for `--trace-queue`.

use super::{
    WIDTH,
    rows::{PERCENTILE_HEADING, is_visible, left_out, limit, percent, percentile_cells},
    shortened, size, time,
};
use crate::{
    profile::{
        Profile,
        opencl::{CommandStatistics, OpenCl, call_histogram, mean_ns},
        opencl_status,
    },
    terminal::escape_controls,
};

const MAX_ROWS: usize = 50;

/// Formats the longest of `rows`, with their shares of `all_ns`.
fn table(title: &str, rows: &[(&str, &CommandStatistics)], all_ns: u64, max_rows: usize) -> String {
    let row = |&(name, statistics): &(&str, &CommandStatistics)| {
        let [total, max, queued] =
            [statistics.total_ns, statistics.max_ns, statistics.queued_ns / statistics.count].map(time);
        let moved = |rate: f64| format!("  ({} at {}/s)", size(statistics.bytes), size(rate as u64));
        let (count, name, moved) = (statistics.count, shortened(name, WIDTH), statistics.bytes_per_second().map(moved));
        format!(
            "{:>5.1}% {count:>9} {total:>9} {} {max:>9} {queued:>11}  {name}{}\n",
            percent(statistics.total_ns, all_ns),
            percentile_cells(Some(statistics.percentiles())),
            moved.unwrap_or_default()
        )
    };
    let shown =
        rows.iter().take(max_rows).take_while(|(_, statistics)| is_visible(statistics.total_ns, all_ns)).count();
    let heading = format!("\n{title}\n share     count     total {PERCENTILE_HEADING}       max mean queued\n");
    let table = heading + &rows[..shown].iter().map(row).collect::<String>() + &left_out(rows.len() - shown);
    if rows.is_empty() { String::new() } else { table }
}

/// Formats how the devices spent their time, by class of command and by name.
fn device(opencl: &OpenCl, max_rows: usize) -> String {
    let mut devices: Vec<String> = opencl.queues.iter().map(|queue| escape_controls(&queue.device)).collect();
    devices.sort();
    devices.dedup();
    let (times, mut out) = (opencl.activity.times(), format!("\nOn {}\n", devices.join(", ")));
    for (name, ns) in times.into_iter().filter(|&(_, ns)| is_visible(ns, times[0].1)) {
        out += &format!("{:>9} {:>8.1}%  {name}\n", time(ns), percent(ns, times[0].1));
    }
    let commands = opencl.commands();
    let all_ns = commands.iter().fold(0u64, |sum, (_, statistics)| sum.saturating_add(statistics.total_ns));
    for (title, has_own_name) in [("Kernels", true), ("Other commands", false)] {
        let of_table = commands.iter().filter(|(name, _)| (name.name != name.command_type) == has_own_name);
        let rows: Vec<_> = of_table.map(|&(name, statistics)| (name.name.as_str(), statistics)).collect();
        out += &table(title, &rows, all_ns, max_rows);
    }
    out
}

/// Formats the table of API calls. A call that has failed is shown however short it is.
fn host(opencl: &OpenCl, max_rows: usize) -> String {
    let mut out = format!("\nCalls on the host\n share     count     total      mean {PERCENTILE_HEADING}       max\n");
    let all = opencl.calls();
    let all_ns = all.iter().fold(0u64, |sum, (_, calls)| sum.saturating_add(calls.total_ns));
    let notable =
        all.iter().filter(|(_, calls)| all_ns == 0 || is_visible(calls.total_ns, all_ns) || !calls.errors.is_empty());
    let shown: Vec<_> = notable.take(max_rows).collect();
    for &&(name, calls) in &shown {
        let [total, mean, max] = mean_ns(calls)
            .map_or_else(|| ["-"; 3].map(String::from), |mean| [calls.total_ns, mean, calls.max_ns].map(time));
        let (share, percentiles) =
            (percent(calls.total_ns, all_ns), percentile_cells(call_histogram(calls).percentiles()));
        let errors: Vec<String> =
            calls.errors.iter().map(|(&status, count)| format!("{count} {}", opencl_status::name(status))).collect();
        let errors = if errors.is_empty() { String::new() } else { format!("  (errors: {})", errors.join(", ")) };
        out += &format!(
            "{share:>5.1}% {:>9} {total:>9} {mean:>9} {percentiles} {max:>9}  {}{errors}\n",
            calls.count,
            escape_controls(name)
        );
    }
    out + &left_out(all.len() - shown.len())
}

pub fn render(profile: &Profile, subject: &str) -> String {
    let (opencl, seconds) = (&profile.opencl, profile.elapsed_ns as f64 / 1e9);
    let calls = opencl.calls().iter().fold(0u64, |sum, (_, calls)| sum.saturating_add(calls.count));
    let commands =
        if opencl.options.no_inject { String::new() } else { format!(" and {} commands", opencl.command_count()) };
    let max_rows = limit(profile, MAX_ROWS);
    let parts =
        [(opencl.command_count() > 0).then(|| device(opencl, max_rows)), (calls > 0).then(|| host(opencl, max_rows))];
    format!("OpenCL use{subject}\n{calls} calls{commands} in {seconds:.1} s\n")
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
