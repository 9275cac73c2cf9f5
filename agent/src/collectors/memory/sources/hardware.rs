//! Intel's PEBS and AMD's IBS. Their events are put together from what the kernel says of them in sysfs.

use std::{fs, path::Path};

use perf_event::{
    Builder, SampleFlag, SampleSkid,
    data::{DataSource, MemLevel, MemLevelNum},
    events::Software,
};
use rprofd_proto::v1::memory::Level;

use super::rings::Event;

const NONE: &str = "the kernel shows no such counters, as is usual in a virtual machine";

/// A unit's folder in sysfs.
struct Unit<'a>(&'a Path);

impl Unit<'_> {
    fn read(&self, file: &str) -> Result<String, String> {
        let path = self.0.join(file);
        fs::read_to_string(&path)
            .map(|text| text.trim().to_owned())
            .map_err(|error| format!("{}: {error}", path.display()))
    }

    fn has(&self, file: &str) -> bool {
        self.0.join(file).exists()
    }

    /// A format is a word of the attributes and ranges of its bits, such as `config:0-7,32-35`.
    fn set(&self, builder: &mut Builder, field: &str, mut value: u64) -> Option<()> {
        let (format, attributes) = (self.read(&format!("format/{field}")).ok()?, builder.attrs_mut());
        let (word, ranges) = format.split_once(':')?;
        let word = match word {
            "config" => &mut attributes.config,
            "config1" => &mut attributes.config1,
            "config2" => &mut attributes.config2,
            _ => return None,
        };
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            for bit in first.parse::<u32>().ok()?..=last.parse().ok()? {
                *word = *word & !1u64.checked_shl(bit)? | (value & 1) << bit;
                value >>= 1;
            }
        }
        (value == 0).then_some(())
    }

    /// Takes terms such as `event=0xcd,ldlat=3`. Of two for one field the later holds.
    fn event(&self, terms: &str) -> Result<Builder<'static>, String> {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        let kind = self.read("type")?.parse().map_err(|_| "its type in sysfs is no number")?;
        (builder.attrs_mut().type_, builder.attrs_mut().config) = (kind, 0);
        for term in terms.split(',').filter(|term| !term.is_empty()) {
            let (field, value) = term.split_once('=').unwrap_or((term, "1"));
            let value =
                value.strip_prefix("0x").map_or_else(|| value.parse(), |digits| u64::from_str_radix(digits, 16));
            value
                .ok()
                .and_then(|value| self.set(&mut builder, field, value))
                .ok_or(format!("it cannot take {term}"))?;
        }
        Ok(builder)
    }
}

fn measuring(mut builder: Builder<'static>, period: u64, min_latency: u32) -> Event {
    builder.sample(SampleFlag::WEIGHT | SampleFlag::DATA_SRC);
    Event { min_latency, ..Event::new(builder, period) }
}

/// Loads and stores, on each kind of core.
pub fn pebs(devices: &Path, period: u64, min_latency: u32) -> Result<Vec<Event>, String> {
    let mut events = Vec::new();
    for folder in ["cpu", "cpu_core", "cpu_atom"].map(|name| devices.join(name)) {
        let unit = Unit(&folder);
        if !unit.has("events/mem-loads") {
            continue;
        }
        let named = |name: &str, more: &str| unit.event(&(unit.read(&format!("events/{name}"))? + more));
        let precise = |name: &str, more: &str| {
            named(name, more)
                .map(|mut builder| measuring(builder.precise_ip(SampleSkid::RequestZero).clone(), period, min_latency))
        };
        // Since Sapphire Rapids, the level of a load is known only in a group that this event leads.
        let leader = unit.has("events/mem-loads-aux").then(|| named("mem-loads-aux", "")).transpose()?;
        // The processor takes no threshold below 3.
        events.push(Event { leader, ..precise("mem-loads", &format!(",ldlat={}", min_latency.max(3)))? });
        events.extend(unit.has("events/mem-stores").then(|| precise("mem-stores", "")).transpose()?);
    }
    if events.is_empty() { Err(NONE.to_owned()) } else { Ok(events) }
}

/// IBS samples every kind of operation, so most of the choice is made afterwards. Its own threshold of latency is not
/// used, since that would leave only the misses of L3.
pub fn ibs(devices: &Path, period: u64, min_latency: u32) -> Result<Vec<Event>, String> {
    let folder = devices.join("ibs_op");
    let unit = Some(Unit(&folder)).filter(|unit| unit.has("type")).ok_or(NONE)?;
    let can_filter = unit.has("format/swfilt");
    let terms = [unit.has("format/cnt_ctl").then_some("cnt_ctl"), can_filter.then_some("swfilt")];
    let mut builder = unit.event(&terms.into_iter().flatten().collect::<Vec<_>>().join(","))?;
    builder.exclude_kernel(can_filter).exclude_hv(false);
    Ok(vec![measuring(builder, period.next_multiple_of(16), min_latency)])
}

/// Where a load was served. Processors fill in one or the other of two descriptions.
pub fn level(source: DataSource) -> Level {
    let (flags, is_remote) = (source.mem_lvl(), source.mem_remote());
    let has = |wanted: MemLevel| flags.intersects(wanted);
    match source.mem_lvl_num() {
        _ if has(MemLevel::MISS) && !has(MemLevel::HIT) => Level::Unmeasured,
        MemLevelNum::ANY_CACHE if !is_remote => Level::PeerCache,
        _ if has(MemLevel::REM_RAM1 | MemLevel::REM_RAM2) => Level::RemoteRam,
        _ if has(MemLevel::REM_CCE1 | MemLevel::REM_CCE2) => Level::RemoteCache,
        MemLevelNum::RAM | MemLevelNum::PMEM if is_remote => Level::RemoteRam,
        _ if is_remote => Level::RemoteCache,
        number => [
            (MemLevel::LOC_RAM, MemLevelNum::RAM, Level::LocalRam),
            (MemLevel::L3, MemLevelNum::L3, Level::L3),
            (MemLevel::L2, MemLevelNum::L2, Level::L2),
            (MemLevel::LFB, MemLevelNum::LFB, Level::Lfb),
            (MemLevel::L1, MemLevelNum::L1, Level::L1),
            (MemLevel::IO, MemLevelNum(10), Level::Io),
            (MemLevel::UNC, MemLevelNum(8), Level::Uncached),
        ]
        .into_iter()
        .find_map(|(flag, own, level)| (has(flag) || number == own).then_some(level))
        .unwrap_or(Level::Unmeasured),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sysfs(files: &[(&str, &str)]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), format!("{text}\n")).unwrap();
        }
        folder
    }

    #[test]
    fn intel_events_are_read_from_sysfs() {
        let devices = sysfs(&[
            ("cpu/type", "4"),
            ("cpu/format/event", "config:0-7"),
            ("cpu/format/umask", "config:8-15"),
            ("cpu/format/ldlat", "config1:0-15"),
            ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
            ("cpu/events/mem-loads-aux", "event=0x03,umask=0x82"),
            ("cpu/events/mem-stores", "event=0xcd,umask=0x2"),
        ]);
        let events = pebs(devices.path(), 10009, 64).unwrap();
        let [loads, stores] = [0, 1].map(|index| events[index].builder.attrs());
        assert_eq!((loads.type_, loads.config, loads.config1, loads.precise_ip()), (4, 0x1cd, 64, 2));
        assert_eq!((stores.config, events[0].leader.as_ref().unwrap().attrs().config), (0x2cd, 0x8203));
        assert!(ibs(devices.path(), 4000, 10).is_err());
    }

    #[test]
    fn ibs_keeps_to_what_its_driver_takes() {
        let devices = sysfs(&[("ibs_op/type", "11"), ("ibs_op/format/cnt_ctl", "config:19")]);
        let events = ibs(devices.path(), 4001, 10).unwrap();
        let attributes = events[0].builder.attrs();
        assert_eq!((attributes.type_, attributes.config, attributes.sample_period), (11, 1 << 19, 4016));
        assert_eq!((attributes.exclude_kernel(), attributes.exclude_hv()), (0, 0));
    }
}
