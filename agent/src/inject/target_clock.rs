//! The monotonic clock as a helper reads it: through the vDSO, and in the target's time namespace.

use std::{os::unix::fs::FileExt, sync::LazyLock};

use object::{Object, ObjectSymbol};
use procfs::process::MMapPath;

use crate::{arch::VDSO_CLOCK_FUNCTION, process::Process, time::SECOND};

/// The start and the end of a process's vDSO.
fn vdso_of(process: &Process) -> Option<(u64, u64)> {
    process.maps()?.iter().find(|map| map.pathname == MMapPath::Vdso).map(|map| map.address)
}

/// The size of the vDSO, and the offset in it of `clock_gettime`. The kernel gives every process the same vDSO, so the
/// daemon reads its own.
static OWN_VDSO: LazyLock<Option<(u64, u64)>> = LazyLock::new(|| {
    let daemon = Process::open(std::process::id()).ok()?;
    let (start, end) = vdso_of(&daemon)?;
    let mut bytes = vec![0; (end - start) as usize];
    daemon.open_file("mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    let file = object::File::parse(&bytes[..]).ok()?;
    let symbol = file.dynamic_symbols().find(|symbol| symbol.name() == Ok(VDSO_CLOCK_FUNCTION))?;
    Some((end - start, symbol.address())).filter(|(len, offset)| offset < len)
});

/// The address in `process` of a `clock_gettime` that needs no syscall.
pub fn clock_function(process: &Process) -> Option<u64> {
    let ((start, end), (len, offset)) = (vdso_of(process)?, (*OWN_VDSO)?);
    (end - start == len).then_some(start + offset)
}

/// How far the monotonic clock of `process` is ahead of the host's, in nanoseconds.
pub fn offset(process: &Process) -> i64 {
    // The file describes the namespace that the process's children get.
    let is_its_own = process.namespace("time") == process.namespace("time_for_children");
    process.read("timens_offsets").ok().filter(|_| is_its_own).and_then(|text| parse_offset(&text)).unwrap_or(0)
}

fn parse_offset(text: &str) -> Option<i64> {
    let mut numbers = text.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
    let [seconds, nanoseconds] = [(); 2].map(|()| numbers.next()?.parse::<i64>().ok());
    seconds?.checked_mul(SECOND as i64)?.checked_add(nanoseconds?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_vdso_has_a_clock_and_a_namespace_has_an_offset() {
        assert!(clock_function(&Process::open(std::process::id()).unwrap()).is_some());
        assert_eq!(parse_offset("monotonic  -2   500000000\nboottime  7  0\n"), Some(-1_500_000_000));
    }
}
