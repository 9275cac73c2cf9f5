//! Opens pages in headless Chromium.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::Value;

use crate::{target_folder, tools};

/// What was observed on a page.
pub struct View {
    /// The time from the start of loading until the page was drawn.
    pub seconds: f64,
    /// The value of each script.
    pub values: Vec<Value>,
}

/// Returns the folder for screenshots, and creates it if need be.
fn screenshots() -> PathBuf {
    let folder = target_folder().join("screenshots");
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Runs a Python script of this crate, and returns its output.
#[track_caller]
fn python(script: &str, arguments: impl FnOnce(&mut Command) -> &mut Command) -> Vec<u8> {
    let mut command = Command::new("python3");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(script)).env("PYTHONPATH", tools::python_path());
    let output = arguments(&mut command).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Opens `page`, evaluates `scripts` in it, and saves a screenshot in `target/screenshots`. `window` is a width in
/// pixels and a colour scheme, `light` or `dark`.
#[track_caller]
pub fn open(page: &Path, (width, scheme): (u32, &str), scripts: &[&str]) -> View {
    let picture = screenshots().join(format!("{}-{width}-{scheme}.png", page.file_stem().unwrap().display()));
    let output = python("src/browser.py", |command| {
        command.arg(page).args([&width.to_string(), scheme]).arg(picture).args(scripts)
    });
    let mut values: Vec<Value> = serde_json::from_slice(&output).unwrap();
    View { seconds: values.remove(0).as_f64().unwrap(), values }
}

/// Runs the checks of `tests/browser/MODULE.py` on `page`. They use the pointer and the keyboard as a reader does.
#[track_caller]
pub fn check(page: &Path, module: &str) {
    python("browser/run.py", |command| command.arg(module).arg(page).arg(screenshots()));
}
