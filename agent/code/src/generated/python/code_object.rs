//! Reads a function's name, file and lines from the memory of a CPython process. The stack walk gives the address of a
//! bytecode instruction, which lies inside the function's code object.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Interpreter, line_table};
use crate::{
    Frame, Position,
    arch::PAGE_SIZE,
    file_name,
    generated::{Author, CodeEvent, GeneratedFunction, MAX_NAME_BYTES, MemoryReader},
    names,
    runtime::is_python_library,
};

/// The most bytes of a code object, and of its line table.
const MAX_OBJECT_SIZE: u64 = 256 << 10;
// The offsets of fields that all supported releases share.
const TYPE_FIELD: usize = 8;
const LENGTH_FIELD: usize = 16;
const FILE_FIELD: usize = 112;
const QUALIFIED_NAME_FIELD: usize = 128;
const LINE_TABLE_FIELD: usize = 136;
const STRING_STATE_FIELD: usize = 32;
const BYTES_CONTENT: u64 = 32;

#[derive(Deserialize, Serialize)]
pub struct CodeObject {
    pub addresses: Range<u64>,
    /// The addresses of the pointers to the object's file, names and lines. Another object in its place has others.
    pub identifying_fields: Range<u64>,
    /// One event for each stretch of bytecode that has one line.
    pub lines: Vec<CodeEvent>,
}

/// The offsets that differ between releases.
struct Fields {
    first_line: usize,
    bytecode: usize,
    /// Where a string of ASCII has its letters, and where any other string has them.
    ascii_letters: u64,
    wide_letters: u64,
}

fn word(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The code object that contains `address`, if there is one.
pub fn read_code_object(interpreter: Interpreter, address: u64, read: MemoryReader) -> Option<CodeObject> {
    let fields = match interpreter.minor_version {
        11 => Fields { first_line: 72, bytecode: 184, ascii_letters: 48, wide_letters: 72 },
        12 => Fields { first_line: 68, bytecode: 192, ascii_letters: 40, wide_letters: 56 },
        _ => Fields { first_line: 68, bytecode: 200, ascii_letters: 40, wide_letters: 56 },
    };
    let start = object_before(address, interpreter.code_type, read)?;
    let header = read(start, fields.bytecode)?;
    let bytecode_size = word(&header, LENGTH_FIELD)?.checked_mul(2).filter(|&size| size < MAX_OBJECT_SIZE)?;
    let bytecode = start.checked_add(fields.bytecode as u64)?;
    let addresses = Some(start..bytecode.checked_add(bytecode_size)?).filter(|object| object.contains(&address))?;

    let [name, path] = [QUALIFIED_NAME_FIELD, FILE_FIELD].map(|field| string(word(&header, field)?, &fields, read));
    let first_line = word(&header, fields.first_line)? as u32;
    let function = function(&name?, path?, first_line);
    let table = word(&header, LINE_TABLE_FIELD)?;
    let table_size = word(&read(table, BYTES_CONTENT as usize)?, LENGTH_FIELD)?.min(MAX_OBJECT_SIZE);
    let mut starts = vec![(start, first_line)];
    let lines = line_table::parse(&read(table.checked_add(BYTES_CONTENT)?, table_size as usize)?, first_line);
    starts.extend(
        lines.into_iter().take_while(|(offset, _)| *offset < bytecode_size).map(|(at, line)| (bytecode + at, line)),
    );
    starts.dedup_by_key(|(_, line)| *line);
    let ends = starts.iter().skip(1).map(|(start, _)| *start).chain([addresses.end]);
    let lines = starts.iter().zip(ends).map(|(&(start, line), end)| {
        CodeEvent::Loaded(start..end, GeneratedFunction::new(Frame { line, ..function.frame.clone() }, function.author))
    });
    let identifying_fields = start + FILE_FIELD as u64..start + LINE_TABLE_FIELD as u64 + 8;
    Some(CodeObject { addresses, identifying_fields, lines: lines.collect() })
}

/// The start of the last object of the type `code_type` that lies before `address`.
fn object_before(address: u64, code_type: u64, read: MemoryReader) -> Option<u64> {
    let pages =
        (0..=MAX_OBJECT_SIZE / PAGE_SIZE).map_while(|back| (address & !(PAGE_SIZE - 1)).checked_sub(back * PAGE_SIZE));
    for page in pages {
        let bytes = read(page, (address - page).min(PAGE_SIZE) as usize)?;
        if let Some(index) = bytes.as_chunks().0.iter().rposition(|word| u64::from_le_bytes(*word) == code_type) {
            return (page + 8 * index as u64).checked_sub(TYPE_FIELD as u64);
        }
    }
    None
}

/// Reads the string object at `address`.
fn string(address: u64, fields: &Fields, read: MemoryReader) -> Option<String> {
    const IS_COMPACT: u8 = 1 << 5;
    const IS_ASCII: u8 = 1 << 6;
    let header = read(address, STRING_STATE_FIELD + 1)?;
    let state = *header.get(STRING_STATE_FIELD).filter(|&state| state & IS_COMPACT != 0)?;
    let letter_size = Some(usize::from(state >> 2 & 7)).filter(|size| [1, 2, 4].contains(size))?;
    let letters =
        address.checked_add(if state & IS_ASCII != 0 { fields.ascii_letters } else { fields.wide_letters })?;
    let bytes = read(letters, letter_size * word(&header, LENGTH_FIELD)?.min(MAX_NAME_BYTES as u64) as usize)?;
    let decode = |letter: &[u8]| letter.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte));
    Some(bytes.chunks(letter_size).map(|letter| char::from_u32(decode(letter)).unwrap_or('?')).collect())
}

fn function(qualified_name: &str, path: String, first_line: u32) -> GeneratedFunction {
    let name = qualified_name.replace(".<locals>", "").replace("<lambda>", &names::lambda(first_line));
    let function = if name == "<module>" { format!("<module {}>", file_name(&path)) } else { name };
    let is_library = path.starts_with("<frozen ") || is_python_library(&path);
    let defined_at = Some(Position { file: file_name(&path).to_owned(), line: first_line, column: 0 });
    let frame = Frame { function, defined_at, file: Some(path), ..Frame::default() };
    GeneratedFunction::new(frame, if is_library { Author::Library } else { Author::Program })
}
