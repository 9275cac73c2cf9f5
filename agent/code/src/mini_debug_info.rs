//! MiniDebugInfo: a small ELF file, compressed into the section `.gnu_debugdata`, in which Fedora and RHEL ship the
//! function symbols that are missing from the dynamic symbol table.

use std::io::{Cursor, Read};

use xz4rust::XzReader;

use crate::{Error, Source, elf::Elf};

const SECTION: &str = ".gnu_debugdata";
/// The most bytes that the section may expand to.
const MAX_SIZE: u64 = 256 << 20;

/// The file that `elf` embeds, if it embeds one.
pub fn read(elf: &Elf) -> Result<Option<Elf>, Error> {
    if elf.section(SECTION).is_none() {
        return Ok(None);
    }
    let mut image = Vec::new();
    match XzReader::new(Cursor::new(elf.section_data(SECTION)?)).take(MAX_SIZE).read_to_end(&mut image) {
        Ok(size) if (size as u64) < MAX_SIZE => Elf::parse(Source::Memory(image)).map(Some),
        _ => Err(Error::CorruptMiniDebugInfo),
    }
}
