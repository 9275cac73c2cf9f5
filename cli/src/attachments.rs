//! What the client adds to a profile as it ends, so that no report has to open a path that a profile names.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Read,
    path::Path,
    process::Command,
};

use rprofd_proto::v1::{Attachment, record::Kind};

use crate::profile::Profile;

const MAX_FILE: u64 = 4 << 20;
const MAX_TOTAL: u64 = 64 << 20;
/// The paths come from the target's debug info, which must not be able to get just any file into a profile.
const SOURCE_ENDINGS: &str =
    "c cc cpp cxx c++ h hh hpp hxx inc inl ipp tcc cu cuh cl rs go f for f77 f90 f95 f03 f08 s d zig";

fn source(path: &Path) -> Option<Vec<u8>> {
    let real = path.canonicalize().ok().filter(|real| path.is_absolute() && real.is_file())?;
    let ending = real.extension()?.to_ascii_lowercase();
    SOURCE_ENDINGS.split(' ').find(|known| ending == *known)?;
    let mut content = Vec::new();
    File::open(real).ok()?.take(MAX_FILE + 1).read_to_end(&mut content).ok().filter(|&len| len as u64 <= MAX_FILE)?;
    Some(content)
}

fn topology() -> Option<Attachment> {
    let output = Command::new("lstopo-no-graphics").args(["--no-io", "--of", "xml", "-"]).output().ok()?;
    output.status.success().then_some(Attachment { path: String::new(), content: output.stdout })
}

/// The files that a report could show: those with a candidate, a memory sample, or a notable share of the CPU time.
fn wanted(profile: &Profile) -> BTreeSet<&String> {
    let (samples, mut weights) = (&profile.samples, BTreeMap::new());
    for (&(_, stack), weight) in &samples.weights {
        *weights.entry(&samples.function(stack).file).or_insert(0) += weight.count;
    }
    let least = samples.total() / 200;
    let hot = weights.into_iter().filter(|&(_, count)| count >= least).map(|(file, _)| file);
    let candidates = profile.analysis.candidates().map(|candidate| &candidate.file);
    profile.memory.codes.iter().map(|code| &code.file).chain(candidates).chain(hot).collect()
}

/// The topology of this host is of use only if `is_local`.
pub fn gather(profile: &Profile, with_source: bool, is_local: bool) -> Vec<Kind> {
    let paths = if with_source { wanted(profile) } else { BTreeSet::new() };
    let mut room = MAX_TOTAL;
    let sources = paths.into_iter().filter_map(|path| {
        let content = source(Path::new(path))?;
        room = room.checked_sub(content.len() as u64)?;
        Some(Attachment { path: path.to_owned(), content })
    });
    sources.chain((is_local && profile.has("memory")).then(topology).flatten()).map(Kind::Attachment).collect()
}
