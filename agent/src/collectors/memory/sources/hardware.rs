//! Intel's PEBS and AMD's IBS. Their perf events are built from the kernel's description of each PMU in sysfs.

use std::{fs, path::Path};

use perf_event::{
    Builder, SampleFlag, SampleSkid,
    data::{DataSource, MemLevel, MemLevelNum},
    events::Software,
};
use rprofd_proto::v1::memory::Level;

use super::rings::EventConfig;

const NO_COUNTERS: &str = "the kernel shows no such counters, as is usual in a virtual machine";

/// The folder of a performance monitoring unit in sysfs.
struct Pmu<'a>(&'a Path);

impl Pmu<'_> {
    fn read(&self, file: &str) -> Result<String, String> {
        let path = self.0.join(file);
        fs::read_to_string(&path)
            .map(|text| text.trim().to_owned())
            .map_err(|error| format!("{}: {error}", path.display()))
    }

    fn has(&self, file: &str) -> bool {
        self.0.join(file).exists()
    }

    /// Stores `value` in a field of the event's attributes. The field's format file names a word of the attributes and
    /// ranges of its bits, such as `config:0-7,32-35`. `None` if there is no such field, or the value does not fit.
    fn set_field(&self, builder: &mut Builder, field: &str, mut value: u64) -> Option<()> {
        let format = self.read(&format!("format/{field}")).ok()?;
        let attributes = builder.attrs_mut();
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

    /// Builds an event from terms such as `event=0xcd,ldlat=3`. Of two terms for one field, the later one holds.
    fn event(&self, terms: &str) -> Result<Builder<'static>, String> {
        let mut builder = Builder::new(Software::CPU_CLOCK);
        let kind = self.read("type")?.parse().map_err(|_| "its type in sysfs is no number")?;
        builder.attrs_mut().type_ = kind;
        builder.attrs_mut().config = 0;
        for term in terms.split(',').filter(|term| !term.is_empty()) {
            let (field, value) = term.split_once('=').unwrap_or((term, "1"));
            let value =
                value.strip_prefix("0x").map_or_else(|| value.parse(), |digits| u64::from_str_radix(digits, 16));
            value
                .ok()
                .and_then(|value| self.set_field(&mut builder, field, value))
                .ok_or(format!("it cannot take {term}"))?;
        }
        Ok(builder)
    }
}

/// Makes an event's samples report the latency and the data source of each access.
fn with_latency_and_source(mut builder: Builder<'static>, period: u64, min_latency: u32) -> EventConfig {
    builder.sample(SampleFlag::WEIGHT | SampleFlag::DATA_SRC);
    EventConfig { min_latency, ..EventConfig::new(builder, period) }
}

/// The PEBS events for loads and for stores, on each kind of core. `devices` is the folder of the PMUs in sysfs.
pub fn pebs(devices: &Path, period: u64, min_latency: u32) -> Result<Vec<EventConfig>, String> {
    let mut events = Vec::new();
    for folder in ["cpu", "cpu_core", "cpu_atom"].map(|name| devices.join(name)) {
        let pmu = Pmu(&folder);
        if !pmu.has("events/mem-loads") {
            continue;
        }
        let named_event =
            |name: &str, extra_terms: &str| pmu.event(&(pmu.read(&format!("events/{name}"))? + extra_terms));
        let precise_event = |name: &str, extra_terms: &str| {
            named_event(name, extra_terms).map(|mut builder| {
                with_latency_and_source(builder.precise_ip(SampleSkid::RequestZero).clone(), period, min_latency)
            })
        };
        // Since Sapphire Rapids, the level of a load is known only in a group that `mem-loads-aux` leads.
        let leader = pmu.has("events/mem-loads-aux").then(|| named_event("mem-loads-aux", "")).transpose()?;
        // The processor takes no latency threshold below 3.
        events.push(EventConfig { leader, ..precise_event("mem-loads", &format!(",ldlat={}", min_latency.max(3)))? });
        if pmu.has("events/mem-stores") {
            events.push(precise_event("mem-stores", "")?);
        }
    }
    if events.is_empty() { Err(NO_COUNTERS.to_owned()) } else { Ok(events) }
}

/// The IBS event. IBS samples every kind of operation, so the daemon filters most samples out afterwards. The
/// hardware's latency threshold is not used, since that would leave only the misses of L3.
pub fn ibs(devices: &Path, period: u64, min_latency: u32) -> Result<Vec<EventConfig>, String> {
    let folder = devices.join("ibs_op");
    let pmu = Pmu(&folder);
    if !pmu.has("type") {
        return Err(NO_COUNTERS.to_owned());
    }
    let can_filter = pmu.has("format/swfilt");
    let terms = [pmu.has("format/cnt_ctl").then_some("cnt_ctl"), can_filter.then_some("swfilt")];
    let mut builder = pmu.event(&terms.into_iter().flatten().collect::<Vec<_>>().join(","))?;
    builder.exclude_kernel(can_filter).exclude_hv(false);
    Ok(vec![with_latency_and_source(builder, period.next_multiple_of(16), min_latency)])
}

/// The level of the memory hierarchy that served a load. A processor reports either flags or a level number.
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
        .find_map(|(flag, level_number, level)| (has(flag) || number == level_number).then_some(level))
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
    fn the_ibs_event_has_only_settings_that_its_driver_accepts() {
        let devices = sysfs(&[("ibs_op/type", "11"), ("ibs_op/format/cnt_ctl", "config:19")]);
        let events = ibs(devices.path(), 4001, 10).unwrap();
        let attributes = events[0].builder.attrs();
        assert_eq!((attributes.type_, attributes.config, attributes.sample_period), (11, 1 << 19, 4016));
        assert_eq!((attributes.exclude_kernel(), attributes.exclude_hv()), (0, 0));
    }
}
