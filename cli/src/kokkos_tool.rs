//! Makes a launched program load the helper as an ordinary Kokkos tool, which needs neither symbols nor injection.

use std::{env, fs, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use rprofd_proto::v1::KokkosOptions;

/// Writes the helper into the user's cache folder, and returns its path. The file is never removed, because a program
/// that outlives the recording may load it later.
fn install() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).context("there is no home folder")?;
    let folder = cache.join("rprofd");
    let path = folder.join(rprofd_helper::name());
    if !fs::read(&path).is_ok_and(|image| image == rprofd_helper::KOKKOS_IMAGE) {
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(rprofd_helper::KOKKOS_IMAGE)?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// Sets `options.as_tool`, and returns the environment variables to launch the command with. Which variable Kokkos
/// reads depends on its version, so the helper is named in one that the daemon renames in each process.
pub fn configure(options: &mut KokkosOptions) -> Result<Vec<(&'static str, PathBuf)>> {
    options.as_tool = true;
    let path = install().context("cannot save the Kokkos tool; set XDG_CACHE_HOME to a folder that you can write")?;
    Ok(vec![(rprofd_helper::KOKKOS_TOOL_VARIABLE, path)])
}
