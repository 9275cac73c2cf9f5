//! Tells from a request what its recording needs of the eBPF maps, which are made before the collectors are built.

use rprofd_proto::v1::RecordRequest;
use rprofd_shared::clock::SAMPLE_PERIOD;

use crate::{collectors::REGISTRY, kernel::Demand, time::SECOND};

/// The collectors that get by with less than the whole maps. Any other gets those of probes whole.
const COLLECTORS_WITHOUT_PROBE_EVENTS: [&str; 3] = ["causal", "sample", "off_cpu"];

pub fn of(request: &RecordRequest) -> Demand {
    let between = request.between.iter().flat_map(|pair| [pair.begin.as_str(), pair.end.as_str()]);
    let mut names = REGISTRY.iter().flat_map(|collector_type| (collector_type.named_code)(request)).chain(between);
    // A name such as `kokkos:LABEL` brings in the collector of its runtime.
    let names_a_runtime = names.any(|name| {
        let mut schemes = REGISTRY.iter().filter_map(|collector_type| collector_type.scheme);
        schemes.any(|scheme| name.to_lowercase().contains(scheme.prefix))
    });
    let has_probe_events = |collector: &String| !COLLECTORS_WITHOUT_PROBE_EVENTS.contains(&collector.as_str());
    let frequency = request.sample.as_ref().map_or(0, |options| options.frequency.into());
    Demand {
        sample_rate: (SECOND / SAMPLE_PERIOD).max(frequency) as usize,
        reports_probe_hits: names_a_runtime || request.collectors().iter().any(has_probe_events),
        follows_waits: request.causal.is_some() || request.off_cpu.is_some(),
        runs_experiments: request.causal.is_some(),
    }
}
