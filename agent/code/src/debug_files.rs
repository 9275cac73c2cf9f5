//! Finds the files that hold a module's debug info: by build id, by debug link, for dwz, and for split DWARF.

use std::{
    cell::RefCell,
    fmt::Display,
    fs::File,
    path::{Path, PathBuf},
    rc::Rc,
};

use crate::elf::{Elf, Source, c_string};

/// Opens files on behalf of whoever asked for the profile.
pub trait Opener {
    /// The regular files that `path` may stand for: the target and the user can have different roots.
    fn open(&self, path: &Path) -> Vec<File>;
    /// Folders to search besides the system's.
    fn debug_dirs(&self) -> &[PathBuf];
}

pub struct DebugFile {
    pub path: PathBuf,
    pub elf: Elf,
}

/// The search for one module, and what went wrong in reading any of its files.
pub struct DebugFiles {
    pub module: PathBuf,
    opener: Box<dyn Opener>,
    problems: RefCell<Vec<String>>,
    reported: RefCell<Vec<PathBuf>>,
}

impl DebugFiles {
    pub fn new(module: PathBuf, opener: Box<dyn Opener>) -> Rc<Self> {
        Rc::new(Self { module, opener, problems: RefCell::default(), reported: RefCell::default() })
    }

    /// Turns a failure into a problem to report, once for each file.
    pub fn check<T>(&self, path: &Path, result: Result<T, impl Display>) -> Option<T> {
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

    fn roots(&self) -> impl Iterator<Item = &Path> {
        self.opener.debug_dirs().iter().map(PathBuf::as_path).chain([Path::new("/usr/lib/debug")])
    }

    fn by_build_id(&self, id: &[u8]) -> Vec<PathBuf> {
        let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        let Some((head, tail)) = hex.split_at_checked(2) else { return Vec::new() };
        self.roots().map(|root| root.join(format!(".build-id/{head}/{tail}.debug"))).collect()
    }

    /// Beside the module, and in each debug folder both directly and under the module's own folder.
    fn by_name(&self, name: &Path) -> Vec<PathBuf> {
        let folder = self.module.parent().unwrap_or(Path::new("/"));
        let nested = folder.strip_prefix("/").unwrap_or(folder);
        let folders = [folder.to_owned(), folder.join(".debug")].into_iter();
        let folders = folders.chain(self.roots().flat_map(|root| [root.to_owned(), root.join(nested)]));
        folders.filter_map(|folder| Some(folder.join(name.file_name()?))).collect()
    }

    fn first(&self, paths: impl IntoIterator<Item = PathBuf>, belongs: impl Fn(&Elf) -> bool) -> Option<DebugFile> {
        let files = paths
            .into_iter()
            .flat_map(|path| self.opener.open(&path).into_iter().map(move |file| (path.clone(), file)));
        files.filter(|(path, _)| *path != self.module).find_map(|(path, file)| {
            let elf = Elf::parse(Source::File(file)).and_then(|mut elf| elf.damage.take().map_or(Ok(elf), Err));
            let elf = self.check(&path, elf)?;
            self.check(&path, if belongs(&elf) { Ok(elf) } else { Err("it is from another build") })
                .map(|elf| DebugFile { path, elf })
        })
    }

    /// The file that `strip` moved the symbols and debug info to.
    pub fn separate(&self, module: &Elf) -> Option<DebugFile> {
        let id = module.build_id();
        let link = module.data(".gnu_debuglink").unwrap_or_default();
        let mut paths = self.by_build_id(id.as_deref().unwrap_or_default());
        paths.extend(c_string(&link).into_iter().flat_map(|(name, _)| self.by_name(Path::new(&*name))));
        if id.is_some() {
            paths.extend(self.by_name(&self.module.with_added_extension("debug")));
            self.first(paths, |elf| elf.build_id() == id)
        } else {
            self.first(paths, |elf| elf.crc32().is_ok_and(|crc| link.ends_with(&crc.to_le_bytes())))
        }
    }

    /// The file into which dwz moved what `elf`, found at `path`, shares with others.
    pub fn supplement(&self, path: &Path, elf: &Elf) -> Option<DebugFile> {
        let (link, standard) = (elf.data(".gnu_debugaltlink").ok()?, elf.data(".debug_sup").ok()?);
        // The DWARF 5 form begins with a version and a flag, and identifies the file in its own way.
        let (name, id) = c_string(&link).or_else(|| Some((c_string(standard.get(3..)?)?.0, &[])))?;
        let named = path.parent()?.join(&*name);
        let paths = [vec![named.clone()], self.by_build_id(id), self.by_name(&named)].concat();
        self.require(&named, self.first(paths, |elf| id.is_empty() || elf.build_id().as_deref() == Some(id)))
    }

    /// The package of all split units, if there is one.
    pub fn package(&self) -> Option<DebugFile> {
        self.first(self.by_name(&self.module.with_added_extension("dwp")), |_| true)
    }

    /// The split unit that the compiler wrote to `path`.
    pub fn split_unit(&self, path: &Path) -> Option<DebugFile> {
        self.require(path, self.first([path.to_owned()].into_iter().chain(self.by_name(path)), |_| true))
    }

    fn require(&self, path: &Path, file: Option<DebugFile>) -> Option<DebugFile> {
        self.check(path, file.ok_or("this debug file is missing; name its folder with --debug-dir"))
    }
}
