//! One module for each form of report.

mod coz;
mod folded;
mod html;
pub mod json;
pub mod mitos;
mod opencl_status;
mod perfetto;
mod pprof;
pub mod text;
mod timemory;
pub mod words;

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use crate::{profile::Profile, terminal};

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// For reading
    Text,
    /// For scripts
    Json,
    /// One page for a browser
    Html,
    /// For the viewer of Coz
    Coz,
    /// A timeline for the viewer of Perfetto
    Perfetto,
    /// A call tree, as timemory prints it
    Timemory,
    /// For `go tool pprof`
    Pprof,
    /// Folded stacks, for flame graphs
    Folded,
    /// A folder of memory samples, for MemAxes
    Mitos,
}

impl Format {
    /// It keeps no more than this format needs.
    pub fn empty_profile(self) -> Profile {
        let mut profile = Profile::default();
        profile.opencl.is_lean = !matches!(self, Self::Perfetto | Self::Html);
        profile.memory.is_lean = !matches!(self, Self::Mitos | Self::Html);
        profile
    }

    pub fn require_data(self, profile: &Profile) -> Result<()> {
        let (has_data, options) = match self {
            Self::Text | Self::Json | Self::Html => (true, ""),
            Self::Coz => (profile.has("causal"), "--causal"),
            Self::Mitos => (profile.has("memory"), "--memory"),
            Self::Timemory => (profile.has_spans(), "--trace or --kokkos"),
            Self::Perfetto => (
                profile.has_spans() || profile.has("sample") || profile.has("opencl"),
                "--sample, --trace, --kokkos or --opencl",
            ),
            Self::Pprof | Self::Folded => {
                (profile.has_spans() || profile.has("sample"), "--sample, --trace or --kokkos")
            }
        };
        let is_imported = profile.analysis.experiments() > profile.experiments.len();
        ensure!(!(is_imported && matches!(self, Self::Coz)), "a profile of Coz is in this format already");
        ensure!(has_data, "this format needs a profile that was recorded with {options}");
        Ok(())
    }

    pub fn render(self, profile: &Profile) -> Result<Vec<u8>> {
        self.require_data(profile)?;
        Ok(match self {
            Self::Text => text::render(profile).into(),
            Self::Json => json::render(profile).into(),
            Self::Html => html::render(profile).into(),
            Self::Coz => coz::render(profile).into(),
            Self::Perfetto => perfetto::render(profile),
            Self::Timemory => timemory::render(profile).into(),
            Self::Pprof => pprof::render(profile)?,
            Self::Folded => folded::render(profile).into(),
            Self::Mitos => bail!("this format is a folder; name it with `rprofctl report --format mitos -o DIR`"),
        })
    }

    pub fn print(self, profile: &Profile) -> Result<()> {
        let is_for_files = matches!(self, Self::Perfetto | Self::Pprof | Self::Html);
        ensure!(
            !is_for_files || !std::io::stdout().is_terminal(),
            "this format is not for a terminal; save it with `rprofctl report -o PATH`"
        );
        if matches!(self, Self::Text)
            && anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never
        {
            return Ok(terminal::print(text::coloured(&text::render(profile)))?);
        }
        Ok(terminal::print(self.render(profile)?)?)
    }
}
