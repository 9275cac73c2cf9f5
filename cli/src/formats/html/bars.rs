//! The data of the bar charts that `script/bars.js` draws.

use maud::{Markup, html};
use serde_json::json;

/// The most bars in a chart of numbered times.
const MAX_BARS: usize = 256;

/// Renders a bar for each (number, nanoseconds), where `noun` says what is numbered. Returns `None` if the bars are too
/// many to draw.
pub fn numbered_times(noun: &str, times: impl IntoIterator<Item = (u32, u64)>) -> Option<Markup> {
    let times: Vec<_> = times.into_iter().collect();
    (times.len() <= MAX_BARS).then(|| html! { div.bars data-noun=(noun) data-times=(json!(times).to_string()) {} })
}
