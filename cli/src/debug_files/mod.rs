//! Debug files on the client's side: fetching them for a recording, and naming the code of a stored profile by them.

pub mod debuginfod;
mod late_names;

use std::{
    fs::File,
    path::{Component, Path, PathBuf},
};

use rprofd_code::{FileOpener, SYSTEM_DEBUG_DIR};

pub use self::late_names::LateNames;

/// Opens files inside the folders that the user has named, and inside the system's. The paths that a profile or a
/// binary gives therefore lead nowhere else.
#[derive(Clone)]
struct DebugFolders(Vec<PathBuf>);

impl DebugFolders {
    fn new(folders: &[String]) -> Self {
        Self(folders.iter().map(PathBuf::from).collect())
    }
}

impl FileOpener for DebugFolders {
    fn open(&self, path: &Path) -> Vec<File> {
        let mut folders = self.0.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DEBUG_DIR)]);
        let stays_inside = |rest: &Path| rest.components().all(|part| matches!(part, Component::Normal(_)));
        let is_allowed = folders.any(|folder| path.strip_prefix(folder).is_ok_and(stays_inside)) && path.is_file();
        is_allowed.then(|| File::open(path).ok()).flatten().into_iter().collect()
    }

    fn debug_dirs(&self) -> &[PathBuf] {
        &self.0
    }
}
