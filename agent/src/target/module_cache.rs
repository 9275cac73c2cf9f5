//! The executables and libraries of a recording. Each is opened once, through the mapping itself, so it may have been
//! deleted or replaced, or exist only in a container.

use std::{
    collections::HashMap,
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use procfs::process::{MMPermissions, MMapPath, MemoryMap};
use rprofd_code::{FileOpener, Source, system_code::is_system_library};
use rprofd_proto::v1::Warning;
use rustix::fs::{fstat, makedev};

use super::{frame_names::FrameNames, generated::is_jitdump};
use crate::{
    error::{Error, Result},
    parser::{Module, Parser},
    process::Process,
    trust::{Caller, CallerFiles, OpenFailures},
};

const MAX_DEBUG_DIRS: usize = 100;
/// The most modules of a recording. Each keeps its file open.
const MAX_MODULES: usize = 4096;
/// Stands for the device and inode of the vDSO, which is the same in every process.
const VDSO: (u64, u64) = (0, 0);

#[derive(Clone, PartialEq)]
pub struct CodeMapping {
    pub addresses: Range<u64>,
    /// The position in the file of the mapping's first byte.
    pub file_offset: u64,
    /// The load bias: an address in the process, less the same address in the file.
    pub bias: u64,
    pub module: u32,
}

/// What a process has mapped as code.
pub struct Scan {
    /// In order of address.
    pub mappings: Vec<CodeMapping>,
    /// The addresses of its jitdump file, if it has one.
    pub jitdump: Option<Range<u64>>,
}

pub struct ModuleCache {
    pub names: FrameNames,
    caller: Arc<Caller>,
    parser: Rc<Parser>,
    debug_dirs: Vec<PathBuf>,
    /// By id less one.
    modules: Vec<Rc<Module>>,
    /// The id of each file, by device and inode. `None` for a file that is no module.
    ids: HashMap<(u64, u64), Option<u32>>,
    problems: Vec<String>,
    open_failures: Arc<OpenFailures>,
}

impl ModuleCache {
    pub fn new(caller: Arc<Caller>, debug_dirs: &[String]) -> Result<Self> {
        let debug_dirs: Vec<PathBuf> = debug_dirs.iter().map(PathBuf::from).collect();
        if debug_dirs.len() > MAX_DEBUG_DIRS || debug_dirs.iter().any(|folder| folder.is_relative()) {
            return Err(Error::Invalid(format!("give at most {MAX_DEBUG_DIRS} debug folders, each by its full path")));
        }
        let parser = Rc::new(Parser::new(caller.account.parser_limits));
        Ok(Self {
            names: FrameNames::default(),
            caller,
            parser,
            debug_dirs,
            modules: Vec::new(),
            ids: HashMap::new(),
            problems: Vec::new(),
            open_failures: Arc::default(),
        })
    }

    pub fn get(&self, id: u32) -> Option<&Rc<Module>> {
        self.modules.get((id as usize).checked_sub(1)?)
    }

    /// The modules with their ids, in the order in which they were found.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &Rc<Module>)> {
        (1..).zip(&self.modules)
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn parser(&self) -> &Parser {
        &self.parser
    }

    /// Opens files for `process`, with the rights that the caller has there.
    pub fn files_of(&self, process: &Process) -> CallerFiles {
        CallerFiles::new(Arc::clone(&self.caller), process, self.debug_dirs.clone(), Arc::clone(&self.open_failures))
    }

    /// Records why a file could not be read. The message begins with the file's name.
    pub fn report_problem(&mut self, message: String) {
        if !self.problems.contains(&message) {
            self.problems.push(message);
        }
    }

    /// The code that `process` has mapped now. Opens the modules that are new.
    pub fn scan(&mut self, process: &Process) -> Scan {
        let root = process.with_live_folder(|folder| folder.root()).unwrap_or_default();
        let code = process.maps().into_iter().flatten().filter(|map| map.perms.contains(MMPermissions::EXECUTE));
        let mut code: Vec<_> = code.filter_map(|map| Some((path_within(&root, &map)?, map))).collect();
        let jitdump =
            code.extract_if(.., |(path, _)| is_jitdump(path)).last().map(|(_, map)| map.address.0..map.address.1);
        // A name is looked for in the program's own modules first.
        code.sort_by_key(|(path, _)| path.file_name().is_some_and(|name| is_system_library(&name.to_string_lossy())));

        let locate = |(path, map): (PathBuf, MemoryMap)| {
            let module = self.open_module(process, path, &map)?;
            let (start, end) = map.address;
            let address = self.get(module)?.address_of_mapping(map.offset..map.offset.saturating_add(end - start))?;
            Some(CodeMapping {
                addresses: start..end,
                file_offset: map.offset,
                bias: start.wrapping_sub(address),
                module,
            })
        };
        let mut mappings: Vec<_> = code.into_iter().filter_map(locate).collect();
        mappings.sort_by_key(|mapping| mapping.addresses.start);
        Scan { mappings, jitdump }
    }

    /// The id of the module behind a mapping, which is opened if it is new. `None` if the file is no module, or the
    /// mapping has gone meanwhile.
    fn open_module(&mut self, process: &Process, path: PathBuf, map: &MemoryMap) -> Option<u32> {
        let (start, end) = map.address;
        let handle = match map.pathname {
            MMapPath::Vdso => None,
            _ => Some(process.mapped_file(&(start..end))?),
        };
        // A user's FUSE mount does not tell root about its files.
        let as_mapped = (makedev(map.dev.0 as u32, map.dev.1 as u32), map.inode);
        let identity = handle.as_ref().map_or(VDSO, |handle| fstat(handle).map_or(as_mapped, |s| (s.st_dev, s.st_ino)));
        if let Some(&known) = self.ids.get(&identity) {
            return known;
        }
        if self.ids.len() == MAX_MODULES {
            self.problems.push(format!("{}: a recording reads at most {MAX_MODULES} files of code", path.display()));
            self.problems.dedup();
            return None;
        }
        let (opener, parser) = (Box::new(self.files_of(process)), Rc::clone(&self.parser));
        let source = match &handle {
            Some(handle) => opener.open_mapped(handle).map(Source::File).map_err(|failure| failure.to_string()),
            None => {
                let mut image = vec![0; (end - start) as usize];
                let read = process.open_file("mem").ok()?.read_exact_at(&mut image, start);
                read.map(|()| Source::Memory(image)).map_err(|error| error.to_string())
            }
        };
        let name = name_as_started(process, &opener, &path, identity).unwrap_or_else(|| path.clone());
        let name = name.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let open = |source| Module::open(parser, self.ids.len() as u32, path.clone(), name, source, opener);
        let module =
            source.and_then(open).map_err(|error| self.problems.push(format!("{}: {error}", path.display()))).ok();
        let id = module.map(|module| {
            self.modules.push(Rc::new(module));
            self.modules.len() as u32
        });
        self.ids.insert(identity, id);
        id
    }

    /// A warning for each file that could not be read since the last call.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        let problems = self.problems.drain(..).chain(self.modules.iter().flat_map(|module| module.take_problems()));
        problems.chain(self.open_failures.take()).map(|problem| Warning::new("unreadable_file", problem)).collect()
    }
}

/// The path by which `process` was started, if that leads to the file at `path`, whose device and inode are `identity`.
/// A program may be a link to a file of another name, as `redis-server` is, and a script is no name for its interpreter.
fn name_as_started(process: &Process, files: &CallerFiles, path: &Path, identity: (u64, u64)) -> Option<PathBuf> {
    let program = process.open_link("exe").and_then(|handle| fstat(handle).ok())?;
    let started = ((program.st_dev, program.st_ino) == identity).then(|| process.started_as())??;
    let name = started.file_name().filter(|name| Some(*name) != path.file_name())?;
    let working_folder = process.with_live_folder(|folder| folder.cwd()).unwrap_or_default();
    // The process may have left the folder in which it was started, so the link is also looked for beside the file.
    let mut found =
        [working_folder.join(&started), path.with_file_name(name)].into_iter().flat_map(|link| files.open(&link));
    found.any(|file| fstat(file).is_ok_and(|file| (file.st_dev, file.st_ino) == identity)).then_some(started)
}

/// The path by which a process whose root folder is `root` knows a mapped file.
fn path_within(root: &Path, map: &MemoryMap) -> Option<PathBuf> {
    match &map.pathname {
        MMapPath::Vdso => Some("[vdso]".into()),
        MMapPath::Path(path) if map.inode != 0 => {
            let path = Path::new(path.to_str()?.trim_end_matches(" (deleted)"));
            Some(Path::new("/").join(path.strip_prefix(root).unwrap_or(path)))
        }
        _ => None,
    }
}
