//! Opens the files that a target names or maps, without the side effects that opening a device or a pipe could have.

use std::{
    fmt,
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    path::Path,
};

use rustix::{
    fs::{FileType, MemfdFlags, Mode, OFlags, ResolveFlags, fstat, memfd_create, openat2},
    io::Errno,
};
use serde::{Deserialize, Serialize};

/// The kernel abandons a confined lookup of `..` if anything on the host is renamed or mounted meanwhile.
const LOOKUP_ATTEMPTS: usize = 8;

/// Why a file was not opened.
#[derive(Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum Failure {
    /// The path leads nowhere, or to where it may not lead.
    Absent,
    NotRegular,
    /// A folder on the way may not be entered, so it is unknown whether the file exists.
    FolderDenied,
    FileDenied,
    /// A seccomp filter on the daemon refuses `openat2`.
    LookupForbidden,
    /// The text of any other error.
    Other(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Absent => formatter.write_str("it does not exist"),
            Self::NotRegular => formatter.write_str("it is not a regular file"),
            Self::FolderDenied | Self::FileDenied => formatter.write_str("the target's owner may not read it"),
            Self::LookupForbidden => formatter
                .write_str("rprofd's sandbox forbids the syscall openat2, as systemd's RestrictSUIDSGID=yes does"),
            Self::Other(error) => write!(formatter, "it cannot be opened ({error})"),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied => Self::FileDenied,
            _ => Self::Other(error.to_string()),
        }
    }
}

/// Returns an `O_PATH` descriptor for `path`, resolved inside `folder`. The file is not really opened.
pub fn open_path(folder: impl AsFd, path: &Path, confinement: ResolveFlags) -> Result<OwnedFd, Failure> {
    let (flags, confinement) = (OFlags::PATH | OFlags::CLOEXEC, confinement | ResolveFlags::NO_MAGICLINKS);
    let mut attempts = (0..LOOKUP_ATTEMPTS).map(|_| openat2(&folder, path, flags, Mode::empty(), confinement));
    let outcome = attempts.find(|outcome| !matches!(outcome, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN));
    outcome.map_err(|error| match error {
        Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV | Errno::NAMETOOLONG | Errno::INVAL => Failure::Absent,
        Errno::ACCESS => Failure::FolderDenied,
        Errno::NOSYS | Errno::PERM => Failure::LookupForbidden,
        other => Failure::Other(other.to_string()),
    })
}

/// Fails if the daemon cannot look paths up at all.
pub fn try_lookup() -> Result<(), Failure> {
    open_path(File::open("/")?, ".".as_ref(), ResolveFlags::IN_ROOT).map(drop)
}

/// Opens for reading the file that an `O_PATH` descriptor refers to. Fails unless that file is a regular file.
pub fn open_regular(handle: impl AsFd) -> Result<File, Failure> {
    if FileType::from_raw_mode(fstat(&handle).map_err(io::Error::from)?.st_mode) != FileType::RegularFile {
        return Err(Failure::NotRegular);
    }
    Ok(File::open(format!("/proc/self/fd/{}", handle.as_fd().as_raw_fd()))?)
}

/// Opens the regular file at `path` inside `folder`, if it is an ELF file other than a core dump, which holds the memory
/// of a process. Any other file is replaced by an empty one, so that the parser reports it as damaged.
pub fn open_elf(folder: impl AsFd, path: &Path, confinement: ResolveFlags) -> Result<File, Failure> {
    let (file, mut header) = (open_regular(open_path(folder, path, confinement)?)?, [0; 18]);
    // The size is checked first. The files of `/proc` have none, and a read of one can block or consume what it returns.
    let is_elf = file.metadata()?.len() >= header.len() as u64
        && file.read_exact_at(&mut header, 0).is_ok()
        && header.starts_with(b"\x7fELF")
        && u16::from_ne_bytes([header[16], header[17]]) != libc::ET_CORE;
    Ok(if is_elf { file } else { memfd_create("empty", MemfdFlags::CLOEXEC).map_err(io::Error::from)?.into() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_elf_files_other_than_core_dumps_are_opened() {
        let folder = tempfile::tempdir().unwrap();
        let open = |name: &str| open_elf(File::open(&folder).unwrap(), name.as_ref(), ResolveFlags::BENEATH);
        let opens = |content: &[u8]| {
            std::fs::write(folder.path().join("file"), content).unwrap();
            open("file").unwrap().metadata().unwrap().len() > 0
        };
        let elf = |kind: u16| [&b"\x7fELF"[..], &[0; 12], &kind.to_ne_bytes()].concat();
        assert!(opens(&elf(libc::ET_REL)) && opens(&elf(libc::ET_DYN)));
        assert!(!opens(&elf(libc::ET_CORE)) && !opens(b"some text that is long enough"));
        let failures = ["missing", "..", "."].map(|name| open(name).unwrap_err());
        assert_eq!(failures, [Failure::Absent, Failure::Absent, Failure::NotRegular]);
    }
}
