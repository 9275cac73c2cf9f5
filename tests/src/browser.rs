//! Opens pages in headless Chromium.

use std::{fs, path::Path, process::Command};

use serde_json::Value;

use crate::{target_folder, tools};

/// What was observed on a page.
pub struct View {
    /// The time from the start of loading until the page was drawn.
    pub seconds: f64,
    /// The value of each script.
    pub values: Vec<Value>,
}

/// Opens `page`, evaluates `scripts` in it, and saves a screenshot in `target/screenshots`. `window` is a width in
/// pixels and a colour scheme, `light` or `dark`.
#[track_caller]
pub fn open(page: &Path, window: (u32, &str), scripts: &[&str]) -> View {
    let (folder, (width, scheme)) = (target_folder().join("screenshots"), window);
    fs::create_dir_all(&folder).unwrap();
    let picture = folder.join(format!("{}-{width}-{scheme}.png", page.file_stem().unwrap().display()));
    let mut command = Command::new("python3");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/browser.py")).env("PYTHONPATH", tools::python_path());
    let output = command.arg(page).args([&width.to_string(), scheme]).arg(picture).args(scripts).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut values: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    View { seconds: values.remove(0).as_f64().unwrap(), values }
}
