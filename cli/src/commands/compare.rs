//! `rprofctl compare`.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail, ensure};

use crate::{
    arguments::{Compare, Summary},
    comparison::Comparison,
    formats::{Format, json, text},
    terminal,
};

pub fn compare(Compare { before, after, format, fail_if_slower }: Compare) -> Result<ExitCode> {
    let read = |path: PathBuf| {
        let mut profile = Format::Text.empty_profile();
        profile.read(std::slice::from_ref(&path))?;
        profile
            .warnings()
            .iter()
            .for_each(|warning| terminal::say(format_args!("warning: {}: {}", path.display(), warning.message)));
        anyhow::Ok(profile)
    };
    let comparison = Comparison::new(&read(before)?, &read(after)?);
    for (kind, name) in &comparison.missing {
        let remedy =
            if *kind == "point" { "; it has stalled, or another was chosen and --progress should name it" } else { "" };
        terminal::say(format_args!("warning: the second profile has no time for the {kind} `{name}`{remedy}"));
    }
    ensure!(
        !comparison.overall.is_empty() || !comparison.parts.is_empty(),
        "the two profiles have nothing in common; record both with the same options"
    );
    terminal::print(match format {
        Summary::Text => text::comparison::render(&comparison),
        Summary::Json => json::comparison::render(&comparison),
    })?;
    let Some(limit) = fail_if_slower else { return Ok(ExitCode::SUCCESS) };
    ensure!(comparison.missing.is_empty(), "the second profile lacks a measure of speed that the first has");
    // A share of CPU time says nothing of speed.
    let judged = if comparison.overall.is_empty() { &comparison.parts } else { &comparison.overall };
    match judged.iter().filter(|change| change.kind != "cpu").max_by(|a, b| a.percent().total_cmp(&b.percent())) {
        None => bail!("neither profile measures speed; use `bench`, --causal or --trace"),
        Some(worst) if worst.percent() > limit => {
            bail!("{} is {:.1}% slower, which is more than {limit}%", worst.name, worst.percent())
        }
        Some(_) => Ok(ExitCode::SUCCESS),
    }
}
