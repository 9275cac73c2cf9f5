//! The output formats. A format is a module that defines a [`Format`], and an entry in [`FORMATS`].

mod advice;
pub mod chosen_point;
mod coz;
mod doubt;
mod folded;
mod html;
pub mod humanise;
pub mod json;
mod memaxes_topology;
mod mitos;
mod perfetto;
mod pprof;
mod tail;
pub mod text;
mod timemory;

use std::{
    fs::File,
    io::{self, IsTerminal, Write},
    path::Path,
};

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, builder::PossibleValue};
use rprofd_proto::v1::{Started, record::Kind};

use crate::{
    output_file,
    profile::{Profile, Retention, files::is_profile},
    terminal,
};

/// Every value of `--format`, in the order in which `--help` lists them.
const FORMATS: &[Format] = &[
    text::FORMAT,
    json::FORMAT,
    html::FORMAT,
    coz::FORMAT,
    perfetto::FORMAT,
    timemory::FORMAT,
    pprof::FORMAT,
    folded::FORMAT,
    mitos::FORMAT,
];

/// Everything that the rest of the client needs to know about one output format.
#[derive(Clone, Copy)]
pub struct Format {
    /// The value of `--format`.
    pub name: &'static str,
    /// The format's description in `--help`.
    help: &'static str,
    /// The individual events that the format shows.
    retention: Retention,
    /// Fails, with a message for the user, if the format cannot be made from a profile.
    check: fn(&Profile) -> Result<()>,
    renderer: Renderer,
}

/// What a format produces, with the function that produces it.
#[derive(Clone, Copy)]
enum Renderer {
    /// Text that can go to a terminal or to a file.
    Text(fn(&Profile) -> String),
    /// Text that passes through `colour` if standard output takes colours.
    ColouredText { render: fn(&Profile) -> String, colour: fn(&str) -> String },
    /// The content of a file, which is never written to a terminal.
    File(fn(&Profile) -> io::Result<Vec<u8>>),
    /// Several files, which the function writes into the given folder.
    Folder(fn(&Profile, &Path) -> Result<()>),
}

impl ValueEnum for Format {
    fn value_variants<'a>() -> &'a [Self] {
        FORMATS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.help))
    }
}

impl Format {
    /// Returns an empty profile that will keep only the individual events that this format shows.
    pub fn empty_profile(self) -> Profile {
        Profile::new(self.retention)
    }

    /// Fails as wrong usage if a recording with these collectors could not be printed in this format.
    pub fn check_before_recording(self, collectors: Vec<String>) -> Result<()> {
        let mut profile = self.empty_profile();
        profile.add(Kind::Started(Started { collectors, ..Started::default() }));
        let later = format!("record first, and then use `rprofctl report --format {} -o PATH`", self.name);
        let reason = match ((self.check)(&profile), self.renderer) {
            (Err(error), _) => error.to_string(),
            (_, Renderer::Folder(_)) => format!("this format is a folder; {later}"),
            (_, Renderer::File(_)) if io::stdout().is_terminal() => {
                format!("this format is not for a terminal; redirect the output, or {later}")
            }
            _ => return Ok(()),
        };
        Err(terminal::wrong_usage(&format!("--format {}: {reason}", self.name)))
    }

    /// Writes the report to standard output.
    pub fn print(self, profile: &Profile) -> Result<()> {
        let report = match self.renderer {
            Renderer::File(_) if io::stdout().is_terminal() => {
                bail!("this format is not for a terminal; save it with `rprofctl report -o PATH`")
            }
            Renderer::ColouredText { render, colour } if AutoStream::choice(&io::stdout()) != ColorChoice::Never => {
                (self.check)(profile)?;
                colour(&render(profile)).into_bytes()
            }
            _ => self.render(profile)?,
        };
        Ok(terminal::print(report)?)
    }

    /// Writes the report to the file or folder `path`.
    pub fn save(self, profile: &Profile, path: &Path) -> Result<()> {
        let failure = || format!("cannot write {}", path.display());
        if let Renderer::Folder(write) = self.renderer {
            (self.check)(profile)?;
            return write(profile, path).with_context(failure);
        }
        let report = self.render(profile)?;
        // An earlier report is overwritten, since it can be made again. A profile at `path` is renamed instead.
        let file = if is_profile(path) { output_file::create(path) } else { File::create(path) };
        file.and_then(|mut file| file.write_all(&report)).with_context(failure)
    }

    /// Returns the report without colours. Fails for a format that is a folder.
    fn render(self, profile: &Profile) -> Result<Vec<u8>> {
        (self.check)(profile)?;
        match self.renderer {
            Renderer::Text(render) | Renderer::ColouredText { render, .. } => Ok(render(profile).into_bytes()),
            Renderer::File(render) => Ok(render(profile)?),
            Renderer::Folder(_) => {
                bail!("this format is a folder; name it with `rprofctl report --format {} -o DIR`", self.name)
            }
        }
    }
}

/// Fails unless `has_data`, with a message that names the `options` which would have recorded the data.
fn require_data(has_data: bool, options: &str) -> Result<()> {
    ensure!(has_data, "this format needs a profile that was recorded with {options}");
    Ok(())
}
