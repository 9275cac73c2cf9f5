//! One module for each form of report.

mod coz;
mod json;
pub mod text;

use clap::ValueEnum;

use crate::profile::Profile;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// For reading
    Text,
    /// For scripts
    Json,
    /// For the viewer of Coz
    Coz,
}

impl Format {
    pub fn render(self, profile: &Profile) -> String {
        match self {
            Self::Text => text::render(profile),
            Self::Json => json::render(profile),
            Self::Coz => coz::render(profile),
        }
    }
}
