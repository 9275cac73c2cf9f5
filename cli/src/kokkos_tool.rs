//! Makes a launched program load the helper as an ordinary Kokkos tool, which needs neither symbols nor injection.

use std::{env, fs, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use rprofd_proto::v1::KokkosOptions;

/// The environment variables that name a tool library, in Kokkos 4 and in Kokkos 3.
const TOOL_VARIABLES: [&str; 2] = ["KOKKOS_TOOLS_LIBS", "KOKKOS_PROFILE_LIBRARY"];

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

/// Sets `options.as_tool`, and returns the environment variables to launch the command with. Kokkos loads only one
/// tool, so if the user has named a tool already, no variable is set and the daemon injects the helper.
pub fn configure(options: &mut KokkosOptions) -> Result<Vec<(&'static str, PathBuf)>> {
    options.as_tool = TOOL_VARIABLES.iter().all(|name| env::var_os(name).is_none_or(|value| value.is_empty()));
    if !options.as_tool {
        return Ok(Vec::new());
    }
    let path = install().context("cannot save the Kokkos tool; set XDG_CACHE_HOME to a folder that you can write")?;
    Ok(TOOL_VARIABLES.map(|name| (name, path.clone())).into())
}
