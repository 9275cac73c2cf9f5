//! Builds the workspace's test programs, and lists the tests in them.

use std::{fs, path::PathBuf};

use rprofd_tests::target_folder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::{Result, cargo::cargo};

/// The name of the program that holds the end-to-end tests.
const END_TO_END: &str = "e2e";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tier {
    /// Runs beside other tests.
    Quick,
    /// Runs beside other tests, but not with `--quick`.
    Slow,
    /// Runs alone, because timing can flip its result.
    Timing,
}

#[derive(Default, Deserialize, Serialize)]
pub struct Test {
    /// The test's path inside its program, such as `causal::timing::long_iterations_are_measured_whole`.
    pub name: String,
    /// The name of the cargo target that the program was built from.
    pub target: String,
    pub program: PathBuf,
    /// The folder of the test's package, where cargo would run it.
    pub folder: PathBuf,
    /// Whether the test is marked `#[ignore]`, as those are that need public data files.
    pub is_ignored: bool,
}

impl Test {
    /// The tier, which is set by the modules that the test is in.
    pub fn tier(&self) -> Tier {
        let is_inside = |module: &str| self.name.rsplit("::").skip(1).any(|name| name == module);
        if is_inside("timing") {
            Tier::Timing
        } else if is_inside("slow") {
            Tier::Slow
        } else {
            Tier::Quick
        }
    }

    pub fn is_end_to_end(&self) -> bool {
        self.target == END_TO_END
    }

    /// The name that is printed and that filters match. A unit test's begins with its crate.
    pub fn label(&self) -> String {
        if self.is_end_to_end() { self.name.clone() } else { format!("{}::{}", self.target, self.name) }
    }
}

/// The results of the doc tests, by name.
#[derive(Default, Deserialize, Serialize)]
pub struct DocTests {
    pub passed: Vec<String>,
    pub failed: Vec<String>,
}

/// All that the runner needs from cargo. It passes through a file, because the runner may be another process that sudo
/// has started.
#[derive(Default, Deserialize, Serialize)]
pub struct Suite {
    pub tests: Vec<Test>,
    pub doc_tests: DocTests,
}

impl Suite {
    /// Builds the binaries and the test programs, and lists the tests.
    pub fn build(shell: &Shell) -> Result<Self> {
        // Dependencies of tests turn features on, so the binaries are built with the tests or they would be built twice.
        let build = "build --release --locked --workspace --bins --tests --message-format=json-render-diagnostics";
        let mut suite = Self::default();
        for line in cargo(shell, build).read()?.lines() {
            let artifact: Value = serde_json::from_str(line)?;
            let Some(program) = artifact["executable"].as_str().filter(|_| artifact["profile"]["test"] == true) else {
                continue;
            };
            let target = artifact["target"]["name"].as_str().ok_or("cargo named no target")?;
            let folder =
                PathBuf::from(artifact["manifest_path"].as_str().ok_or("cargo named no manifest")?).with_file_name("");
            let ignored = list(shell, program, Some("--ignored"))?;
            suite.tests.extend(list(shell, program, None)?.into_iter().map(|name| Test {
                is_ignored: ignored.contains(&name),
                name,
                target: target.replace('-', "_"),
                program: program.into(),
                folder: folder.clone(),
            }));
        }
        suite.tests.sort_by_key(|test| (!test.is_end_to_end(), test.label()));
        Ok(suite)
    }

    /// Runs the doc tests, which only cargo can do, and keeps their results.
    pub fn run_doc_tests(&mut self, shell: &Shell, filters: &[String]) -> Result {
        let command = cargo(shell, "test --release --locked --workspace --doc --no-fail-fast --");
        let output = command.args(filters).ignore_status().output()?;
        let printed = String::from_utf8_lossy(&output.stdout);
        let names_with = |ending: &str| -> Vec<String> {
            let names = printed.lines().filter_map(|line| line.strip_prefix("test ")?.strip_suffix(ending));
            names.map(str::to_owned).collect()
        };
        self.doc_tests = DocTests { passed: names_with(" ... ok"), failed: names_with(" ... FAILED") };
        if !output.status.success() {
            eprintln!("{printed}{}", String::from_utf8_lossy(&output.stderr));
            if self.doc_tests.failed.is_empty() {
                return Err("the doc tests could not be run".into());
            }
        }
        Ok(())
    }

    fn path() -> PathBuf {
        target_folder().join("test-suite.json")
    }

    pub fn save(&self) -> Result {
        Ok(fs::write(Self::path(), serde_json::to_vec(self)?)?)
    }

    pub fn load() -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(Self::path())?)?)
    }
}

/// The names of the tests in a test program.
fn list(shell: &Shell, program: &str, option: Option<&str>) -> Result<Vec<String>> {
    let listing = cmd!(shell, "{program} --list --format terse {option...}").read()?;
    Ok(listing.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_module_sets_the_tier() {
        let names = ["html::timing::opens", "mpi::slow::ranks", "bench::timing", "timing_wheel::slow_path"];
        let tiers = names.map(|name| Test { name: name.to_owned(), ..Test::default() }.tier());
        assert_eq!(tiers, [Tier::Timing, Tier::Slow, Tier::Quick, Tier::Quick]);
    }
}
