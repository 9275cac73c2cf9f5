//! Tells from a sample's data source which level of the memory hierarchy served a load.
//!
//! The kernel gives the level as flags, as a number, or as both, depending on the processor and on its own version. The
//! encodings are in `arch/x86/events/intel/ds.c` and `arch/x86/events/amd/ibs.c`.

use perf_event::data::{DataSource, MemLevel, MemLevelNum};
use rprofd_proto::v1::memory::Level;

// The level numbers of `linux/perf_event.h` that the library has no name for.
const L2_MISS_BUFFER: MemLevelNum = MemLevelNum(5);
const MEMORY_SIDE_CACHE: MemLevelNum = MemLevelNum(6);
const L0: MemLevelNum = MemLevelNum(7);
const UNCACHED: MemLevelNum = MemLevelNum(8);
const CXL: MemLevelNum = MemLevelNum(9);
const IO: MemLevelNum = MemLevelNum(10);
/// The number of hops that stands for another core in the same NUMA node.
const SAME_NODE: u8 = 1;

pub fn level(source: DataSource) -> Level {
    let (flags, number, is_remote) = (source.mem_lvl(), source.mem_lvl_num(), source.mem_remote());
    let has = |wanted: MemLevel| flags.intersects(wanted);
    let is = |flag: MemLevel, wanted: MemLevelNum| has(flag) || number == wanted;
    match number {
        // All that is known is one level that did not have the data.
        _ if has(MemLevel::MISS) && !has(MemLevel::HIT) => Level::Unmeasured,
        MemLevelNum::PMEM => Level::PersistentMemory,
        CXL => Level::Cxl,
        _ if has(MemLevel::REM_RAM1 | MemLevel::REM_RAM2) => Level::RemoteRam,
        MemLevelNum::RAM if is_remote => Level::RemoteRam,
        // Before Zen 4, AMD has one value for L3 and for the caches of the cores that share it, and most of those are L3.
        _ if has(MemLevel::L3) && !is_remote => Level::L3,
        _ if source.mem_hops() == SAME_NODE || (has(MemLevel::REM_CCE1) && !is_remote) => Level::PeerCache,
        _ if is_remote || has(MemLevel::REM_CCE2) => Level::RemoteCache,
        L0 => Level::L0,
        L2_MISS_BUFFER => Level::L2MissBuffer,
        MemLevelNum::L3 => Level::L3,
        MemLevelNum::L4 => Level::L4,
        MEMORY_SIDE_CACHE => Level::MemorySideCache,
        MemLevelNum::ANY_CACHE => Level::PeerCache,
        _ if is(MemLevel::LOC_RAM, MemLevelNum::RAM) => Level::LocalRam,
        _ if is(MemLevel::L2, MemLevelNum::L2) => Level::L2,
        _ if is(MemLevel::LFB, MemLevelNum::LFB) => Level::Lfb,
        _ if is(MemLevel::L1, MemLevelNum::L1) => Level::L1,
        _ if is(MemLevel::IO, IO) => Level::Io,
        _ if is(MemLevel::UNC, UNCACHED) => Level::Uncached,
        _ => Level::Unmeasured,
    }
}

#[cfg(test)]
mod tests {
    use perf_event::data::{
        endian::Native,
        parse::{ParseConfig, Parser},
    };

    use super::*;

    #[test]
    fn each_encoding_that_the_drivers_make_has_its_level() {
        use MemLevel as Flag;
        const REMOTE: u64 = 1 << 37;
        let (hit, number, hops) =
            (|flags: Flag| (flags | Flag::HIT).bits() << 5, |number: u64| number << 33, |hops: u64| (hops + 1) << 43);
        let (only_hit, any_cache, ram, none) = (hit(Flag::empty()), number(11), number(13), number(15));
        for (processor, bits, expected) in [
            ("Intel", Flag::MISS.bits() << 5 | number(3), Level::Unmeasured),
            ("Intel", hit(Flag::L1) | number(1), Level::L1),
            ("Intel", hit(Flag::LFB) | number(12), Level::Lfb),
            ("Intel", hit(Flag::L2) | number(2), Level::L2),
            ("Intel", hit(Flag::L3) | number(3), Level::L3),
            ("Intel", hit(Flag::LOC_RAM) | ram, Level::LocalRam),
            ("Intel", hit(Flag::IO) | none, Level::Io),
            ("Intel", hit(Flag::UNC) | none, Level::Uncached),
            ("Haswell", hit(Flag::REM_CCE1) | REMOTE | number(3), Level::RemoteCache),
            ("Haswell", hit(Flag::REM_RAM1) | REMOTE | number(3), Level::RemoteRam),
            ("Skylake", only_hit | number(4), Level::L4),
            ("Skylake", only_hit | number(4) | REMOTE, Level::RemoteCache),
            ("Skylake", only_hit | number(14) | REMOTE, Level::PersistentMemory),
            ("Skylake", only_hit | ram | REMOTE, Level::RemoteRam),
            ("Skylake", only_hit | any_cache | REMOTE, Level::RemoteCache),
            ("Lion Cove", only_hit | number(5), Level::L2MissBuffer),
            ("Lion Cove", only_hit | number(6), Level::MemorySideCache),
            ("Panther Cove", only_hit | number(7), Level::L0),
            ("AMD", Flag::NA.bits() << 5 | none, Level::Unmeasured),
            ("AMD", hit(Flag::REM_RAM1) | ram | REMOTE | hops(1), Level::RemoteRam),
            ("AMD", hit(Flag::REM_CCE2) | any_cache | REMOTE | hops(1), Level::RemoteCache),
            ("Zen 3", hit(Flag::L3 | Flag::REM_CCE1) | any_cache | hops(0), Level::L3),
            ("Zen 3, by flags alone", hit(Flag::L3 | Flag::REM_CCE1), Level::L3),
            ("Zen 4", hit(Flag::L3) | number(3), Level::L3),
            ("Zen 4", hit(Flag::REM_CCE1) | any_cache | REMOTE | hops(0), Level::PeerCache),
            ("Zen 4, by flags alone", hit(Flag::REM_CCE1), Level::PeerCache),
            ("Zen 4, by flags alone", hit(Flag::REM_CCE2), Level::RemoteCache),
            ("Zen 4", number(14), Level::PersistentMemory),
            ("Zen 4", number(9), Level::Cxl),
            ("Zen 4", number(9) | REMOTE | hops(1), Level::Cxl),
        ] {
            let source = Parser::new(&bits.to_ne_bytes()[..], ParseConfig::<Native>::default()).parse().unwrap();
            assert_eq!(level(source), expected, "{processor}: {source:?}");
        }
    }
}
