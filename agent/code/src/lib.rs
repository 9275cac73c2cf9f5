//! Analyses executables and shared libraries for rprofd: ELF, DWARF, unwind tables, marks and probe sites. Start at
//! [`Module`]. This crate is internal to rprofd: it is not published, and its interface may change in any release.
//!
//! Every input is untrusted. Files are read rather than mapped, so a file that shrinks cannot crash the reader.
//!
//! An *address* is a virtual address as the module's own ELF file gives it, unless it is said to be in a process.
//! Adding the module's load *bias* gives the address in a process.

pub mod access;
mod arch;
mod compression;
pub mod data;
mod debug_files;
mod dwarf;
mod elf;
mod frame;
pub mod generated;
mod go;
mod imports;
mod indirect_functions;
pub mod marks;
mod mini_debug_info;
mod module;
pub mod names;
pub mod runtime;
mod sites;
mod symbols;
pub mod system_code;
pub mod trace_probes;
mod unwind;

pub use debug_files::{FileOpener, SYSTEM_DEBUG_DIR, build_id_text};
pub use dwarf::Signature;
pub use elf::{Source, file_length};
pub use frame::{Frame, FunctionIdentity, Position, file_name};
pub use module::{Module, SourceRange};
pub use sites::{ReturnSite, SourceLine};
pub use symbols::Symbol;

/// Why a file cannot be read. Each message is shown after the name of the file.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is not a {} ELF file", arch::ARCH_NAME)]
    UnsupportedFormat,
    #[error("it is truncated or corrupt ({0})")]
    Elf(#[from] object::Error),
    #[error("its debug info is corrupt ({0})")]
    Dwarf(#[from] gimli::Error),
    #[error("it is truncated: its section {0} reaches past the end of the file")]
    Truncated(String),
    #[error("its section {0} is larger than the limit of 2 GiB")]
    TooLarge(String),
    #[error("it is corrupt: its compressed section {0} does not expand to the size that it states")]
    CorruptCompression(String),
    #[error("its section .gnu_debugdata is corrupt, or expands to more than the limit of 256 MiB")]
    CorruptMiniDebugInfo,
    #[error("it cannot be read ({0})")]
    Io(#[from] std::io::Error),
}
