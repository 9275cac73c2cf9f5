//! Finds the files that hold a module's debug info: by build id, by debug link, for dwz, and for split DWARF.

use std::{
    cell::RefCell,
    fmt::Display,
    fs::File,
    path::{Path, PathBuf},
    rc::Rc,
};

use crate::elf::{Elf, Source, c_string};

/// Opens files on behalf of the user who asked for the profile.
pub trait FileOpener {
    /// Opens the regular files that `path` may stand for. There can be several, because the target and the user can
    /// have different root folders.
    fn open(&self, path: &Path) -> Vec<File>;
    /// The folders to search for debug files, besides the system's.
    fn debug_dirs(&self) -> &[PathBuf];
}

/// The folder in which distributions install debug files.
pub const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

/// A build id in hexadecimal, as file names and debuginfod have it.
pub fn build_id_text(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub struct DebugFile {
    pub path: PathBuf,
    pub elf: Elf,
}

/// Searches for the debug files of one module, and collects the problems met in reading any of the module's files.
pub struct DebugFiles {
    pub module: PathBuf,
    opener: Box<dyn FileOpener>,
    problems: RefCell<Vec<String>>,
    /// The files for which a problem has been recorded.
    reported: RefCell<Vec<PathBuf>>,
}

impl DebugFiles {
    pub fn new(module: PathBuf, opener: Box<dyn FileOpener>) -> Rc<Self> {
        Rc::new(Self { module, opener, problems: RefCell::default(), reported: RefCell::default() })
    }

    /// Unwraps `result`. An error is recorded as a problem with the file at `path`, unless that file already has one.
    pub fn ok_or_report<T>(&self, path: &Path, result: Result<T, impl Display>) -> Option<T> {
        let mut reported = self.reported.borrow_mut();
        if let Err(error) = &result
            && !reported.iter().any(|known| known == path)
        {
            reported.push(path.to_owned());
            self.problems.borrow_mut().push(format!("{}: {error}", path.display()));
        }
        result.ok()
    }

    pub fn take_problems(&self) -> Vec<String> {
        self.problems.take()
    }

    fn debug_roots(&self) -> impl Iterator<Item = &Path> {
        self.opener.debug_dirs().iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DEBUG_DIR)])
    }

    fn paths_by_build_id(&self, id: &[u8]) -> Vec<PathBuf> {
        let hex = build_id_text(id);
        let Some((head, tail)) = hex.split_at_checked(2) else { return Vec::new() };
        // The second layout is that of a debuginfod client's cache.
        let in_root =
            |root: &Path| [root.join(format!(".build-id/{head}/{tail}.debug")), root.join(&hex).join("debuginfo")];
        self.debug_roots().flat_map(in_root).collect()
    }

    /// The paths at which a debug file called `name` may lie: beside the module, and in each debug folder, both
    /// directly and under the module's own folder.
    fn paths_by_name(&self, name: &Path) -> Vec<PathBuf> {
        let folder = self.module.parent().unwrap_or(Path::new("/"));
        let nested = folder.strip_prefix("/").unwrap_or(folder);
        let folders = [folder.to_owned(), folder.join(".debug")].into_iter();
        let folders = folders.chain(self.debug_roots().flat_map(|root| [root.to_owned(), root.join(nested)]));
        folders.filter_map(|folder| Some(folder.join(name.file_name()?))).collect()
    }

    /// Opens the first ELF file among `paths` that `belongs` to the module. Each rejected file is recorded as a
    /// problem.
    fn first_match(
        &self,
        paths: impl IntoIterator<Item = PathBuf>,
        belongs: impl Fn(&Elf) -> bool,
    ) -> Option<DebugFile> {
        let files = paths
            .into_iter()
            .flat_map(|path| self.opener.open(&path).into_iter().map(move |file| (path.clone(), file)));
        files.filter(|(path, _)| *path != self.module).find_map(|(path, file)| {
            let elf =
                Elf::parse(Source::File(file)).and_then(|mut elf| elf.section_table_error.take().map_or(Ok(elf), Err));
            let elf = self.ok_or_report(&path, elf)?;
            self.ok_or_report(&path, if belongs(&elf) { Ok(elf) } else { Err("it is from another build") })
                .map(|elf| DebugFile { path, elf })
        })
    }

    /// The file that `strip` moved the symbols and debug info to.
    pub fn separate(&self, module: &Elf) -> Option<DebugFile> {
        let id = module.build_id();
        let link = module.section_data(".gnu_debuglink").unwrap_or_default();
        let mut paths = self.paths_by_build_id(id.as_deref().unwrap_or_default());
        paths.extend(c_string(&link).into_iter().flat_map(|(name, _)| self.paths_by_name(Path::new(&*name))));
        if id.is_some() {
            paths.extend(self.paths_by_name(&self.module.with_added_extension("debug")));
            self.first_match(paths, |elf| elf.build_id() == id)
        } else {
            self.first_match(paths, |elf| elf.crc32().is_ok_and(|crc| link.ends_with(&crc.to_le_bytes())))
        }
    }

    /// A file that has the symbols of the module with the build id `id`: its debug file, or a copy that is not stripped.
    pub fn with_symbols_of(&self, id: &[u8]) -> Option<DebugFile> {
        let by_name =
            [self.module.with_added_extension("debug"), self.module.clone()].map(|name| self.paths_by_name(&name));
        let paths = self.paths_by_build_id(id).into_iter().chain(by_name.concat());
        let mut matches =
            paths.filter_map(|path| self.first_match([path], |elf| elf.build_id().as_deref() == Some(id)));
        matches.find(|file| file.elf.section(".symtab").is_some())
    }

    /// The supplementary file into which dwz moved the debug info that `elf`, found at `path`, shares with other files.
    pub fn supplement(&self, path: &Path, elf: &Elf) -> Option<DebugFile> {
        let (link, debug_sup) = (elf.section_data(".gnu_debugaltlink").ok()?, elf.section_data(".debug_sup").ok()?);
        // The DWARF 5 form begins with a version and a flag, and identifies the file in its own way.
        let (name, id) = c_string(&link).or_else(|| Some((c_string(debug_sup.get(3..)?)?.0, &[])))?;
        let named = path.parent()?.join(&*name);
        let paths = [vec![named.clone()], self.paths_by_build_id(id), self.paths_by_name(&named)].concat();
        self.report_if_missing(
            &named,
            self.first_match(paths, |elf| id.is_empty() || elf.build_id().as_deref() == Some(id)),
        )
    }

    /// The DWARF package (`.dwp`) that holds all the module's split units, if there is one.
    pub fn package(&self) -> Option<DebugFile> {
        self.first_match(self.paths_by_name(&self.module.with_added_extension("dwp")), |_| true)
    }

    /// The split unit (`.dwo`) that the compiler wrote to `path`.
    pub fn split_unit(&self, path: &Path) -> Option<DebugFile> {
        self.report_if_missing(
            path,
            self.first_match([path.to_owned()].into_iter().chain(self.paths_by_name(path)), |_| true),
        )
    }

    fn report_if_missing(&self, path: &Path, file: Option<DebugFile>) -> Option<DebugFile> {
        self.ok_or_report(path, file.ok_or("this debug file is missing; name its folder with --debug-dir"))
    }
}
