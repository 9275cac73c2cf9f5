//! Writes profiles and other output files without losing earlier ones.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use crate::terminal;

/// If `path` holds a file with anything in it, that is first renamed to the next free `PATH.N`.
pub fn create(path: &Path) -> io::Result<File> {
    if fs::metadata(path).is_ok_and(|earlier| earlier.is_file() && earlier.len() > 0) {
        let mut names = (1u64..).map(|number| path.with_added_extension(number.to_string()));
        let kept = names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
        fs::rename(path, &kept)?;
        terminal::say(format_args!("the earlier {} is now {}", path.display(), kept.display()));
    }
    File::create(path)
}
