//! One executable or library. Each part is read when it is first needed, and a damaged part costs only itself.

use std::{
    cell::OnceCell,
    collections::HashMap,
    ops::Range,
    path::{Path, PathBuf},
    rc::Rc,
};

use serde::{Deserialize, Serialize};

use crate::{
    Error, Frame, Opener, Signature, Source, Symbol,
    data::FrameTable,
    debug_files::{DebugFile, DebugFiles},
    dwarf::{self, DebugInfo, Locations},
    elf::Elf,
    imports, names,
    standard::Origins,
    symbols::Symbols,
    unwind,
    x86_64::Body,
};

/// Of a longer function only this much is decoded.
const MAX_BODY: u64 = 4 << 20;

/// Instructions that share their source position.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Span {
    pub addresses: Range<u64>,
    /// Innermost first, ending with the function that was not inlined.
    pub frames: Vec<Frame>,
}

pub struct Module {
    name: String,
    pub(crate) elf: Elf,
    files: Rc<DebugFiles>,
    separate: OnceCell<Option<DebugFile>>,
    symbols: OnceCell<Symbols>,
    bounds: OnceCell<Vec<Range<u64>>>,
    debug_info: OnceCell<Option<DebugInfo>>,
    origins: OnceCell<Origins>,
    imports: OnceCell<HashMap<u64, String>>,
    frame_table: OnceCell<FrameTable>,
    locations: OnceCell<Locations>,
    is_allocator: OnceCell<bool>,
}

impl Module {
    /// `path` is where the target sees the file, which may be gone by now.
    pub fn open(path: PathBuf, source: Source, opener: Box<dyn Opener>) -> Result<Self, Error> {
        let mut elf = Elf::parse(source)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let files = DebugFiles::new(path, opener);
        files.check(&files.module, elf.damage.take().map_or(Ok(()), Err));
        let (separate, symbols, bounds, debug_info, origins, imports, frame_table, locations, is_allocator) =
            Default::default();
        Ok(Self {
            name,
            elf,
            files,
            separate,
            symbols,
            bounds,
            debug_info,
            origins,
            imports,
            frame_table,
            locations,
            is_allocator,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> &Path {
        &self.files.module
    }

    pub fn source(&self) -> &Source {
        &self.elf.source
    }

    /// What could not be read since the last call. Each message names its file.
    pub fn take_problems(&self) -> Vec<String> {
        self.files.take_problems()
    }

    pub(crate) fn check<T: Default>(&self, result: Result<T, Error>) -> T {
        self.files.check(self.path(), result).unwrap_or_default()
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

    /// The end of all that it has in memory.
    pub fn end(&self) -> u64 {
        self.elf.segments.iter().map(|segment| segment.addresses.end).fold(self.elf.spare.end, u64::max)
    }

    /// From the end of its code to the end of that page: mapped as code, but part of nothing.
    pub fn spare_code(&self) -> Option<Range<u64>> {
        let start = self.elf.segments.iter().rfind(|segment| segment.executable)?.addresses.end;
        let spare = start..start.checked_next_multiple_of(crate::elf::PAGE)?;
        self.elf.segments.iter().all(|segment| !spare.contains(&segment.addresses.start)).then_some(spare)
    }

    pub(crate) fn imports(&self) -> &HashMap<u64, String> {
        self.imports.get_or_init(|| self.check(imports::read(&self.elf)))
    }

    pub(crate) fn frame_table(&self) -> &FrameTable {
        self.frame_table.get_or_init(|| self.check(FrameTable::read(&self.elf)))
    }

    pub(crate) fn locations(&self) -> &Locations {
        let data = |name: &str| self.holder_of(name).map(|(_, elf)| self.check(elf.data(name))).unwrap_or_default();
        self.locations.get_or_init(|| dwarf::locations(data(".debug_loc"), data(".debug_loclists")))
    }

    /// Whether it has a malloc that programs use. That of the dynamic loader is its own.
    pub fn is_allocator(&self) -> bool {
        let has = |name: &str| self.mentions(name) && self.functions().any(|symbol| symbol.name == name);
        *self.is_allocator.get_or_init(|| !self.name.starts_with("ld-") && has("malloc") && has("free"))
    }

    pub fn is_go(&self) -> bool {
        self.elf.section(".go.buildinfo").is_some()
    }

    pub fn is_rust(&self) -> bool {
        memchr::memmem::find(&self.check(self.elf.data(".comment")), b"rustc").is_some()
    }

    pub fn origins(&self) -> &Origins {
        self.origins.get_or_init(|| Origins::read(&self.elf, self.is_go(), self.is_rust()))
    }

    pub fn unwind_rows(&self) -> Vec<u64> {
        self.check(unwind::rows(&self.elf))
    }

    /// The module itself if it has `section`, or else its debug file if that does.
    fn holder_of(&self, section: &str) -> Option<(&Path, &Elf)> {
        if self.elf.section(section).is_some() {
            return Some((self.path(), &self.elf));
        }
        let file = self.separate.get_or_init(|| self.files.separate(&self.elf)).as_ref()?;
        file.elf.section(section).map(|_| (file.path.as_path(), &file.elf))
    }

    pub(crate) fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            let full = self
                .holder_of(".symtab")
                .and_then(|(path, elf)| self.files.check(path, Symbols::read(elf, ".symtab", ".strtab")));
            full.filter(|symbols| !symbols.is_empty())
                .unwrap_or_else(|| self.check(Symbols::read(&self.elf, ".dynsym", ".dynstr")))
        })
    }

    pub fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.symbols().functions()
    }

    pub fn all_functions(&self) -> Vec<Symbol<'_>> {
        self.functions().collect()
    }

    /// A quick way to rule out a symbol's name.
    pub fn mentions(&self, text: &str) -> bool {
        self.symbols().mentions(text)
    }

    pub fn has_constant(&self, text: &str) -> bool {
        memchr::memmem::find(&self.check(self.elf.data(".rodata")), text.as_bytes()).is_some()
    }

    pub fn has_debug_info(&self) -> bool {
        self.holder_of(".debug_info").is_some()
    }

    /// Asks the debug info, if there is any. A failure gives the default answer and a problem to report.
    pub(crate) fn ask<T: Default>(&self, question: impl FnOnce(&DebugInfo) -> Result<T, Error>) -> T {
        let info = self.debug_info.get_or_init(|| {
            let (path, elf) = self.holder_of(".debug_info")?;
            self.files.check(path, DebugInfo::read(path, elf, &self.files))
        });
        info.as_ref().and_then(|info| self.files.check(&info.path, question(info))).unwrap_or_default()
    }

    /// The function around `address`. One with no symbol is bounded by its unwind entry and named by its place.
    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.symbols().function_at(address).or_else(|| {
            let mut stubs = self.elf.sections.iter().filter(|section| section.name.starts_with(".plt"));
            if stubs.any(|section| section.addresses.contains(&address)) {
                return None;
            }
            let bounds = self.bounds.get_or_init(|| self.check(unwind::bounds(&self.elf)));
            let addresses =
                bounds[bounds.partition_point(|function| function.start <= address).checked_sub(1)?].clone();
            let name = format!("{}+{:#x}", self.name, addresses.start).into();
            addresses.contains(&address).then_some(Symbol { name, addresses })
        })
    }

    pub(crate) fn body(&self, function: &Symbol) -> Body {
        let Range { start, end } = function.addresses;
        let bytes = self.elf.loaded(start..end.min(start.saturating_add(MAX_BODY))).filter(|_| self.elf.is_code(start));
        let mut body = Body::decode(start, &bytes.unwrap_or_default());
        body.follow_tables(&|address, len| self.elf.loaded(address..address.saturating_add(len)));
        body
    }

    pub fn signature(&self, function: &Symbol) -> Option<Signature> {
        self.ask(|info| Ok(info.signature(function.addresses.start)))
    }

    /// Innermost first; never empty.
    pub fn frames(&self, function: &Symbol, address: u64) -> Vec<Frame> {
        let mut frames = self.ask(|info| info.frames(address));
        if frames.is_empty() {
            frames.push(Frame { function: String::new(), arguments: None, file: None, line: 0 });
        }
        // The symbol has the scope that debug info leaves out of a static function's name.
        if let Some(outermost) = frames.last_mut() {
            outermost.function = names::identity(&function.name).to_owned();
        }
        frames
    }

    /// Divides all of `function` by source position.
    pub fn spans(&self, function: &Symbol) -> Vec<Span> {
        let mut starts = self.ask(|info| info.line_starts(function.addresses.clone()));
        starts.extend([function.addresses.start, function.addresses.end]);
        starts.sort_unstable();
        starts.dedup();
        let mut spans: Vec<Span> = Vec::new();
        for pair in starts.windows(2) {
            let frames = self.frames(function, pair[0]);
            match spans.last_mut() {
                // Line 0 marks code that the compiler made up. It counts with the line before it.
                Some(last) if last.frames == frames || frames[0].line == 0 => last.addresses.end = pair[1],
                _ => spans.push(Span { addresses: pair[0]..pair[1], frames }),
            }
        }
        spans
    }

    /// For each direct call in `function`, the frames that a tail call in the callee would hide from a stack.
    pub fn callees(&self, function: &Symbol) -> Vec<Span> {
        let body = self.body(function);
        let callees = body.calls().filter_map(|(call, entry)| {
            let callee = self.symbols().function_at(entry)?;
            let opening =
                Symbol { addresses: entry..callee.addresses.end.min(entry.saturating_add(128)), ..callee.clone() };
            let frames = match self.body(&opening).sole_tail_call() {
                Some(jump) => self.frames(&callee, jump),
                None => vec![Frame { line: 0, ..self.frames(&callee, entry).pop()? }],
            };
            Some(Span { addresses: call.ip()..call.next_ip(), frames })
        });
        callees.collect()
    }

    /// Whether the instruction that covers `address` can run more than once in one call of its function.
    pub fn is_in_loop(&self, address: u64) -> bool {
        self.function_at(address).is_some_and(|function| self.body(&function).is_in_loop(address))
    }
}
