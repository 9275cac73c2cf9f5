//! The daemon's handle on one executable or library. It keeps the answers that are wanted at every sample.

use std::{
    cell::{Cell, OnceCell, RefCell},
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
};

use rprofd_code::{Opener, Source, Symbol, data::Reader, standard::Origins};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Parser, channel::Request};

const MAX_CACHED: usize = 1 << 16;

/// What is asked of every module.
#[derive(Default, Deserialize, Serialize)]
pub struct Basics {
    pub is_go: bool,
    /// The end of all that it has in memory.
    pub end: u64,
}

pub struct Module {
    pub(super) id: u32,
    pub(super) opener: Box<dyn Opener>,
    parser: Rc<Parser>,
    name: String,
    path: PathBuf,
    source: Source,
    basics: Basics,
    /// It was too much for a parser, and now seems empty.
    is_given_up: Cell<bool>,
    problems: RefCell<Vec<String>>,
    origins: OnceCell<Origins>,
    has_debug_info: OnceCell<bool>,
    is_allocator: OnceCell<bool>,
    functions: RefCell<FxHashMap<u64, Option<Symbol<'static>>>>,
    mappings: RefCell<FxHashMap<Range<u64>, Option<u64>>>,
    last_global: RefCell<Option<Symbol<'static>>>,
}

impl Module {
    /// `path` is where the target sees the file. No other module of `parser` may have `id`.
    pub fn open(
        parser: Rc<Parser>,
        id: u32,
        path: PathBuf,
        source: Source,
        opener: Box<dyn Opener>,
    ) -> Result<Self, String> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let (basics, is_given_up, problems, origins, has_debug_info, is_allocator, functions, mappings, last_global) =
            Default::default();
        let mut module = Self {
            id,
            opener,
            parser,
            name,
            path,
            source,
            basics,
            is_given_up,
            problems,
            origins,
            has_debug_info,
            is_allocator,
            functions,
            mappings,
            last_global,
        };
        module.basics = module.try_to_ask::<Result<_, String>>("basics", &(), &|_| None)??;
        Ok(module)
    }

    fn try_to_ask<T: DeserializeOwned>(
        &self,
        name: &str,
        arguments: &impl Serialize,
        read: Reader,
    ) -> Result<T, String> {
        let arguments = postcard::to_stdvec(arguments).map_err(|error| error.to_string())?;
        let (answer, problems) =
            self.parser.ask(self, &Request::Question { module: self.id, name: name.to_owned(), arguments }, read)?;
        self.problems.borrow_mut().extend(problems);
        postcard::from_bytes(&answer).map_err(|error| error.to_string())
    }

    pub(super) fn ask<T: DeserializeOwned>(&self, name: &str, arguments: &impl Serialize, read: Reader) -> Option<T> {
        let give_up = |why: String| {
            self.is_given_up.set(true);
            self.problems.borrow_mut().push(format!("{}: {why}", self.path.display()));
        };
        (!self.is_given_up.get()).then(|| self.try_to_ask(name, arguments, read).map_err(give_up).ok())?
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

    /// What could not be read since the last call. Each message names its file.
    pub fn take_problems(&self) -> Vec<String> {
        self.problems.take()
    }

    pub fn is_go(&self) -> bool {
        self.basics.is_go
    }

    pub fn origins(&self) -> &Origins {
        self.origins.get_or_init(|| self.ask_origins())
    }

    pub fn has_debug_info(&self) -> bool {
        *self.has_debug_info.get_or_init(|| self.ask_has_debug_info())
    }

    pub fn is_allocator(&self) -> bool {
        *self.is_allocator.get_or_init(|| self.ask_is_allocator())
    }

    pub fn functions(&self) -> impl Iterator<Item = Symbol<'static>> + use<> {
        self.ask_functions().into_iter()
    }

    pub fn address_of_mapping(&self, offsets: Range<u64>) -> Option<u64> {
        *self.mappings.borrow_mut().entry(offsets.clone()).or_insert_with(|| self.ask_address_of_mapping(offsets))
    }

    pub fn function_at(&self, address: u64) -> Option<Symbol<'static>> {
        let mut known = self.functions.borrow_mut();
        if known.len() == MAX_CACHED {
            known.clear();
        }
        known.entry(address).or_insert_with(|| self.ask_function_at(address)).clone()
    }

    pub fn global_at(&self, address: u64) -> Option<Symbol<'static>> {
        let mut last = self.last_global.borrow_mut();
        if last.as_ref().is_none_or(|global| !global.addresses.contains(&address)) {
            *last = Some((address < self.basics.end).then(|| self.ask_global_at(address))??);
        }
        last.clone()
    }
}
