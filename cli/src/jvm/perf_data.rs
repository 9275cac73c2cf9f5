//! The `hsperfdata` file, in which a HotSpot JVM publishes counters and facts about itself.

use std::io::Read;

use procfs::process::Process;

use crate::target_files;

const MAX_FILE_BYTES: u64 = 2 << 20;
/// The first long-term release that can write a perf map.
const MIN_JAVA_VERSION: u32 = 17;

/// The value of the string entry `name`. An entry has its name and then its value, each ending in zeros.
fn string<'a>(data: &'a [u8], name: &str) -> Option<&'a str> {
    let mut words = data.split(|&byte| byte == 0).filter(|word| !word.is_empty());
    words.find(|word| word.ends_with(name.as_bytes()))?;
    str::from_utf8(words.next()?).ok()
}

fn allows_perf_map(data: &[u8]) -> bool {
    let version = string(data, "java.property.java.vm.specification.version").and_then(|text| text.parse().ok());
    version >= Some(MIN_JAVA_VERSION)
        && string(data, "sun.rt.jvmCapabilities").is_some_and(|flags| flags.starts_with('1'))
}

/// Whether the JVM says that tools may attach to it, and is recent enough to write a perf map.
pub fn can_be_asked(process: &Process, own_pid: i32) -> bool {
    let paths = target_files::mapped_paths(process, |_| true);
    let is_own_data = |path: &str| path.contains("/hsperfdata_") && path.ends_with(&format!("/{own_pid}"));
    let path = paths.iter().find(|path| path.to_str().is_some_and(is_own_data));
    let (file, mut data) = (path.and_then(|path| target_files::open(process, path)), Vec::new());
    file.is_some_and(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut data).is_ok()) && allows_perf_map(&data)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_jvm_and_one_that_forbids_attaching_are_not_asked() {
        let allows = |flags: &str, version: &str| {
            let text = format!(
                "8\0sun.rt.jvmCapabilities\0{flags}\0\0java.property.java.vm.specification.version\0{version}\0"
            );
            allows_perf_map(text.as_bytes())
        };
        assert!(allows("1100", "17") && allows("1000", "25"));
        assert!(!allows("0100", "17") && !allows("1100", "1.8") && !allows("1100", "11") && !allows_perf_map(&[]));
    }
}
