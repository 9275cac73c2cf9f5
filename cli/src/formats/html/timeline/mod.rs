//! The timeline section of the page: spans, OpenCL calls and commands, and waits, on one axis of time.
//! `script/timeline.js` draws it.

mod encoding;
mod names;
mod rows;
mod tracks;

use maud::html;
use serde_json::json;

use self::names::{Class, Names};
use super::{markup::script_data, section::Section};
use crate::{formats::humanise::time, profile::Profile};

/// The room that the events get, however large the rest of the page is.
const MIN_EVENT_BYTES: usize = 2_000_000;

/// Renders the section in about `max_bytes`. Returns `None` if the profile has no single events.
pub fn section(profile: &Profile, max_bytes: usize) -> Option<Section> {
    let mut names = Names::new();
    let (tracks, left_out) = tracks::collect(profile, &mut names);
    if tracks.is_empty() {
        return None;
    }
    let names = names.to_json();
    let labels: Vec<_> = tracks.iter().map(|track| json!({ "label": track.label, "rows": track.rows.len() })).collect();
    let used = names.to_string().len() + json!(labels).to_string().len();
    let rows: Vec<_> = tracks.iter().flat_map(|track| &track.rows).map(Vec::as_slice).collect();
    let encoded = encoding::fit(&rows, max_bytes.saturating_sub(used).max(MIN_EVENT_BYTES));
    let data = json!({
        "classes": Class::ALL.map(Class::caption_and_colour),
        "names": names,
        "tracks": labels,
        "rowLengths": encoded.row_lengths,
        "events": encoded.base64,
    });
    let unrecorded_waits = profile.off_cpu.off_timeline();
    let body = html! {
        p.note { "Events narrower than a pixel fill it only as high as their share of its time. A grey mark under a row shows where there are any." }
        @if let Some((count, longest_ns)) = encoded.merged {
            p.warning { "To keep the page small, " (count) " events of at most " (time(longest_ns)) " are merged with their neighbours. " code { "--format perfetto" } " has each one." }
        }
        @if left_out > 0 {
            p.warning { (left_out) " events are left out, because they are nested too deeply or their tracks are the least busy. " code { "--format perfetto" } " has them." }
        }
        @if unrecorded_waits > 0 {
            p.warning { (unrecorded_waits) " waits are only in the totals, so a gap between waits need not be time on the CPU." }
        }
        div.controls {
            input #timeline-find type="search" placeholder="Search events" aria-label="Search the timeline" autocomplete="off";
            button #timeline-longest { "Longest" }
            button #timeline-in { "Zoom in" }
            button #timeline-out { "Zoom out" }
            button #timeline-reset { "Reset" }
        }
        p.note #timeline-status role="status" {}
        p.legend #timeline-legend {}
        div #timeline-axis {}
        div #timeline-view tabindex="0" role="application" aria-label="Timeline" aria-busy="true" {}
        p.selection #timeline-selection role="status" {}
        p.help { "Drag to pan, Ctrl and the wheel to zoom, and double-click an event to zoom to it. Keys: arrows select, Enter zooms to the event, W and S zoom, A and D pan, Escape resets." }
        (script_data("timeline-data", &data))
    };
    Some(Section { id: "timeline", title: "Timeline", findings: Vec::new(), body })
}
