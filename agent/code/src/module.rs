//! One executable or shared library. Each part of its file is read when it is first needed, and damage to one part
//! leaves the others usable.

use std::{
    cell::OnceCell,
    collections::HashMap,
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
};

use serde::{Deserialize, Serialize};

use crate::{
    Error, FileOpener, Frame, Signature, Source, Symbol,
    arch::{Body, PAGE_SIZE},
    data::FrameTable,
    debug_files::{DebugFile, DebugFiles},
    dwarf::{self, DebugInfo, Locations},
    elf::{Elf, c_string},
    file_name, go, imports, mini_debug_info, names,
    symbols::Symbols,
    system_code::Origins,
    unwind,
};

/// Only this many bytes of a function are decoded.
const MAX_BODY_SIZE: u64 = 4 << 20;
/// How many bytes at the start of a callee are decoded to see whether it only makes a tail call.
const MAX_WRAPPER_SIZE: u64 = 128;

/// A range of instructions that share their source position.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct SourceRange {
    pub addresses: Range<u64>,
    /// The inlined calls that the instructions are in, innermost first, and last the function that was not inlined.
    pub frames: Vec<Frame>,
}

/// An executable or shared library. A method that meets a damaged file returns an empty result, and leaves a message
/// for [`Module::take_problems`].
pub struct Module {
    name: String,
    pub(crate) elf: Elf,
    files: Rc<DebugFiles>,
    separate_debug_file: OnceCell<Option<DebugFile>>,
    symbols: OnceCell<Symbols>,
    indirect_functions: OnceCell<Vec<Symbol<'static>>>,
    go_functions: OnceCell<Option<go::FunctionTable>>,
    function_bounds: OnceCell<Vec<Range<u64>>>,
    debug_info: OnceCell<Option<DebugInfo>>,
    origins: OnceCell<Origins>,
    imports: OnceCell<HashMap<u64, String>>,
    frame_table: OnceCell<FrameTable>,
    locations: OnceCell<Locations>,
    is_allocator: OnceCell<bool>,
}

impl Module {
    /// Reads the headers of the ELF file in `source`. `path` is where the target sees the file, which may be gone by
    /// now. `opener` opens the files that hold its debug info.
    pub fn open(path: PathBuf, source: Source, opener: Box<dyn FileOpener>) -> Result<Self, Error> {
        let mut elf = Elf::parse(source)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let files = DebugFiles::new(path, opener);
        files.ok_or_report(&files.module, elf.section_table_error.take().map_or(Ok(()), Err));
        Ok(Self::new(name, elf, files))
    }

    fn new(name: String, elf: Elf, files: Rc<DebugFiles>) -> Self {
        Self {
            name,
            elf,
            files,
            separate_debug_file: OnceCell::new(),
            symbols: OnceCell::new(),
            indirect_functions: OnceCell::new(),
            go_functions: OnceCell::new(),
            function_bounds: OnceCell::new(),
            debug_info: OnceCell::new(),
            origins: OnceCell::new(),
            imports: OnceCell::new(),
            frame_table: OnceCell::new(),
            locations: OnceCell::new(),
            is_allocator: OnceCell::new(),
        }
    }

    /// Opens the debug file of the module with this file name and build id, for when the module itself is not at hand.
    /// The error holds a message for each file that was found and rejected.
    pub fn from_debug_file(name: &str, build_id: &[u8], opener: Box<dyn FileOpener>) -> Result<Self, Vec<String>> {
        let files = DebugFiles::new(Path::new("/").join(file_name(name)), opener);
        let file = files.with_symbols_of(build_id).ok_or_else(|| files.take_problems())?;
        Ok(Self::new(name.to_owned(), file.elf, files))
    }

    /// The build id of the file that holds the debug info which dwz has moved out of this file, if it has moved any.
    pub fn supplement_build_id(&self) -> Option<Vec<u8>> {
        Some(c_string(&self.elf.section_data(".gnu_debugaltlink").ok()?)?.1.to_vec())
    }

    /// Gives the module another name than that of its file.
    pub fn named(self, name: String) -> Self {
        Self { name, ..self }
    }

    /// The GNU build id, which is empty if the module has none.
    pub fn build_id(&self) -> Vec<u8> {
        self.elf.build_id().unwrap_or_default()
    }

    /// The file name without its folder, unless the module was [named](Self::named) otherwise.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> &Path {
        &self.files.module
    }

    pub fn source(&self) -> &Source {
        &self.elf.source
    }

    /// Returns a message for each file that could not be read since the last call. Each message names its file.
    pub fn take_problems(&self) -> Vec<String> {
        self.files.take_problems()
    }

    /// Unwraps `result`. An error is recorded as a problem with the module's file, and gives the default value.
    pub(crate) fn report_or_default<T: Default>(&self, result: Result<T, Error>) -> T {
        self.files.ok_or_report(self.path(), result).unwrap_or_default()
    }

    /// The address that corresponds to the start of an executable mapping of these file offsets.
    pub fn address_of_mapping(&self, offsets: Range<u64>) -> Option<u64> {
        let mut code = self.elf.segments.iter().filter(|segment| segment.executable);
        let segment = code.find(|segment| {
            segment.offset < offsets.end
                && offsets.start < segment.offset.saturating_add(segment.addresses.end - segment.addresses.start)
        })?;
        Some(segment.addresses.start.wrapping_add(offsets.start).wrapping_sub(segment.offset))
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.elf.file_offset(address)
    }

    pub fn file_offsets(&self, addresses: &[u64]) -> Vec<Option<u64>> {
        addresses.iter().map(|&address| self.file_offset(address)).collect()
    }

    /// The address just past everything that the module has in memory.
    pub fn end(&self) -> u64 {
        self.elf.segments.iter().map(|segment| segment.addresses.end).fold(self.elf.data_padding.end, u64::max)
    }

    /// The addresses from the end of the module's code to the end of that page, which are mapped as executable but hold
    /// nothing.
    pub fn code_padding(&self) -> Option<Range<u64>> {
        let start = self.elf.segments.iter().rfind(|segment| segment.executable)?.addresses.end;
        let padding = start..start.checked_next_multiple_of(PAGE_SIZE)?;
        self.elf.segments.iter().all(|segment| !padding.contains(&segment.addresses.start)).then_some(padding)
    }

    pub(crate) fn imports(&self) -> &HashMap<u64, String> {
        self.imports.get_or_init(|| self.report_or_default(imports::read(&self.elf)))
    }

    pub(crate) fn frame_table(&self) -> &FrameTable {
        self.frame_table.get_or_init(|| self.report_or_default(FrameTable::read(&self.elf)))
    }

    pub(crate) fn locations(&self) -> &Locations {
        let data = |name: &str| {
            self.file_with_section(name)
                .map(|(_, elf)| self.report_or_default(elf.section_data(name)))
                .unwrap_or_default()
        };
        self.locations.get_or_init(|| dwarf::locations(data(".debug_loc"), data(".debug_loclists")))
    }

    /// Whether the module defines a `malloc` that programs use. The dynamic loader's `malloc` serves only the loader.
    pub fn is_allocator(&self) -> bool {
        let has = |name: &str| self.symbol_names_contain(name) && self.functions().any(|symbol| symbol.name == name);
        *self.is_allocator.get_or_init(|| !self.name.starts_with("ld-") && has("malloc") && has("free"))
    }

    pub fn is_go(&self) -> bool {
        self.elf.section(".go.buildinfo").is_some()
    }

    pub fn is_rust(&self) -> bool {
        memchr::memmem::find(&self.report_or_default(self.elf.section_data(".comment")), b"rustc").is_some()
    }

    /// What is needed to tell the program's own functions in this module from system and third-party code.
    pub fn origins(&self) -> &Origins {
        self.origins.get_or_init(|| Origins::read(&self.elf, self.is_go(), self.is_rust()))
    }

    pub(crate) fn go_functions(&self) -> Option<&go::FunctionTable> {
        let read = || self.is_go().then(|| self.report_or_default(go::FunctionTable::read(&self.elf)))?;
        self.go_functions.get_or_init(read).as_ref()
    }

    /// The module's own file if it has `section`, or else its separate debug file if that has `section`.
    fn file_with_section(&self, section: &str) -> Option<(&Path, &Elf)> {
        if self.elf.section(section).is_some() {
            return Some((self.path(), &self.elf));
        }
        let file = self.separate_debug_file.get_or_init(|| self.files.separate(&self.elf)).as_ref()?;
        file.elf.section(section).map(|_| (file.path.as_path(), &file.elf))
    }

    /// The full symbol table. A stripped module with no debug file has its dynamic symbols, its MiniDebugInfo and, in
    /// Go, its function table.
    pub(crate) fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            let mut symbols = Symbols::default();
            if let Some((path, elf)) = self.file_with_section(".symtab") {
                self.files.ok_or_report(path, symbols.add_table(elf, ".symtab", ".strtab"));
            }
            if symbols.is_empty() {
                self.report_or_default(symbols.add_table(&self.elf, ".dynsym", ".dynstr"));
                if let Some(embedded) = self.report_or_default(mini_debug_info::read(&self.elf)) {
                    self.report_or_default(symbols.add_table(&embedded, ".symtab", ".strtab"));
                }
                symbols.add_functions(self.go_functions().into_iter().flat_map(go::FunctionTable::symbols));
            }
            symbols
        })
    }

    /// The implementations of the IFUNC symbols, in order of address, each under the name of such a symbol.
    pub(crate) fn indirect_functions(&self) -> &[Symbol<'static>] {
        self.indirect_functions.get_or_init(|| self.read_indirect_functions())
    }

    /// Every function, once under each of its names.
    #[expect(clippy::map_clone, reason = "the closure shortens the lifetime of the symbols")]
    pub fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.symbols().functions().chain(self.indirect_functions().iter().map(|symbol| -> Symbol { symbol.clone() }))
    }

    /// Every name of the function that starts at `entry`.
    pub fn aliases(&self, entry: u64) -> Vec<String> {
        let indirect = self.indirect_functions().iter().filter(|symbol| symbol.addresses.start == entry).cloned();
        let names = self.symbols().aliases_at(entry).map(|symbol| symbol.name.into_owned());
        names.chain(indirect.map(|symbol| symbol.name.into_owned())).collect()
    }

    pub fn all_functions(&self) -> Vec<Symbol<'_>> {
        self.functions().collect()
    }

    /// Whether `text` occurs in the name of any symbol, defined or imported. This is a quick way to rule a name out.
    pub fn symbol_names_contain(&self, text: &str) -> bool {
        self.symbols().names_contain(text)
    }

    /// Whether `text` occurs in the module's read-only data.
    pub fn rodata_contains(&self, text: &str) -> bool {
        memchr::memmem::find(&self.report_or_default(self.elf.section_data(".rodata")), text.as_bytes()).is_some()
    }

    /// Whether the module's code has source lines, from DWARF or from Go's function table.
    pub fn has_debug_info(&self) -> bool {
        self.file_with_section(".debug_info").is_some() || self.go_functions().is_some()
    }

    /// Runs `query` on the debug info. The result is the default value if there is no debug info or the query fails. A
    /// failure is recorded as a problem.
    pub(crate) fn query_debug_info<T: Default>(&self, query: impl FnOnce(&DebugInfo) -> Result<T, Error>) -> T {
        let info = self.debug_info.get_or_init(|| {
            let (path, elf) = self.file_with_section(".debug_info")?;
            self.files.ok_or_report(path, DebugInfo::read(path, elf, &self.files))
        });
        info.as_ref().and_then(|info| self.files.ok_or_report(&info.path, query(info))).unwrap_or_default()
    }

    /// The function that contains `address`, under its best known name. A function with no symbol takes its bounds from
    /// its unwind entry, and is named `module+0xaddress`.
    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        let as_indirect = |addresses: &Range<u64>| {
            self.indirect_functions().iter().find(|symbol| symbol.addresses == *addresses).cloned()
        };
        if let Some(symbol) = self.symbols().function_at(address) {
            // A program calls `strlen`, and does not know the C library's `__strlen_avx2`.
            return symbol.name.starts_with("__").then(|| as_indirect(&symbol.addresses)).flatten().or(Some(symbol));
        }
        let section = self.elf.section(".text").map(|text| &text.addresses).filter(|text| text.contains(&address));
        let sizeless = section.and_then(|section| self.symbols().sizeless_function_at(address, section));
        let Some(addresses) = self.bounds_at(address) else { return sizeless };
        if let Some(symbol) = sizeless.filter(|symbol| symbol.addresses.start == addresses.start) {
            return Some(Symbol { addresses, ..symbol });
        }
        as_indirect(&addresses)
            .or_else(|| Some(Symbol { name: names::unnamed(&self.name, addresses.start).into(), addresses }))
    }

    /// The addresses of the function that contains `address`, by its symbol or else by its unwind entry.
    pub(crate) fn bounds_at(&self, address: u64) -> Option<Range<u64>> {
        if let Some(function) = self.symbols().function_at(address) {
            return Some(function.addresses);
        }
        let mut plt_sections = self.elf.sections.iter().filter(|section| section.name.starts_with(".plt"));
        if plt_sections.any(|section| section.addresses.contains(&address)) {
            return None;
        }
        let bounds = self.function_bounds.get_or_init(|| self.report_or_default(unwind::function_bounds(&self.elf)));
        let addresses = bounds[bounds.partition_point(|function| function.start <= address).checked_sub(1)?].clone();
        addresses.contains(&address).then_some(addresses)
    }

    /// Decodes `function`. The body is empty if the function does not lie in executable code.
    pub(crate) fn body(&self, function: &Symbol) -> Body {
        let Range { start, end } = function.addresses;
        let bytes = self
            .elf
            .read_loaded(start..end.min(start.saturating_add(MAX_BODY_SIZE)))
            .filter(|_| self.elf.is_code(start));
        let mut body = Body::decode(start, &bytes.unwrap_or_default());
        body.resolve_jump_tables(&|address, len| self.elf.read_loaded(address..address.saturating_add(len)));
        body
    }

    pub fn signature(&self, function: &Symbol) -> Option<Signature> {
        self.query_debug_info(|info| Ok(info.signature(function.addresses.start)))
    }

    /// The source frames of `address` in `function`, innermost inlined call first. There is always at least one.
    pub fn frames(&self, function: &Symbol, address: u64) -> Vec<Frame> {
        let mut frames = self.query_debug_info(|info| info.frames(address));
        if frames.is_empty() {
            frames = self.go_functions().map(|table| table.frames(address)).unwrap_or_default();
        }
        let mut outermost = frames.pop().unwrap_or_default();
        outermost.function = names::base_name(&function.name).to_owned();
        // The symbol gives the name, unless it is a lambda's. If debug info gives another name than the symbol, as it
        // does for template arguments, the symbol identifies the function too.
        if let Some(name) = outermost.name.take_if(|name| !names::is_lambda(name))
            && name != names::readable(&outermost.function)
        {
            outermost.defined_at = None;
        }
        for inlined in frames.iter_mut().filter(|frame| frame.name.is_none()) {
            inlined.name = self.symbols().public_name(&inlined.function).map(|name| names::readable(&name));
        }
        // Debug info describes a part that was split off from a function, and merged back, as an inlined call.
        while let Some(part) = frames.pop_if(|frame| frame.identity() == outermost.identity()) {
            (outermost.file, outermost.line) = (part.file, part.line);
        }
        frames.push(outermost);
        frames
    }

    /// Divides all of `function` by source position.
    pub fn source_ranges(&self, function: &Symbol) -> Vec<SourceRange> {
        let mut starts = self.query_debug_info(|info| info.line_starts(function.addresses.clone()));
        if let Some(table) = self.go_functions().filter(|_| starts.is_empty()) {
            starts = table.line_starts(function.addresses.start);
            starts.retain(|start| function.addresses.contains(start));
        }
        starts.extend([function.addresses.start, function.addresses.end]);
        starts.sort_unstable();
        starts.dedup();
        let mut ranges: Vec<SourceRange> = Vec::new();
        for pair in starts.windows(2) {
            let frames = self.frames(function, pair[0]);
            match ranges.last_mut() {
                // Compiler-generated code has line 0, and is counted with the line before it.
                Some(last) if last.frames == frames || frames[0].line == 0 => last.addresses.end = pair[1],
                _ => ranges.push(SourceRange { addresses: pair[0]..pair[1], frames }),
            }
        }
        ranges
    }

    /// For each direct call in `function`, the addresses of the call instruction and the frames of its callee. A tail
    /// call in the callee would hide those frames from a sampled stack.
    pub fn callee_frames(&self, function: &Symbol) -> Vec<SourceRange> {
        let body = self.body(function);
        let callees = body.direct_calls().filter_map(|(call, entry)| {
            let callee = self.symbols().function_at(entry)?;
            let callee_start = Symbol {
                addresses: entry..callee.addresses.end.min(entry.saturating_add(MAX_WRAPPER_SIZE)),
                ..callee.clone()
            };
            let frames = match self.body(&callee_start).sole_tail_call() {
                Some(jump) => self.frames(&callee, jump),
                None => vec![Frame { line: 0, ..self.frames(&callee, entry).pop()? }],
            };
            Some(SourceRange { addresses: call, frames })
        });
        callees.collect()
    }

    /// The addresses of each loop in `function` that only waits for another thread to write to memory.
    pub fn spin_loops(&self, function: &Symbol) -> Vec<Range<u64>> {
        self.body(function).spin_loops()
    }

    /// Whether the instruction that covers `address` can run more than once in one call of its function.
    pub fn is_in_loop(&self, address: u64) -> bool {
        self.function_at(address).is_some_and(|function| self.body(&function).is_in_loop(address))
    }
}
