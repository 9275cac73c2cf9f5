//! The names of the kernel's functions. Only names leave this module, so no kernel address reaches a profile.

use std::fs;

/// An address that is further than this from the last symbol before it is in code that has no symbol.
const MAX_FUNCTION_SIZE: u64 = 256 << 10;

/// Whether the kernel lets the user `uid` read the addresses in `/proc/kallsyms`.
pub fn may_be_read_by(uid: u32) -> bool {
    let setting = |name| fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse::<i32>().ok();
    permits(uid, setting("kptr_restrict").unwrap_or(2), setting("perf_event_paranoid").unwrap_or(2))
}

fn permits(uid: u32, kptr_restrict: i32, perf_event_paranoid: i32) -> bool {
    (uid == 0 && kptr_restrict < 2) || (kptr_restrict == 0 && perf_event_paranoid <= 1)
}

#[derive(Default)]
pub struct KernelSymbols {
    /// The names of the functions, each on a line.
    text: String,
    /// The address of each function, in order, with the offset of its name in `text`.
    functions: Vec<(u64, usize)>,
}

impl KernelSymbols {
    /// There are no symbols if the kernel hides their addresses from the daemon.
    pub fn read() -> Self {
        Self::parse(fs::read_to_string("/proc/kallsyms").unwrap_or_default())
    }

    fn parse(listing: String) -> Self {
        let mut text = String::new();
        let function = |line: &str| {
            let (address, rest) = line.split_at_checked(16)?;
            let name = rest.strip_prefix(" t ").or(rest.strip_prefix(" T ")).or(rest.strip_prefix(" W "))?;
            let address = u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?;
            let offset = text.len();
            text.extend([name.split_whitespace().next()?, "\n"]);
            Some((address, offset))
        };
        let mut functions: Vec<_> = listing.lines().filter_map(function).collect();
        functions.sort_by_key(|&(address, _)| address);
        Self { text, functions }
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    pub fn name_at(&self, address: u64) -> Option<&str> {
        let (start, name) =
            self.functions[self.functions.partition_point(|&(start, _)| start <= address).checked_sub(1)?];
        (address - start < MAX_FUNCTION_SIZE).then(|| self.text[name..].split_whitespace().next())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_whom_the_kernel_shows_its_symbols_get_its_frames() {
        assert!(permits(0, 1, 3) && permits(1000, 0, 1));
        assert!(!permits(0, 2, -1) && !permits(1000, 0, 2) && !permits(1000, 1, -1));
    }

    #[test]
    fn hidden_addresses_give_no_symbols() {
        assert!(KernelSymbols::parse("0000000000000000 T _text\n".to_owned()).is_empty());
        let symbols = KernelSymbols::parse("ffffffffc0001000 t poll\t[virtio]\nffffffffc0001010 d data\n".to_owned());
        let names = [0xc000_0fff, 0xc000_1020, 0xd000_0000].map(|low: u64| symbols.name_at(0xffff_ffff << 32 | low));
        assert_eq!(names, [None, Some("poll"), None]);
    }
}
