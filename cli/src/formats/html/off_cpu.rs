//! The section of the page for waits: those that hold threads up, then the idle ones.

use maud::{Markup, html};

use super::{bar, name, percent_of, table};
use crate::{
    formats::humanise::{shortened, time},
    profile::off_cpu::{Callers, OffCpu, Summary},
};

/// A row's description is cut to this length.
const MAX_DETAIL_BYTES: usize = 600;

/// Names the wait that holds threads up the longest.
pub fn finding(off_cpu: &OffCpu) -> Option<Markup> {
    let top = off_cpu.summaries().into_iter().find(|row| !row.wait.idle)?;
    let share = percent_of(top.sum.total_ns, off_cpu.sum(|wait| !wait.idle).total_ns);
    Some(html! {
        (name(top.function)) " is held up the longest, with the cause " (name(&top.wait.cause().name())) ": " b { (share) } " of such time."
    })
}

/// Renders a line of description, followed by the heaviest of `callers`.
fn detail(text: &str, callers: &Callers, total_ns: u64) -> Markup {
    let (names, ns) = callers.heaviest();
    let from = if names.is_empty() {
        String::new()
    } else {
        format!(" ({} from {})", percent_of(ns, total_ns), names.join(" < "))
    };
    html! { div { small { (shortened(&format!("{text}{from}"), MAX_DETAIL_BYTES)) } } }
}

fn waits(rows: &[Summary], colour: &str) -> Markup {
    let longest = rows.first().map_or(1, |row| row.sum.total_ns.max(1));
    let row = |row: &Summary| {
        let total_ns = row.sum.total_ns;
        let label = html! {
            (bar(colour, 100.0 * total_ns as f64 / longest as f64)) (name(row.function))
            (detail(&row.operation(), &row.callers, total_ns))
            @if let Some(ending) = row.ending() { (detail(&ending, &row.waker_callers, total_ns)) }
        };
        let [median, p99] = [50, 99].map(|percent| time(row.histogram.percentile(percent)));
        (label, vec![row.wait.cause().name(), time(total_ns), row.sum.count.to_string(), median, p99])
    };
    table(&["Function", "Cause", "Time", "Count", "Median", "p99"], rows.iter().map(row))
}

pub fn render(off_cpu: &OffCpu) -> Option<Markup> {
    let rows = off_cpu.summaries();
    let (held_up, idle) = rows.split_at(rows.partition_point(|row| !row.wait.idle));
    let [held_up_time, idle_time] = [false, true].map(|idle| time(off_cpu.sum(|wait| wait.idle == idle).total_ns));
    (!rows.is_empty()).then(|| html! {
        p.note {
            "All threads together were held up for " (held_up_time) ". Only threads' waits are seen: "
            "a task of an event loop can also wait while its thread runs another."
        }
        (waits(held_up, "series1"))
        @if !idle.is_empty() {
            details { summary { "Idle for " (idle_time) ", which seems to be waiting for work" } (waits(idle, "series0")) }
        }
    })
}
