//! The daemon's handle on one executable or shared library. The handle caches the results needed at every sample.

use std::{
    cell::{Cell, OnceCell, RefCell},
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
};

use rprofd_code::{
    FileOpener, Source, Symbol, data::WordReader, generated::python::Interpreter, runtime::Runtime,
    system_code::Origins,
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Parser, queries::Query};
use crate::shadow_stack::ShadowStackHazards;

/// The cache of [`Module::function_at`] is emptied when it holds this many addresses, or this many bytes of names.
const MAX_CACHED_ADDRESSES: usize = 1 << 16;
const MAX_CACHED_NAME_BYTES: usize = 16 << 20;
/// The most problems that a module keeps until they are taken, and the most bytes of each.
pub const MAX_PROBLEMS: usize = 100;
const MAX_PROBLEM_BYTES: usize = 4096;
/// A longer build id counts as none.
const MAX_BUILD_ID_BYTES: usize = 64;

/// The facts that are read from every module when it is opened.
#[derive(Default, Deserialize, Serialize)]
pub struct Summary {
    pub is_go: bool,
    /// The address just past everything that the module has in memory.
    pub end: u64,
    pub build_id: Vec<u8>,
}

impl Summary {
    pub fn of(module: &rprofd_code::Module) -> Self {
        Self { is_go: module.is_go(), end: module.end(), build_id: module.build_id() }
    }
}

/// A proxy for a [`rprofd_code::Module`] in the parser, which documents the methods. Most are generated in `queries`.
pub struct Module {
    pub(super) id: u32,
    pub(super) opener: Box<dyn FileOpener>,
    parser: Rc<Parser>,
    name: String,
    path: PathBuf,
    source: Source,
    summary: Summary,
    /// Whether the parser crashed or exceeded a limit on this module. The module then appears to be empty.
    has_failed: Cell<bool>,
    problems: RefCell<Vec<String>>,
    origins: OnceCell<Origins>,
    has_debug_info: OnceCell<bool>,
    is_allocator: OnceCell<bool>,
    runtime: OnceCell<Option<Runtime>>,
    python_interpreter: OnceCell<Option<Interpreter>>,
    functions: RefCell<FxHashMap<u64, Option<Symbol<'static>>>>,
    cached_name_bytes: Cell<usize>,
    mappings: RefCell<FxHashMap<Range<u64>, Option<u64>>>,
    last_global: RefCell<Option<Symbol<'static>>>,
}

impl Module {
    /// Opens a module in `parser`, under an `id` that no other module of that parser has. `path` is where the target
    /// sees the file, and `name` is what reports call it. The error is a message for the user.
    pub fn open(
        parser: Rc<Parser>,
        id: u32,
        path: PathBuf,
        name: String,
        source: Source,
        opener: Box<dyn FileOpener>,
    ) -> Result<Self, String> {
        let mut module = Self {
            id,
            opener,
            parser,
            name,
            path,
            source,
            summary: Summary::default(),
            has_failed: Cell::new(false),
            problems: RefCell::default(),
            origins: OnceCell::new(),
            has_debug_info: OnceCell::new(),
            is_allocator: OnceCell::new(),
            runtime: OnceCell::new(),
            python_interpreter: OnceCell::new(),
            functions: RefCell::default(),
            cached_name_bytes: Cell::new(0),
            mappings: RefCell::default(),
            last_global: RefCell::default(),
        };
        module.summary = module.try_query::<Result<Summary, String>>(Query::Summary, &|_| None)??;
        Ok(module)
    }

    fn try_query<T: DeserializeOwned>(&self, query: Query, read: WordReader) -> Result<T, String> {
        let output = self.parser.run_query(self, query, read)?;
        let mut problems = self.problems.borrow_mut();
        let room = MAX_PROBLEMS.saturating_sub(problems.len());
        let shorten = |text: &String| text[..text.floor_char_boundary(MAX_PROBLEM_BYTES)].to_owned();
        problems.extend(output.problems.iter().take(room).map(shorten));
        Ok(output.result)
    }

    /// Runs `query` in the parser. A failure is recorded as a problem, and gives `None` for this and all later queries.
    pub(super) fn query<T: DeserializeOwned>(&self, query: Query, read: WordReader) -> Option<T> {
        if self.has_failed.get() {
            return None;
        }
        match self.try_query(query, read) {
            Ok(result) => Some(result),
            Err(reason) => {
                self.has_failed.set(true);
                self.problems.borrow_mut().push(format!("{}: {reason}", self.path.display()));
                None
            }
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Returns a message for each file that could not be read since the last call. Each message names its file.
    pub fn take_problems(&self) -> Vec<String> {
        self.problems.take()
    }

    pub fn is_go(&self) -> bool {
        self.summary.is_go
    }

    /// The GNU build id, which is empty if the module has none.
    pub fn build_id(&self) -> &[u8] {
        if self.summary.build_id.len() <= MAX_BUILD_ID_BYTES { &self.summary.build_id } else { &[] }
    }

    pub fn runtime(&self) -> Option<Runtime> {
        *self.runtime.get_or_init(|| self.query_runtime())
    }

    pub fn python_interpreter(&self) -> Option<Interpreter> {
        *self.python_interpreter.get_or_init(|| self.query_python_interpreter())
    }

    pub fn origins(&self) -> &Origins {
        self.origins.get_or_init(|| self.query_origins())
    }

    pub fn has_debug_info(&self) -> bool {
        *self.has_debug_info.get_or_init(|| self.query_has_debug_info())
    }

    pub fn is_allocator(&self) -> bool {
        *self.is_allocator.get_or_init(|| self.query_is_allocator())
    }

    pub fn functions(&self) -> impl Iterator<Item = Symbol<'static>> + use<> {
        self.query_functions().into_iter()
    }

    pub fn probe_site(&self, address: u64) -> Option<u64> {
        self.query_probe_site(address, ShadowStackHazards::of_this_host().probed_calls)
    }

    pub fn address_of_mapping(&self, offsets: Range<u64>) -> Option<u64> {
        *self.mappings.borrow_mut().entry(offsets.clone()).or_insert_with(|| self.query_address_of_mapping(offsets))
    }

    pub fn function_at(&self, address: u64) -> Option<Symbol<'static>> {
        let mut cache = self.functions.borrow_mut();
        if cache.len() == MAX_CACHED_ADDRESSES || self.cached_name_bytes.get() > MAX_CACHED_NAME_BYTES {
            cache.clear();
            self.cached_name_bytes.set(0);
        }
        let query = || {
            let function = self.query_function_at(address)?;
            self.cached_name_bytes.update(|bytes| bytes + function.name.len());
            Some(function)
        };
        cache.entry(address).or_insert_with(query).clone()
    }

    pub fn global_at(&self, address: u64) -> Option<Symbol<'static>> {
        let mut last = self.last_global.borrow_mut();
        if last.as_ref().is_none_or(|global| !global.addresses.contains(&address)) {
            if address >= self.summary.end {
                return None;
            }
            *last = Some(self.query_global_at(address)?);
        }
        last.clone()
    }
}
