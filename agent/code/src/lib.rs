//! What rprofd knows about machine code. Every input is untrusted, and files are read rather than mapped, so one
//! that shrinks cannot crash the reader. An *address* here is always one as the module's own file gives it.

pub mod access;
pub mod data;
mod debug_files;
mod dwarf;
mod elf;
mod imports;
pub mod marks;
mod module;
pub mod names;
pub mod route;
mod sites;
mod spin;
pub mod standard;
mod switches;
mod symbols;
mod unwind;
mod x86_64;

pub use debug_files::Opener;
pub use dwarf::{Frame, Signature};
pub use elf::Source;
pub use module::{Module, Span};
pub use sites::SourceLine;
pub use symbols::Symbol;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a 64-bit x86 ELF file")]
    Foreign,
    #[error("it is truncated or corrupt ({0})")]
    Elf(#[from] object::Error),
    #[error("its debug info is corrupt ({0})")]
    Dwarf(#[from] gimli::Error),
    #[error("it is truncated: its section {0} reaches past the end of the file")]
    Truncated(String),
    #[error("its section {0} is larger than the limit of 2 GiB")]
    TooLarge(String),
    #[error("it cannot be read ({0})")]
    Io(#[from] std::io::Error),
}
