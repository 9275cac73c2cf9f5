//! The functions that V8 has inlined into optimised code. A perf map names only the outermost function, so the others
//! are read from the tables that V8 keeps in its heap for deoptimisation. Node builds V8 without pointer compression.

mod heap;
mod source_positions;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use self::heap::{Heap, Object};
use super::{CodeEvent, GeneratedFunction, MemoryReader, symbol_names};
use crate::Module;

/// `v8::internal::Version::major_`.
const MAJOR_VERSION_SYMBOL: &str = "_ZN2v88internal7Version6major_E";
/// Code with more inlined calls, or with more stretches between them, keeps the name of its outermost function.
const MAX_INLINED_CALLS: usize = 1024;
const MAX_STRETCHES: usize = 4096;
/// Only this many of the innermost functions at one address are listed.
const MAX_DEPTH: usize = 32;
/// The size of an entry in the table of inlined calls: a source position, and the index of the callee's literal.
const INLINED_CALL_SIZE: usize = 16;
/// With this many variables in its context, a scope lists their names in a hash table.
const MAX_LISTED_VARIABLES: u64 = 75;
// The offsets of a script's fields, which all supported releases share.
const SCRIPT_NAME: u64 = 16;
const SCRIPT_LINE_OFFSET: u64 = 24;
const SCRIPT_COLUMN_OFFSET: u64 = 32;
const SCRIPT_LINE_ENDS: u64 = 56;

/// A supported release of V8, named by the release of Node that has it.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Release {
    Node18,
    Node20,
    Node22,
    Node24,
}

impl Module {
    /// The release of V8 that the module defines, if it is supported.
    pub fn v8_release(&self) -> Option<Release> {
        let address = self.address_of_global(MAJOR_VERSION_SYMBOL)?;
        match u32::from_le_bytes(*self.elf.read_loaded(address..address.checked_add(4)?)?.first_chunk()?) {
            10 => Some(Release::Node18),
            11 => Some(Release::Node20),
            12 => Some(Release::Node22),
            13 => Some(Release::Node24),
            _ => None,
        }
    }
}

/// What V8 knows of one piece of optimised code. A function here is V8's `SharedFunctionInfo`.
struct CodeTables {
    outermost_function: Object,
    /// The constants of the code, among which are the inlined functions.
    literals: Object,
    inlined_calls: Object,
    source_positions: Object,
}

impl CodeTables {
    /// The tables of the code whose first instruction is at `start`.
    fn read(heap: &Heap, release: Release, start: u64) -> Option<Self> {
        let before = |bytes: u64| start.checked_sub(bytes).map(Object::at);
        // Up to Node 18 the instructions lie in the `Code` object. Later they lie in an object that points to it.
        let (code, tables) = match release {
            Release::Node18 => (before(128)?, 16),
            Release::Node20 => (heap.object(before(16)?, 8)?, 16),
            Release::Node22 | Release::Node24 => (heap.object(before(32)?, 8)?, 8),
        };
        let (data, source_positions) = (heap.object(code, tables)?, heap.object(code, tables + 8)?);
        let (literals, outermost_function, inlined_calls) = match release {
            Release::Node24 => {
                (heap.element(data, 3)?, heap.object(heap.element(data, 7)?, 8)?, heap.element(data, 8)?)
            }
            _ => (heap.element(data, 2)?, heap.element(data, 6)?, heap.element(data, 7)?),
        };
        Some(Self { outermost_function, literals, inlined_calls, source_positions })
    }
}

/// The line and the column, both counted from one, of the character at `offset` in `script`.
fn position_in(heap: &Heap, script: Object, offset: u64) -> Option<(u32, u32)> {
    let line_ends = heap.object(script, SCRIPT_LINE_ENDS)?;
    let (mut line, mut last_line) = (0, heap.length(line_ends)?);
    while line < last_line {
        let middle = line.midpoint(last_line);
        if heap.integer_element(line_ends, middle)? < offset { line = middle + 1 } else { last_line = middle }
    }
    let column = match line {
        0 => offset + heap.integer(script, SCRIPT_COLUMN_OFFSET)?,
        _ => offset.checked_sub(heap.integer_element(line_ends, line - 1)? + 1)?,
    };
    Some(((line + heap.integer(script, SCRIPT_LINE_OFFSET)? + 1) as u32, (column + 1) as u32))
}

/// Describes a function just as its entry in a perf map would.
fn describe(heap: &Heap, release: Release, function: Object) -> Option<GeneratedFunction> {
    // After its first fields, a `ScopeInfo` has a name and a word of flags for each variable in its context.
    let (scope_field, script_field, first_variable) =
        if release == Release::Node24 { (24, 40, 48) } else { (16, 32, 32) };
    let (scope, script) = (heap.object(function, scope_field)?, heap.object(function, script_field)?);
    let variables = heap.integer(scope, 24)?;
    let name_field = first_variable + 8 * (variables + if variables < MAX_LISTED_VARIABLES { variables } else { 1 });
    let start = heap.integer(scope, if release == Release::Node24 { 32 } else { name_field + 24 })?;
    // A function without a name goes by the one that V8 has inferred from an assignment.
    let mut names =
        [name_field, name_field + 16].into_iter().filter_map(|field| heap.string(heap.object(scope, field)?));
    let name = names.find(|name| !name.is_empty()).unwrap_or_default();
    let (path, (line, column)) = (heap.string(heap.object(script, SCRIPT_NAME)?)?, position_in(heap, script, start)?);
    Some(symbol_names::javascript(&name, &path, line, if release == Release::Node18 { 0 } else { column }))
}

/// Divides the code at `addresses`, which a symbol file has listed as `outermost`, by the functions that are inlined in
/// it. `None` if there are none, or if the heap does not confirm `outermost`, as when it has changed during the reading.
pub fn read_inlined_calls(
    release: Release,
    addresses: Range<u64>,
    outermost: &GeneratedFunction,
    read: MemoryReader,
) -> Option<Vec<CodeEvent>> {
    let heap = Heap::new(read);
    let tables = CodeTables::read(&heap, release, addresses.start)?;
    let is_confirmed = || describe(&heap, release, tables.outermost_function).as_ref() == Some(outermost);
    let table = is_confirmed().then(|| heap.bytes(tables.inlined_calls, MAX_INLINED_CALLS * INLINED_CALL_SIZE))??;

    // Each call has its callee, and the position in this list of the inlined call that it lies in.
    let call = |entry: &[u8; INLINED_CALL_SIZE]| {
        let (position, literal) = entry.split_first_chunk()?;
        let callee = match u64::try_from(i32::from_le_bytes(*literal.first_chunk()?)) {
            Ok(literal) => describe(&heap, release, heap.element(tables.literals, literal)?)?,
            Err(_) => outermost.clone(),
        };
        Some((callee, source_positions::inlined_call(u64::from_le_bytes(*position))))
    };
    let calls: Vec<_> = table.as_chunks().0.iter().map(call).collect::<Option<_>>()?;
    let function_in = |innermost: Option<usize>| {
        let chain = std::iter::successors(innermost, |&call| calls.get(call)?.1).take(MAX_DEPTH);
        let mut functions = chain.filter_map(|call| Some(&calls.get(call)?.0)).chain([outermost]);
        let function = functions.next().unwrap_or(outermost).clone();
        let inlined_into = functions.map(|caller| (caller.frame.clone(), caller.author)).collect();
        GeneratedFunction { inlined_into, ..function }
    };

    // Maglev, V8's middle compiler, may inline calls without noting any position.
    if heap.length(tables.source_positions)? == 0 {
        let function = GeneratedFunction { has_unplaced_calls: true, ..outermost.clone() };
        return Some(vec![CodeEvent::Loaded(addresses, function)]);
    }
    let positions = heap.bytes(tables.source_positions, source_positions::MAX_TABLE_SIZE)?;
    let stretches = source_positions::stretches(&positions, addresses)?;
    let events = stretches.iter().map(|(addresses, call)| CodeEvent::Loaded(addresses.clone(), function_in(*call)));
    ((2..=MAX_STRETCHES).contains(&stretches.len()) && is_confirmed()).then(|| events.collect())
}
