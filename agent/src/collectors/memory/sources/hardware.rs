//! Intel's PEBS and AMD's IBS. Their perf events are built from the kernel's description of each PMU in sysfs.

use std::{fs, path::Path};

use perf_event::{Builder, SampleFlag, SampleSkid, events::Software};

use super::{Unavailable, rings::EventConfig};

/// The PMUs of Intel's cores: of a processor with one kind, and of each kind in a hybrid one.
const INTEL_PMUS: [&str; 4] = ["cpu", "cpu_core", "cpu_atom", "cpu_lowpower"];
/// The samples in a second of a thread's CPU time, unless the user gives a period. Each sample is an interrupt.
const DEFAULT_RATE: u64 = 4000;
/// The same for Intel's stores, which have an event of their own and no latency.
const DEFAULT_STORE_RATE: u64 = 1000;

/// How densely the counters sample.
#[derive(Clone, Copy)]
pub struct Density {
    /// The events between two samples. With `None`, the kernel keeps adjusting the period to reach a rate.
    pub period: Option<u64>,
    /// Loads that took fewer cycles than this are left out.
    pub min_latency: u32,
    /// The highest rate that the kernel allows, which it lowers if samples take long.
    pub max_rate: u64,
}

impl Density {
    /// Makes an event's samples report the latency and the data source of each access, at `rate` if there is no period.
    fn apply(self, mut builder: Builder<'static>, rate: u64) -> EventConfig {
        builder.sample(SampleFlag::WEIGHT | SampleFlag::DATA_SRC);
        match self.period {
            Some(period) => builder.sample_period(period),
            None => builder.sample_frequency(rate.min(self.max_rate)),
        };
        EventConfig { min_latency: self.min_latency, ..EventConfig::new(builder) }
    }
}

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

/// The PEBS events for loads and for stores, on each kind of core. `devices` is the folder of the PMUs in sysfs.
pub fn pebs(devices: &Path, density: Density) -> Result<Vec<EventConfig>, Unavailable> {
    let mut events = Vec::new();
    for folder in INTEL_PMUS.map(|name| devices.join(name)) {
        let pmu = Pmu(&folder);
        // A virtual machine may list the events of its processor's model, and yet have no PEBS.
        if !pmu.has("events/mem-loads") || pmu.read("caps/max_precise").is_ok_and(|precision| precision == "0") {
            continue;
        }
        let named_event =
            |name: &str, extra_terms: &str| pmu.event(&(pmu.read(&format!("events/{name}"))? + extra_terms));
        let precise_event = |name: &str, extra_terms: &str, rate: u64| {
            named_event(name, extra_terms)
                .map(|mut builder| density.apply(builder.precise_ip(SampleSkid::RequestZero).clone(), rate))
        };
        // Since Sapphire Rapids, the level of a load is known only in a group that `mem-loads-aux` leads.
        let leader = pmu.has("events/mem-loads-aux").then(|| named_event("mem-loads-aux", "")).transpose()?;
        // The processor takes no latency threshold below 3.
        let loads = precise_event("mem-loads", &format!(",ldlat={}", density.min_latency.max(3)), DEFAULT_RATE)?;
        events.push(EventConfig { leader, is_write: Some(false), ..loads });
        if pmu.has("events/mem-stores") {
            events.push(EventConfig { is_write: Some(true), ..precise_event("mem-stores", "", DEFAULT_STORE_RATE)? });
        }
    }
    if events.is_empty() { Err(Unavailable::NoCounters) } else { Ok(events) }
}

/// The IBS event. IBS samples every kind of operation, so the daemon filters most samples out afterwards. The
/// hardware's latency threshold is not used, since that would leave only the misses of L3.
pub fn ibs(devices: &Path, density: Density) -> Result<Vec<EventConfig>, Unavailable> {
    let folder = devices.join("ibs_op");
    let pmu = Pmu(&folder);
    if !pmu.has("type") {
        return Err(Unavailable::NoCounters);
    }
    let can_filter = pmu.has("format/swfilt");
    let terms = [pmu.has("format/cnt_ctl").then_some("cnt_ctl"), can_filter.then_some("swfilt")];
    let mut builder = pmu.event(&terms.into_iter().flatten().collect::<Vec<_>>().join(","))?;
    builder.exclude_kernel(can_filter).exclude_hv(false);
    let period = density.period.map(|period| period.next_multiple_of(16));
    Ok(vec![Density { period, ..density }.apply(builder, DEFAULT_RATE)])
}

#[cfg(test)]
mod tests {
    use super::*;

    const BY_RATE: Density = Density { period: None, min_latency: 10, max_rate: 100_000 };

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
        let events = pebs(devices.path(), Density { period: Some(10009), min_latency: 64, ..BY_RATE }).unwrap();
        let [loads, stores] = [0, 1].map(|index| events[index].builder.attrs());
        assert_eq!((loads.type_, loads.config, loads.config1, loads.precise_ip()), (4, 0x1cd, 64, 2));
        assert_eq!((stores.config, events[0].leader.as_ref().unwrap().attrs().config), (0x2cd, 0x8203));
        assert_eq!((loads.freq(), loads.sample_period, stores.sample_period), (0, 10009, 10009));
        assert!(matches!(ibs(devices.path(), BY_RATE), Err(Unavailable::NoCounters)));

        fs::create_dir(devices.path().join("cpu/caps")).unwrap();
        fs::write(devices.path().join("cpu/caps/max_precise"), "0\n").unwrap();
        assert!(matches!(pebs(devices.path(), BY_RATE), Err(Unavailable::NoCounters)));
    }

    #[test]
    fn each_kind_of_core_in_a_hybrid_processor_samples_loads_and_stores_at_a_rate() {
        let mut files = Vec::new();
        for (pmu, kind, loads, stores) in [
            ("cpu_core", "4", "event=0xcd,umask=0x1,ldlat=3", "event=0xcd,umask=0x2"),
            ("cpu_atom", "10", "event=0xd0,umask=0x5,ldlat=3", "event=0xd0,umask=0x6"),
            ("cpu_lowpower", "11", "event=0xd0,umask=0x5,ldlat=3", "event=0xd0,umask=0x6"),
        ] {
            let formats =
                [("format/event", "config:0-7"), ("format/umask", "config:8-15"), ("format/ldlat", "config1:0-15")];
            let own = [("type", kind), ("events/mem-loads", loads), ("events/mem-stores", stores)];
            files.extend(formats.into_iter().chain(own).map(|(name, text)| (format!("{pmu}/{name}"), text)));
        }
        let devices = sysfs(&files.iter().map(|(name, text)| (name.as_str(), *text)).collect::<Vec<_>>());
        let describe = |event: &EventConfig| {
            let attributes = event.builder.attrs();
            assert_eq!(attributes.freq(), 1);
            (attributes.type_, attributes.config, attributes.sample_freq, event.is_write.unwrap())
        };
        let events = pebs(devices.path(), Density { max_rate: 3000, ..BY_RATE }).unwrap();
        let small_core = |kind| [(kind, 0x5d0, 3000, false), (kind, 0x6d0, 1000, true)];
        assert_eq!(
            events.iter().map(describe).collect::<Vec<_>>(),
            [[(4, 0x1cd, 3000, false), (4, 0x2cd, 1000, true)], small_core(10), small_core(11)].concat()
        );
    }

    #[test]
    fn the_ibs_event_has_only_settings_that_its_driver_accepts() {
        let devices = sysfs(&[("ibs_op/type", "11"), ("ibs_op/format/cnt_ctl", "config:19")]);
        let events = ibs(devices.path(), Density { period: Some(4001), ..BY_RATE }).unwrap();
        let attributes = events[0].builder.attrs();
        assert_eq!((attributes.type_, attributes.config, attributes.sample_period), (11, 1 << 19, 4016));
        assert_eq!((attributes.exclude_kernel(), attributes.exclude_hv()), (0, 0));
        let events = ibs(devices.path(), BY_RATE).unwrap();
        let attributes = events[0].builder.attrs();
        assert_eq!((attributes.freq(), attributes.sample_freq, events[0].is_write), (1, 4000, None));
    }
}
