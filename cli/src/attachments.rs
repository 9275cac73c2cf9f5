//! Source files and the host's topology, which the client adds to a profile when the recording ends. A report therefore
//! never has to open a path that a profile names.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Read,
    path::Path,
    process::Command,
};

use rprofd_proto::v1::{Attachment, record::Kind};

use crate::profile::Profile;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_TOTAL_BYTES: u64 = 64 << 20;
/// Only files with these extensions are attached. The paths come from the target's debug info, which must not be able
/// to get an arbitrary file into a profile.
const SOURCE_EXTENSIONS: &str =
    "c cc cpp cxx c++ h hh hpp hxx inc inl ipp tcc cu cuh cl rs go f for f77 f90 f95 f03 f08 s d zig";

/// Reads a source file. Returns `None` if the file is missing, too large, or not source code.
fn read_source(path: &Path) -> Option<Vec<u8>> {
    let real = path.canonicalize().ok().filter(|real| path.is_absolute() && real.is_file())?;
    let extension = real.extension()?.to_ascii_lowercase();
    SOURCE_EXTENSIONS.split(' ').find(|known| extension == *known)?;
    let mut content = Vec::new();
    File::open(real)
        .ok()?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut content)
        .ok()
        .filter(|&len| len as u64 <= MAX_FILE_BYTES)?;
    Some(content)
}

/// Returns this host's topology in the XML of hwloc, if hwloc is installed.
fn host_topology() -> Option<Attachment> {
    let output = Command::new("lstopo-no-graphics").args(["--no-io", "--of", "xml", "-"]).output().ok()?;
    output.status.success().then_some(Attachment { path: String::new(), content: output.stdout })
}

/// Returns the source files that a report could show: each file with a candidate, a memory sample, or at least 0.5% of
/// the CPU samples.
fn source_paths(profile: &Profile) -> BTreeSet<&String> {
    let (samples, mut weights) = (&profile.samples, BTreeMap::new());
    for (&(_, stack), weight) in &samples.weights {
        *weights.entry(&samples.function(stack).file).or_insert(0) += weight.count;
    }
    let min_samples = samples.total() / 200;
    let hot = weights.into_iter().filter(|&(_, count)| count >= min_samples).map(|(file, _)| file);
    let candidates = profile.analysis.candidates().map(|candidate| &candidate.file);
    profile.memory.codes.iter().map(|code| &code.file).chain(candidates).chain(hot).collect()
}

/// Returns the attachment records for a profile. `is_local` says that the targets ran on this host; otherwise this
/// host's topology would be the wrong one, and is left out.
pub fn gather(profile: &Profile, with_source: bool, is_local: bool) -> Vec<Kind> {
    let paths = if with_source { source_paths(profile) } else { BTreeSet::new() };
    let mut bytes_left = MAX_TOTAL_BYTES;
    let sources = paths.into_iter().filter_map(|path| {
        let content = read_source(Path::new(path))?;
        bytes_left = bytes_left.checked_sub(content.len() as u64)?;
        Some(Attachment { path: path.to_owned(), content })
    });
    sources
        .chain((is_local && profile.has_collector("memory")).then(host_topology).flatten())
        .map(Kind::Attachment)
        .collect()
}
