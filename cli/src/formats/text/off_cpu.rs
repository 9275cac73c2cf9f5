//! The off-CPU part of the text report: the waits that block threads, those for a CPU, and the idle ones.

use rprofd_proto::v1::off_cpu::Cause;

use super::{
    WIDTH, paragraph,
    rows::{PERCENTILE_HEADING, left_out, limit, percent, percentile_cells},
    shortened, time,
};
use crate::profile::{
    Profile,
    off_cpu::{Callers, Summary},
};

const MAX_WAITS: usize = 12;
const MAX_RUN_QUEUE_WAITS: usize = 3;
const MAX_IDLE_WAITS: usize = 5;
/// A wait with less than this percentage of the time held up, or of the idle time, is left out.
const MIN_PERCENT: f64 = 0.5;
/// Callers that have at least this percentage of a row's time are shown without their share.
const ALL_CALLERS_PERCENT: f64 = 95.0;
const DETAIL_INDENT: &str = "         ";

/// Formats the heaviest callers after `lead`, or returns an empty string if there are none.
fn called_from(lead: &str, callers: &Callers, total_ns: u64) -> String {
    let (names, ns) = callers.heaviest();
    let names: Vec<String> = names.iter().map(|name| shortened(name, WIDTH / 2)).collect();
    match percent(ns, total_ns) {
        _ if names.is_empty() => String::new(),
        ALL_CALLERS_PERCENT.. => format!("{lead}from {}", names.join(" < ")),
        share => format!("{lead}{share:.0}% from {}", names.join(" < ")),
    }
}

fn row(wait: &Summary, table_ns: u64) -> String {
    let (total_ns, function) = (wait.sum.total_ns, shortened(wait.function, WIDTH));
    let (total, percentiles) = (time(total_ns), percentile_cells(wait.histogram.percentiles()));
    let (share, count, cause) = (percent(total_ns, table_ns), wait.sum.count, wait.wait.cause().name());
    let operation = shortened(&wait.operation(), 2 * WIDTH);
    let callers = called_from(if operation.is_empty() { "" } else { ", " }, &wait.callers, total_ns);
    let ending =
        wait.ending().map(|ending| shortened(&ending, 2 * WIDTH) + &called_from(", ", &wait.waker_callers, total_ns));
    let details = [operation + &callers, ending.unwrap_or_default()].into_iter().filter(|text| !text.is_empty());
    let details = details.map(|text| paragraph(&format!("{DETAIL_INDENT}{text}"), &format!("{DETAIL_INDENT}  ")));
    format!("{share:>5.1}% {total:>9} {count:>8} {percentiles}  {cause:<10} {function}\n")
        + &details.collect::<String>()
}

/// Formats the longest of `waits`, with their shares of `table_ns`.
pub(super) fn table(title: &str, waits: &[&Summary], table_ns: u64, max_rows: usize) -> String {
    if waits.is_empty() {
        return String::new();
    }
    let is_notable = |wait: &&&Summary| percent(wait.sum.total_ns, table_ns) >= MIN_PERCENT;
    let shown = waits.iter().take(max_rows).take_while(is_notable).count().max(1);
    let mut out = format!("\n{title}\n share      time    count {PERCENTILE_HEADING}  cause\n");
    out.extend(waits[..shown].iter().map(|wait| row(wait, table_ns)));
    out + &left_out(waits.len() - shown)
}

pub fn render(profile: &Profile, subject: &str) -> String {
    let (off_cpu, seconds) = (&profile.off_cpu, profile.elapsed_ns as f64 / 1e9);
    let [held_up_ns, idle_ns] = [false, true].map(|idle| off_cpu.sum(|wait| wait.idle == idle).total_ns);
    let on_cpu = match profile.has_collector("sample") {
        true => format!("ran for about {}, ", time(profile.samples.cpu_ns())),
        false => String::new(),
    };
    let mut out = format!("Waits{subject}\n");
    out += &paragraph(
        &format!(
            "In {seconds:.1} s, all threads together {on_cpu}were held up for {} and were idle for {}",
            time(held_up_ns),
            time(idle_ns)
        ),
        "  ",
    );
    let causes = off_cpu.time_by_cause().into_iter().map(|(cause, ns)| (cause.name(), percent(ns, held_up_ns)));
    let causes: Vec<String> =
        causes.filter(|&(_, share)| share >= MIN_PERCENT).map(|(name, share)| format!("{name} {share:.0}%")).collect();
    if !causes.is_empty() {
        out += &paragraph(&format!("Held up by: {}", causes.join(", ")), "  ");
    }
    let waits = off_cpu.summaries();
    let (idle, held_up): (Vec<_>, Vec<_>) = waits.iter().partition(|row| row.wait.idle);
    let (queued, blocked): (Vec<_>, Vec<_>) = held_up.into_iter().partition(|row| row.wait.cause() == Cause::RunQueue);
    out += &table("Held up, blocked", &blocked, held_up_ns, limit(profile, MAX_WAITS));
    out += &table("Held up, waiting for a CPU", &queued, held_up_ns, limit(profile, MAX_RUN_QUEUE_WAITS));
    out += &table("Idle, which seems to be waiting for work", &idle, idle_ns, limit(profile, MAX_IDLE_WAITS));
    if waits.iter().any(|row| row.wait.cause() == Cause::Poll) {
        out += "\n";
        out += &paragraph(
            "Only threads' waits are seen. A task of an event loop can also wait while its thread runs another.",
            "",
        );
    }
    out
}
