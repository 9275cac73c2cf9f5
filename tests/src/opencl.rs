//! The keys of the JSON report that OpenCL and benchmarks fill, and the driver that comes from conda-forge.

use std::{collections::BTreeMap, path::PathBuf, process};

use serde::Deserialize;

use crate::target_folder;

/// A newer driver and loader than Debian's.
pub const CONDA_PACKAGES: [&str; 2] = ["pocl-cpu=7.1", "ocl-icd>=2.3.4"];

/// Where `cargo xtask setup` puts the [`CONDA_PACKAGES`].
pub fn conda_folder() -> PathBuf {
    target_folder().join("opencl-conda")
}

/// Makes a program use the [`CONDA_PACKAGES`].
pub fn with_conda_driver(command: &mut process::Command) -> &mut process::Command {
    let folder = conda_folder();
    command.env("LD_LIBRARY_PATH", folder.join("lib")).env("OCL_ICD_VENDORS", folder.join("etc/OpenCL/vendors"))
}

#[derive(Debug, Default, Deserialize)]
pub struct OpenCl {
    pub calls: Vec<Call>,
    pub commands: Vec<Command>,
    pub summary: Option<BTreeMap<String, u64>>,
    pub queues: Vec<serde_json::Value>,
    #[serde(default)]
    pub items: Vec<Item>,
}

#[derive(Debug, Deserialize)]
pub struct Call {
    pub name: String,
    pub count: u64,
    pub mean_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
    pub statuses: BTreeMap<String, u64>,
}

#[derive(Debug, Deserialize)]
pub struct Command {
    pub name: String,
    pub count: u64,
    pub total_ns: u64,
    pub median_ns: u64,
    pub queued_ns: u64,
    pub bytes: u64,
}

#[derive(Debug, Deserialize)]
pub struct Item {
    pub name: String,
    pub duration_ns: u64,
}

impl OpenCl {
    #[track_caller]
    pub fn call(&self, name: &str) -> &Call {
        self.calls.iter().find(|call| call.name == name).unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }

    #[track_caller]
    pub fn command(&self, name: &str) -> &Command {
        self.commands.iter().find(|command| command.name == name).unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }
}

#[derive(Debug, Default, Deserialize)]
pub struct Bench {
    pub runs: usize,
    pub dry_runs: u64,
    pub duration: Option<Figure>,
    pub durations_ns: Vec<u64>,
    pub items: Vec<Figure>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Figure {
    pub name: String,
    pub kind: String,
    pub count: Option<f64>,
    pub median_ns: f64,
    pub rsd: Option<f64>,
}

impl Bench {
    #[track_caller]
    pub fn item(&self, name: &str) -> &Figure {
        self.items.iter().find(|item| item.name == name).unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }
}
