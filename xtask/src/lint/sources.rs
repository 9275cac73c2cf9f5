//! Reads and parses the Rust files of a folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rprofd_tests::workspace;

use crate::Result;

/// The names of a module and of its ancestors, from the root of its crate down.
pub type ModulePath = Vec<String>;

pub struct SourceFile {
    /// The path from the root of the workspace.
    pub path: PathBuf,
    /// The module that the file defines, going by its path below `src`.
    pub module: ModulePath,
    pub syntax: syn::File,
}

impl SourceFile {
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let syntax = syn::parse_file(text).map_err(|error| format!("{}: {error}", path.display()))?;
        let stem = path.with_extension("");
        let names = stem.iter().map(|name| name.to_string_lossy().into_owned());
        let mut module: ModulePath = names.skip_while(|name| name != "src").skip(1).collect();
        if module.last().is_some_and(|name| name == "mod") || module == ["main"] || module == ["lib"] {
            module.pop();
        }
        Ok(Self { path: path.to_owned(), module, syntax })
    }
}

/// Parses every Rust file under `folder`, which is a path from the root of the workspace.
pub fn read(folder: impl AsRef<Path>) -> Result<Vec<SourceFile>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(workspace().join(&folder))? {
        let entry = entry?;
        let path = folder.as_ref().join(entry.file_name());
        if entry.file_type()?.is_dir() {
            files.extend(read(path.as_path())?);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(SourceFile::parse(&path, &fs::read_to_string(entry.path())?)?);
        }
    }
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}
