//! What the running kernel has, by its own type information and symbols. Its version says little, because distributions
//! backport both features and faults.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
};

use super::{btf, load::KERNEL_TYPES};

/// The newest features that every recording needs: a name that each leaves in the kernel's BTF, and its name for users.
const REQUIRED: [(&str, &str); 6] = [
    ("BPF_FUNC_loop", "the eBPF helper bpf_loop"),
    ("BPF_FUNC_task_pt_regs", "the eBPF helper bpf_task_pt_regs"),
    ("BPF_FUNC_get_attach_cookie", "the eBPF helper bpf_get_attach_cookie"),
    ("BPF_MAP_TYPE_RINGBUF", "eBPF ring buffers"),
    ("btf_trace_mmap_lock_released", "the tracepoint mmap_lock_released"),
    ("uprobe_consumer", "uprobes (CONFIG_UPROBE_EVENTS)"),
];

/// The required features that the running kernel lacks.
pub fn missing() -> Vec<&'static str> {
    fs::read(KERNEL_TYPES).map_or(vec!["BTF (CONFIG_DEBUG_INFO_BTF)"], |types| missing_from(&types))
}

fn missing_from(types: &[u8]) -> Vec<&'static str> {
    let names = btf::names(types);
    let is_missing = |name: &str| !names.clone().any(|known| known == name.as_bytes());
    REQUIRED.into_iter().filter(|(name, _)| is_missing(name)).map(|(_, feature)| feature).collect()
}

/// Whether the kernel has a function whose name ends in `ending`, or `None` if its symbols cannot be read.
pub fn has_function(ending: &str) -> Option<bool> {
    let mut found = None;
    for line in BufReader::new(File::open("/proc/kallsyms").ok()?).lines() {
        if line.ok()?.ends_with(ending) {
            return Some(true);
        }
        // A container may show an empty file in place of the symbols.
        found = Some(false);
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_that_is_missing_is_named() {
        let mut types = fs::read(KERNEL_TYPES).unwrap();
        assert_eq!(missing_from(&types), [""; 0]);
        let at = types.windows(15).position(|bytes| bytes == b"\0BPF_FUNC_loop\0").unwrap();
        types[at + 1] = b'X';
        assert_eq!(missing_from(&types), ["the eBPF helper bpf_loop"]);
    }

    #[test]
    fn functions_are_found_by_their_symbols() {
        assert_eq!([" uprobe_mmap", " no_such_function"].map(has_function), [Some(true), Some(false)]);
    }
}
