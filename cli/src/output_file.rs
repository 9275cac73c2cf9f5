//! Writes profiles and other output files without losing earlier ones.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use crate::terminal;

/// Creates the file `path`. An existing file that is not empty is first renamed to the next free `PATH.N`.
pub fn create(path: &Path) -> io::Result<File> {
    if fs::metadata(path).is_ok_and(|earlier| earlier.is_file() && earlier.len() > 0) {
        let mut names = (1u64..).map(|number| path.with_added_extension(number.to_string()));
        let backup = names.find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
        fs::rename(path, &backup)?;
        terminal::print_diagnostic(format_args!("the earlier {} is now {}", path.display(), backup.display()));
    }
    File::create(path)
}
