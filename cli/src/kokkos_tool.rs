//! Has a launched program load the helper as an ordinary Kokkos tool, which needs neither symbols nor injection.

use std::{env, fs, io::Write, path::PathBuf};

use anyhow::{Context, Result};
use rprofd_proto::v1::KokkosOptions;

/// For Kokkos 4, and for Kokkos 3.
const VARIABLES: [&str; 2] = ["KOKKOS_TOOLS_LIBS", "KOKKOS_PROFILE_LIBRARY"];

/// The file stays, because a program that outlives the recording may load it later.
fn install() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let cache = cache.or_else(|| Some(env::home_dir()?.join(".cache"))).context("there is no home folder")?;
    let folder = cache.join("rprofd");
    let path = folder.join(rprofd_helper::name());
    if !fs::read(&path).is_ok_and(|image| image == rprofd_helper::IMAGE) {
        fs::create_dir_all(&folder)?;
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(rprofd_helper::IMAGE)?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// Returns the variables to set. Kokkos loads only one tool, so beside the user's own the helper is injected.
pub fn arrange(options: &mut KokkosOptions) -> Result<Vec<(&'static str, PathBuf)>> {
    options.as_tool = VARIABLES.iter().all(|name| env::var_os(name).is_none_or(|value| value.is_empty()));
    if !options.as_tool {
        return Ok(Vec::new());
    }
    let path = install().context("cannot save the Kokkos tool; set XDG_CACHE_HOME to a folder that you can write")?;
    Ok(VARIABLES.map(|name| (name, path.clone())).into())
}
