//! Source files and the host's topology, which the client adds to a profile when the recording ends. A report therefore
//! never has to open a path that a profile names.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    process::Command,
};

use rprofd_proto::v1::{Attachment, Owner, record::Kind};

use crate::{profile::Profile, source_files, target_roots::TargetRoots};

const MAX_TOTAL_BYTES: u64 = 64 << 20;

/// Returns the distinct owners of a profile's processes. The ids of another host mean nothing here, so they count as
/// `nobody`, as does an owner that an older daemon has not recorded.
fn owners(profile: &Profile, is_local: bool) -> Vec<Owner> {
    let mut owners = Vec::new();
    for process in &profile.processes {
        let owner = process.owner.clone().filter(|_| is_local).unwrap_or_else(Owner::nobody);
        if !owners.contains(&owner) {
            owners.push(owner);
        }
    }
    owners
}

/// Returns this host's topology in the XML of hwloc, if hwloc is installed.
fn host_topology() -> Option<Attachment> {
    let output = Command::new("lstopo-no-graphics").args(["--no-io", "--of", "xml", "-"]).output().ok()?;
    output.status.success().then_some(Attachment { path: String::new(), content: output.stdout })
}

/// Returns the source files that a report could show: each file with a candidate, a memory sample, or a frame in at
/// least 0.5% of the CPU samples.
fn source_paths(profile: &Profile) -> BTreeSet<&String> {
    let (samples, mut weights) = (&profile.samples, BTreeMap::new());
    for (&(_, stack), weight) in &samples.weights {
        let files: BTreeSet<_> = samples.stacks.path(Some(stack)).map(|frame| &samples.function(frame).file).collect();
        files.into_iter().for_each(|file| *weights.entry(file).or_insert(0) += weight.count);
    }
    let min_samples = samples.total() / 200;
    let hot = weights.into_iter().filter(|&(_, count)| count >= min_samples).map(|(file, _)| file);
    let candidates = profile.analysis.candidates().map(|candidate| &candidate.file);
    profile.memory.codes.iter().map(|code| &code.file).chain(candidates).chain(hot).collect()
}

/// Returns the attachment records for a profile. `is_local` says that the targets ran on this host; otherwise this
/// host's topology would be the wrong one, and is left out.
pub fn gather(profile: &Profile, roots: &TargetRoots, with_source: bool, is_local: bool) -> Vec<Kind> {
    let paths = if with_source { source_paths(profile) } else { BTreeSet::new() };
    let owners = owners(profile, is_local);
    let mut bytes_left = MAX_TOTAL_BYTES;
    let sources = paths.into_iter().filter_map(|path| {
        let content = source_files::read(Path::new(path), roots, &owners)?;
        bytes_left = bytes_left.checked_sub(content.len() as u64)?;
        Some(Attachment { path: path.to_owned(), content })
    });
    sources
        .chain((is_local && profile.has_collector("memory")).then(host_topology).flatten())
        .map(Kind::Attachment)
        .collect()
}
