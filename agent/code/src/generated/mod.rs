//! Names for code that a process generates while it runs: machine code, from the perf map or the jitdump file that the
//! process writes, and CPython's bytecode and V8's inlined calls, from the process's memory. An address here is one in
//! the process.

mod jitdump;
mod perf_map;
pub mod python;
mod symbol_names;
pub mod v8;

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt};

use serde::{Deserialize, Serialize};

use crate::{Frame, file_length};

/// The most bytes of a symbol file that one call of [`read_symbols`] takes.
const CHUNK_SIZE: usize = 4 << 20;
/// A longer name is cut off.
const MAX_NAME_BYTES: usize = 1024;

/// Takes an address and a length, and reads exactly that many bytes of the process's memory.
pub type MemoryReader<'a> = &'a dyn Fn(u64, usize) -> Option<Vec<u8>>;

/// Whose code a generated function is.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Author {
    Program,
    /// A standard library, a third-party package, or a helper routine of the runtime.
    Library,
    /// The runtime's interpreter, whose time is that of functions which the stack does not show.
    Interpreter,
}

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct GeneratedFunction {
    pub frame: Frame,
    pub author: Author,
    /// The functions that this one is inlined into, innermost first.
    pub inlined_into: Vec<(Frame, Author)>,
    /// Whether the code is known to have other functions inlined, at addresses that are not known.
    pub has_unplaced_calls: bool,
}

impl GeneratedFunction {
    /// A function that is not inlined.
    pub fn new(frame: Frame, author: Author) -> Self {
        Self { frame, author, inlined_into: Vec::new(), has_unplaced_calls: false }
    }

    /// The function itself, and then those that it is inlined into.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = (&Frame, Author)> {
        [(&self.frame, self.author)].into_iter().chain(self.inlined_into.iter().map(|(frame, author)| (frame, *author)))
    }
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub enum CodeEvent {
    /// A function has taken the place of whatever was at these addresses.
    Loaded(Range<u64>, GeneratedFunction),
    /// The function that began at `from` has moved.
    Moved { from: u64, to: Range<u64> },
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum SymbolFormat {
    PerfMap,
    Jitdump,
}

/// What a part of a symbol file holds.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct SymbolChunk {
    pub events: Vec<CodeEvent>,
    /// The offset in the file up to which it has been read. An entry that is still being written is left for later.
    pub end: u64,
    /// Whether the part has something that is no entry of the file's format.
    pub is_damaged: bool,
}

/// Reads the entries of a symbol file from `offset` on, or the first of them if there are many.
pub fn read_symbols(file: &File, format: SymbolFormat, offset: u64) -> io::Result<SymbolChunk> {
    let mut bytes = vec![0; file_length(file)?.saturating_sub(offset).min(CHUNK_SIZE as u64) as usize];
    let len = file.read_at(&mut bytes, offset)?;
    let mut chunk = match format {
        SymbolFormat::PerfMap => perf_map::parse(&bytes[..len]),
        SymbolFormat::Jitdump => jitdump::parse(&bytes[..len], offset == 0),
    };
    chunk.end = chunk.end.saturating_add(offset);
    Ok(chunk)
}

/// The event for `size` bytes of code at `start`, with the name that its runtime has given it.
fn loaded(start: u64, size: u64, name: &[u8]) -> Option<CodeEvent> {
    let name = String::from_utf8_lossy(&name[..name.len().min(MAX_NAME_BYTES)]);
    Some(CodeEvent::Loaded(start..start.checked_add(size)?, symbol_names::parse(name.trim())))
}
