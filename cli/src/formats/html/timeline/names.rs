//! The names of the timeline's events, and the classes that give them their colours.

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::formats::html::markup::short_name;

/// Once the names take this much room, an event with a new name is known only by its class.
const MAX_BYTES: usize = 1_000_000;
/// The name of a run of short events that were merged. `script/timeline_events.js` has the same constant.
pub const MERGED: u32 = 0;

#[derive(Clone, Copy, Eq, Hash, PartialEq)]
pub enum Class {
    Merged,
    Function,
    Loop,
    KokkosKernel,
    KokkosOther,
    Call,
    Compute,
    ToDevice,
    ToHost,
    OtherCommand,
    Blocked,
    RunQueue,
    Idle,
}

impl Class {
    /// In the order of declaration.
    pub const ALL: [Self; 13] = [
        Self::Merged,
        Self::Function,
        Self::Loop,
        Self::KokkosKernel,
        Self::KokkosOther,
        Self::Call,
        Self::Compute,
        Self::ToDevice,
        Self::ToHost,
        Self::OtherCommand,
        Self::Blocked,
        Self::RunQueue,
        Self::Idle,
    ];

    /// The colours carry dark text, and are the same in the light and the dark theme.
    pub fn caption_and_colour(self) -> (&'static str, &'static str) {
        match self {
            Self::Merged => ("Merged events", "#9aa4b2"),
            Self::Function => ("Function", "#8fb4f5"),
            Self::Loop => ("Loop", "#86d3e3"),
            Self::KokkosKernel => ("Kokkos kernel", "#7fd0a3"),
            Self::KokkosOther => ("Kokkos region, fence or copy", "#c6d98a"),
            Self::Call => ("OpenCL call", "#d3bfa0"),
            Self::Compute => ("Compute", "#55bdb0"),
            Self::ToDevice => ("Host to device", "#f5a95a"),
            Self::ToHost => ("Device to host", "#bf9df2"),
            Self::OtherCommand => ("Other command", "#eba6d2"),
            Self::Blocked => ("Blocked", "#f28b82"),
            Self::RunQueue => ("Waiting for a CPU", "#edd060"),
            Self::Idle => ("Idle", "#c3c9d1"),
        }
    }
}

/// The distinct names, each with a line of detail and a class.
pub struct Names {
    all: IndexSet<(String, String, Class)>,
    bytes: usize,
}

impl Names {
    pub fn new() -> Self {
        Self { all: IndexSet::from([("merged events".to_owned(), String::new(), Class::Merged)]), bytes: 0 }
    }

    /// Returns the id of a name, and adds the name if it is new.
    pub fn id(&mut self, name: &str, detail: &str, class: Class) -> u32 {
        let mut key = (short_name(name), short_name(detail), class);
        if !self.all.contains(&key) {
            self.bytes += key.0.len() + key.1.len();
            if self.bytes > MAX_BYTES {
                key = ("[name left out]".to_owned(), String::new(), class);
            }
        }
        self.all.insert_full(key).0 as u32
    }

    pub fn to_json(&self) -> Value {
        self.all.iter().map(|(name, detail, class)| json!([name, detail, *class as u8])).collect()
    }
}
