//! `rprofctl compare`: prints the differences between two profiles, and can fail on a slowdown.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Result, bail, ensure};

use crate::{
    arguments::{Compare, TextOrJson},
    comparison::{self, Comparison},
    formats::{json, text},
    terminal,
};

pub fn compare(Compare { before, after, format, fail_if_slower }: Compare) -> Result<ExitCode> {
    let read = |path: PathBuf| {
        let mut profile = text::FORMAT.empty_profile();
        profile.read(std::slice::from_ref(&path))?;
        for warning in profile.warnings() {
            terminal::print_diagnostic(format_args!("warning: {}: {}", path.display(), warning.message));
        }
        anyhow::Ok(profile)
    };
    let comparison = Comparison::new(&read(before)?, &read(after)?);
    for (category, name) in &comparison.missing {
        let kind = category.key;
        let remedy = if *category == comparison::POINT {
            "; it has stalled, or another was chosen and --progress should name it"
        } else {
            ""
        };
        terminal::print_diagnostic(format_args!(
            "warning: the second profile has no time for the {kind} `{name}`{remedy}"
        ));
    }
    ensure!(
        !comparison.overall.is_empty() || !comparison.parts.is_empty(),
        "the two profiles have nothing in common; record both with the same options"
    );
    terminal::print(match format {
        TextOrJson::Text => text::comparison::render(&comparison),
        TextOrJson::Json => json::comparison::render(&comparison),
    })?;
    let Some(limit) = fail_if_slower else { return Ok(ExitCode::SUCCESS) };
    ensure!(comparison.missing.is_empty(), "the second profile lacks a measure of speed that the first has");
    // The parts are judged only if there is no overall measure. CPU time is never judged, because a function's share of
    // CPU time says nothing about the program's speed.
    let judged = if comparison.overall.is_empty() { &comparison.parts } else { &comparison.overall };
    match judged.iter().filter(|change| !change.is_cpu_time()).max_by(|a, b| a.percent().total_cmp(&b.percent())) {
        None => bail!("neither profile measures speed; use `bench`, --causal or --trace"),
        Some(worst) if worst.percent() > limit => {
            bail!("{} is {:.1}% slower, which is more than {limit}%", worst.name, worst.percent())
        }
        Some(_) => Ok(ExitCode::SUCCESS),
    }
}
