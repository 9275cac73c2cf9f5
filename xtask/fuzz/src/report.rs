//! The `profile` and `coz` targets: what `rprofctl report` does with a file, in every format.

use std::{env, fs, path::PathBuf};

use clap::ValueEnum;

use crate::{
    formats::Format,
    profile::{Profile, Retention},
    profile_mutator::split_files,
};

/// Reads `input`, which may be several profile files end to end, and writes each report. The files go to the folder
/// that `RPROFD_FUZZ_SCRATCH` names.
pub fn read_and_render(input: &[u8]) {
    let folder = PathBuf::from(env::var_os("RPROFD_FUZZ_SCRATCH").expect("RPROFD_FUZZ_SCRATCH names a folder"));
    let mut paths = Vec::new();
    for (index, file) in split_files(input).into_iter().enumerate() {
        let path = folder.join(format!("input-{index}"));
        fs::write(&path, file).expect("the scratch folder is writable");
        paths.push(path);
    }
    // One profile that keeps every event serves all the formats.
    let mut profile = Profile::new(Retention::ALL);
    if profile.read(&paths).is_err() {
        return;
    }
    for format in Format::value_variants() {
        let report = folder.join("report");
        // An error is a proper answer, as when the profile lacks the data that the format shows.
        let _ = format.save(&profile, &report);
        let _ = fs::remove_file(&report).or_else(|_| fs::remove_dir_all(&report));
    }
}
