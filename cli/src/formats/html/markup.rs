//! The small pieces of markup that several sections use.

use maud::{Markup, PreEscaped, html};
use serde_json::Value;

use crate::terminal::escape_controls;

/// Names are cut to this length, so that the page stays small.
const MAX_NAME_BYTES: usize = 240;
/// Sentences that hold names are cut to this length.
const MAX_SENTENCE_BYTES: usize = 1200;

/// Escapes the control characters of `text`, and leaves out its middle if it is longer than `max_bytes`. The end is kept
/// because a name's file and line are there.
pub fn elided(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return escape_controls(text);
    }
    let (head, tail) = (text.floor_char_boundary(max_bytes / 2), text.ceil_char_boundary(text.len() - max_bytes / 2));
    format!("{}…{}", escape_controls(&text[..head]), escape_controls(&text[tail..]))
}

/// Returns a name from the profile as the page shows it.
pub fn short_name(text: &str) -> String {
    elided(text, MAX_NAME_BYTES)
}

pub fn sentence(text: &str) -> String {
    elided(text, MAX_SENTENCE_BYTES)
}

/// Renders a name from the profile as code.
pub fn name(text: &str) -> Markup {
    html! { code { (short_name(text)) } }
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}

/// Formats a share. A share that would round to zero gets the digits that tell it from zero.
pub fn share(percent: f64) -> String {
    match percent {
        _ if percent == 0.0 || percent >= 0.1 => format!("{percent:.1}%"),
        0.001.. => format!("{percent:.3}%"),
        _ => "<0.001%".to_owned(),
    }
}

pub fn signed_percent(percent: f64) -> String {
    if percent.abs() < 0.05 { "0.0%".to_owned() } else { format!("{percent:+.1}%") }
}

/// Renders a horizontal bar, filled to `percent` in the colour of the CSS class `class`.
pub fn bar(class: &str, percent: f64) -> Markup {
    html! { span.bar { i class=(class) style=(format!("width:{:.1}%", percent.clamp(0.0, 100.0))) {} } }
}

/// Renders a row of large figures, each given with its caption.
pub fn totals(figures: impl IntoIterator<Item = (String, String)>) -> Markup {
    html! { p.totals { @for (figure, caption) in figures { span { b { (figure) } " " (caption) } } } }
}

/// Renders a note that `count` rows were left out, or nothing if `count` is zero.
pub fn omitted_note(count: usize) -> Markup {
    html! { @if count > 0 { p.note { (count) " more are in " code { "--format json" } "." } } }
}

/// Embeds `value` for the script `readData`. JSON has `<` only inside strings, where the escape keeps a name from ending
/// the element.
pub fn script_data(id: &str, value: &Value) -> Markup {
    html! { script type="application/json" id=(id) { (PreEscaped(value.to_string().replace('<', "\\u003c"))) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_keeps_its_end_and_whole_characters() {
        assert_eq!(elided("ééééééééé at a.c:12", 14), "ééé… a.c:12");
    }
}
