//! The style sheets and the scripts that every page embeds.

use maud::{Markup, PreEscaped, html};

const STYLES: &[&str] = &[
    include_str!("style/page.css"),
    include_str!("style/tables.css"),
    include_str!("style/charts.css"),
    include_str!("style/print.css"),
];

/// The scripts share one global scope, and each may use what an earlier one defines.
const SCRIPTS: &[&str] = &[
    include_str!("script/dom.js"),
    include_str!("script/units.js"),
    include_str!("script/state.js"),
    include_str!("script/tooltip.js"),
    include_str!("script/bars.js"),
    include_str!("script/tables.js"),
    include_str!("script/curve_chart.js"),
    include_str!("script/curve_cards.js"),
    include_str!("script/heat_map.js"),
    include_str!("script/flame_tree.js"),
    include_str!("script/flame_graph.js"),
    include_str!("script/timeline_events.js"),
    include_str!("script/timeline_canvas.js"),
    include_str!("script/timeline.js"),
];

pub fn styles() -> Markup {
    html! { @for sheet in STYLES { style { (PreEscaped(sheet)) } } }
}

pub fn scripts() -> Markup {
    html! { @for code in SCRIPTS { script { (PreEscaped(code)) } } }
}
