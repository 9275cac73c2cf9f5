//! The layout of an ELF file, and its sections on demand.

use std::{
    fs::File,
    io::{self, Cursor, Read, Seek, SeekFrom},
    ops::Range,
    os::unix::fs::FileExt,
};

use object::{
    LittleEndian as LE, ReadCache,
    elf::{self, FileHeader64, ProgramHeader64},
    read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader},
};

use crate::{
    Error,
    arch::{ELF_MACHINE, PAGE_SIZE},
    compression::decompress,
};

pub const MAX_SECTION_SIZE: u64 = 2 << 30;

/// Where the bytes of an ELF file come from.
pub enum Source {
    File(File),
    /// A copy of an image that has no file, such as the vDSO.
    Memory(Vec<u8>),
}

/// The length of a file. Unlike `fstat`, this also works on a file that another user has opened on their FUSE mount.
pub fn file_length(mut file: &File) -> io::Result<u64> {
    file.seek(SeekFrom::End(0))
}

/// The part of a `PT_LOAD` segment that is backed by the file.
#[derive(Clone)]
pub struct Segment {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub executable: bool,
}

pub struct Section {
    pub name: String,
    pub addresses: Range<u64>,
    offset: u64,
    compressed: bool,
}

pub struct Elf {
    pub source: Source,
    len: u64,
    /// The address at which the file starts as a program.
    pub entry_point: u64,
    /// The parts that are loaded from the file.
    pub segments: Vec<Segment>,
    /// The addresses from the end of the writable data to the end of that page, which are mapped but hold nothing.
    pub data_padding: Range<u64>,
    pub sections: Vec<Section>,
    /// Why `sections` is empty, if the section table is damaged. The segments are still enough to translate addresses.
    pub section_table_error: Option<Error>,
}

impl Elf {
    pub fn parse(source: Source) -> Result<Self, Error> {
        let (len, Layout { entry_point, segments, data_padding, sections }) = match &source {
            Source::File(file) => (file_length(file)?, layout(file)?),
            Source::Memory(bytes) => (bytes.len() as u64, layout(Cursor::new(bytes))?),
        };
        let (sections, section_table_error) = match sections {
            Ok(sections) => (sections, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        Ok(Self { source, len, entry_point, segments, data_padding, sections, section_table_error })
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// The contents of a section, decompressed. A missing section is empty.
    pub fn section_data(&self, name: &str) -> Result<Vec<u8>, Error> {
        let Some(section) = self.section(name) else { return Ok(Vec::new()) };
        let size = section.addresses.end - section.addresses.start;
        if section.offset.saturating_add(size) > self.len {
            return Err(Error::Truncated(name.to_owned()));
        }
        if size > MAX_SECTION_SIZE {
            return Err(Error::TooLarge(name.to_owned()));
        }
        let bytes = self.read(section.offset, size)?;
        if section.compressed { decompress(name, &bytes) } else { Ok(bytes) }
    }

    /// The payloads of the notes in section `name` that `owner` wrote.
    pub fn notes(&self, name: &str, owner: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let data = self.section_data(name)?;
        let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, 4, &data)?;
        let mut payloads = Vec::new();
        while let Some(note) = notes.next()? {
            if note.name() == owner {
                payloads.push(note.desc().to_vec());
            }
        }
        Ok(payloads)
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        self.notes(".note.gnu.build-id", b"GNU").ok()?.pop()
    }

    /// The checksum of the whole file, as `.gnu_debuglink` records it.
    pub fn crc32(&self) -> io::Result<u32> {
        const CHUNK_SIZE: u64 = 1 << 20;
        let mut hasher = crc32fast::Hasher::new();
        for offset in (0..self.len).step_by(CHUNK_SIZE as usize) {
            hasher.update(&self.read(offset, CHUNK_SIZE)?);
        }
        Ok(hasher.finalize())
    }

    fn segment(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.addresses.contains(&address))
    }

    pub fn file_offset(&self, address: u64) -> Option<u64> {
        self.segment(address).and_then(|segment| segment.offset.checked_add(address - segment.addresses.start))
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.segment(address).is_some_and(|segment| segment.executable)
    }

    /// Reads the bytes that are loaded at `addresses`, up to the end of the segment in which they start.
    pub fn read_loaded(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let end = addresses.end.min(self.segment(addresses.start)?.addresses.end);
        self.read(self.file_offset(addresses.start)?, end.checked_sub(addresses.start)?.min(MAX_SECTION_SIZE)).ok()
    }

    /// Reads up to `len` bytes at a file offset.
    fn read(&self, offset: u64, len: u64) -> io::Result<Vec<u8>> {
        let offset = offset.min(self.len);
        let len = len.min(self.len - offset) as usize;
        match &self.source {
            Source::Memory(bytes) => Ok(bytes[offset as usize..][..len].to_vec()),
            Source::File(file) => {
                let mut bytes = vec![0; len];
                file.read_exact_at(&mut bytes, offset).map(|()| bytes)
            }
        }
    }
}

/// What the headers of an ELF file say.
struct Layout {
    entry_point: u64,
    segments: Vec<Segment>,
    data_padding: Range<u64>,
    sections: Result<Vec<Section>, Error>,
}

fn layout(input: impl Read + Seek) -> Result<Layout, Error> {
    let data = &ReadCache::new(input);
    let header = FileHeader64::<LE>::parse(data).ok().filter(|header| header.e_machine(LE) == ELF_MACHINE);
    let header = header.ok_or(Error::UnsupportedFormat)?;
    let range = |start: u64, size: u64| start..start.saturating_add(size);

    let loads = header.program_headers(LE, data)?.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
    let end = |segment: &ProgramHeader64<LE>| segment.p_vaddr(LE).saturating_add(segment.p_memsz(LE));
    let last = loads.clone().max_by_key(|segment| end(segment)).filter(|last| last.p_flags(LE) & elf::PF_W != 0);
    let data_padding =
        last.and_then(|last| Some(end(last)..end(last).checked_next_multiple_of(PAGE_SIZE)?)).unwrap_or_default();
    let segments = loads.map(|segment| Segment {
        addresses: range(segment.p_vaddr(LE), segment.p_filesz(LE)),
        offset: segment.p_offset(LE),
        executable: segment.p_flags(LE) & elf::PF_X != 0,
    });
    let sections = || {
        let table = header.sections(LE, data)?;
        let stored = table.iter().filter(|section| section.sh_type(LE) != elf::SHT_NOBITS);
        stored
            .map(|section| {
                Ok(Section {
                    name: String::from_utf8_lossy(table.section_name(LE, section)?).into_owned(),
                    addresses: range(section.sh_addr(LE), section.sh_size(LE)),
                    offset: section.sh_offset(LE),
                    compressed: section.sh_flags(LE) & u64::from(elf::SHF_COMPRESSED) != 0,
                })
            })
            .collect()
    };
    Ok(Layout { entry_point: header.e_entry(LE), segments: segments.collect(), data_padding, sections: sections() })
}

/// The text from the start of `bytes` up to the first zero, and what follows that zero.
pub fn c_string(bytes: &[u8]) -> Option<(std::borrow::Cow<'_, str>, &[u8])> {
    let len = memchr::memchr(0, bytes)?;
    Some((String::from_utf8_lossy(&bytes[..len]), &bytes[len + 1..]))
}
