//! Writes a small profile with records of every collector, whose figures the checks in `tests/browser/` know.

use std::{fs::File, path::Path};

use rprofd_proto::{
    file::Writer,
    v1::{record::Kind, *},
};

const US: u64 = 1000;
const MS: u64 = 1000 * US;
const FILE: &str = "/src/app.c";
const PIDS: [u32; 2] = [100, 200];

/// Five curves: a sure gain, hot code with a long name and no gain, a noisy one, a loss, and a lucky single experiment.
fn causal() -> Vec<Kind> {
    let long_name = format!("{}solve (solver.cpp:120)", "a_long_namespace::".repeat(20));
    // The name, the CPU share, the gain for each percent of speedup, its scatter in points, and the rounds.
    let curves = [
        ("parse", 45, 0.4, 1.0, 6),
        (&long_name, 20, 0.0, 0.2, 6),
        ("noisy", 20, 0.1, 70.0, 3),
        ("contended", 8, -0.9, 1.0, 6),
        ("lucky", 7, 0.9, 0.0, 1),
    ];
    let mut records = vec![Kind::Point(Point { id: 1, name: "request".into(), ..Default::default() })];
    let mut activity = Activity { cpu_ns: 20_000 * MS, samples: 20_000, elapsed_ns: 20_000 * MS, ..Default::default() };
    activity.point_visits.insert(1, 20_000);
    for (id, (name, share, slope, scatter, rounds)) in (1..).zip(curves) {
        records.push(Kind::Candidate(Candidate { id, name: name.into(), module: "app".into(), ..Default::default() }));
        activity.candidate_cpu_ns.insert(id, share * 200 * MS);
        let speedups: &[u32] = if rounds == 1 { &[0, 50] } else { &[0, 25, 0, 50, 0, 75] };
        for (round, &speedup) in (0..rounds).flat_map(|round| speedups.iter().map(move |speedup| (round, speedup))) {
            let gain = if speedup == 0 { 0.0 } else { slope * f64::from(speedup) + scatter * f64::from(round % 3 - 1) };
            let (real_ns, virtual_ns) = (100 * MS, ((100.0 - gain) * MS as f64) as i64);
            let measurements =
                vec![experiment::Measurement { point: 1, visits: 100, real_ns, virtual_ns, ..Default::default() }];
            // A gain counts only as far as the candidate has run in the experiment.
            let hits = share.max((100.0 * slope) as u64);
            let experiment = Experiment {
                candidate: id,
                speedup,
                duration_ns: real_ns,
                measurements,
                hits,
                hit_ns: hits * MS,
                paused_ns: 10 * MS,
                ..Default::default()
            };
            records.push(Kind::Experiment(experiment));
        }
    }
    records.push(Kind::Activity(activity));
    records
}

/// A latency point at which 98% of the requests take 1 ms, and the rest take 20 ms in `flush`.
fn latency() -> Vec<Kind> {
    let point = Point { id: 1, name: "serve".into(), kind: point::Kind::Latency.into(), ..Default::default() };
    let experiment = |speedup: u32| {
        let slow_ns = 20 * MS * u64::from(100 - speedup) / 100;
        let busy_ns = (980 * MS + 20 * slow_ns) as i64;
        let measurement = experiment::Measurement {
            point: 1,
            visits: 1000,
            real_ns: 2000 * MS,
            virtual_ns: 2000 * MS as i64,
            in_flight_ns: busy_ns,
            ..Default::default()
        };
        let requests =
            experiment::Requests { point: 1, counts: [(MS, 980), (slow_ns, 20)].into(), ..Default::default() };
        let (measurements, requests) = (vec![measurement], vec![requests]);
        Kind::Experiment(Experiment {
            candidate: 1,
            speedup,
            duration_ns: 2000 * MS,
            hits: 400,
            hit_ns: 400 * MS,
            measurements,
            requests,
            ..Default::default()
        })
    };
    let definitions =
        [Kind::Point(point), Kind::Candidate(Candidate { id: 1, name: "flush".into(), ..Default::default() })];
    definitions.into_iter().chain([0, 50].repeat(8).into_iter().map(experiment)).collect()
}

/// 1,000 samples of 1 ms: `main` calls `parse` (600, of them 200 in `copy`) and `render` (400, of them 100 in `copy`).
fn samples() -> Kind {
    let function =
        |(id, name): (u32, &str)| samples::Function { id, name: name.into(), module: "app".into(), file: FILE.into() };
    let stack = |(id, (caller, function, line))| samples::Stack { id, caller, function, line };
    let stacks: Vec<u32> =
        [(2, 400), (3, 200), (4, 300), (5, 100)].into_iter().flat_map(|(id, count)| vec![id; count]).collect();
    let (times_ns, cpu_ns) = ((0..1000).map(|index| index * MS).collect(), vec![MS; 1000]);
    Kind::Samples(Samples {
        functions: (1..).zip(["main", "parse", "render", "copy"]).map(function).collect(),
        stacks: (1..).zip([(0, 1, 5), (1, 2, 20), (2, 4, 60), (1, 3, 40), (4, 4, 60)]).map(stack).collect(),
        threads: vec![samples::Thread { pid: PIDS[0], tid: PIDS[0], stacks, times_ns, cpu_ns }],
        ..Default::default()
    })
}

/// In each of two ranks, the regions `step` and `setup` both run the kernel `flux`. The second rank takes three times as
/// long as the first.
fn spans() -> Kind {
    let span = |(id, (name, category)): (u32, (&str, &str))| trace::Span {
        id,
        kind: trace::span::Kind::Kokkos.into(),
        name: name.into(),
        label: name.into(),
        category: category.into(),
        ..Default::default()
    };
    // The parent, the span, the start, the total and the self time of each node, in the first rank.
    let nodes = [(0, 1, 30, 70, 10), (1, 3, 35, 60, 60), (0, 2, 0, 25, 20), (3, 3, 10, 5, 5)];
    let mut record = Trace {
        spans: (1..).zip([("step", "region"), ("setup", "region"), ("flux", "parallel_for")]).map(span).collect(),
        nodes: (1..).zip(nodes).map(|(id, (parent, span, ..))| trace::Node { id, parent, span }).collect(),
        ..Default::default()
    };
    for (pid, unit_ns) in PIDS.into_iter().zip([MS, 3 * MS]) {
        let mut timeline = trace::Timeline { pid, thread: pid.into(), ..Default::default() };
        for (node, (_, span, start, total, own)) in (1..).zip(nodes) {
            let (total_ns, self_ns) = (total * unit_ns, own * unit_ns);
            let once = trace::Tally { pid, node, count: 1, timed: 1, run: 1, ..Default::default() };
            record.tallies.push(trace::Tally { total_ns, self_ns, min_ns: total_ns, max_ns: total_ns, ..once });
            record.histograms.push(trace::Histogram { node, counts: [(total_ns, 1)].into() });
            timeline.spans.push(span);
            timeline.starts_ns.push(start * unit_ns);
            timeline.durations_ns.push(total_ns);
        }
        record.timelines.push(timeline);
    }
    Kind::Trace(record)
}

/// Three queues. The first runs 3,000 kernels of 50 us, one of which takes 90 us. The second has a transfer of 17 ns in
/// every 100 us. The third is out of order, and runs two kernels at once.
fn opencl() -> Kind {
    let commands = |queue: u32, name: u32, starts_ns: Vec<u64>, durations_ns: Vec<u64>| {
        let (names, bytes) = (vec![name; starts_ns.len()], vec![if name == 2 { 4096 } else { 0 }; starts_ns.len()]);
        open_cl::Commands { queue, names, starts_ns, durations_ns, bytes, ..Default::default() }
    };
    let name =
        |(id, (name, kind)): (u32, (&str, &str))| open_cl::Name { id, name: name.into(), command_type: kind.into() };
    let names = [("blur", "NDRANGE_KERNEL"), ("WRITE_BUFFER", "WRITE_BUFFER"), ("sum", "NDRANGE_KERNEL")];
    let regular: Vec<u64> = (0..3000).map(|index| index * 100 * US).collect();
    let kernels = (0..3000).map(|index| if index == 1234 { 90 * US } else { 50 * US }).collect();
    Kind::Opencl(OpenCl {
        names: (1..).zip(names).map(name).collect(),
        queues: (1..=3)
            .map(|id| open_cl::Queue { id, pid: PIDS[0], device: "gpu".into(), out_of_order: id == 3 })
            .collect(),
        commands: vec![
            commands(1, 1, regular.clone(), kernels),
            commands(2, 2, regular, vec![17; 3000]),
            commands(3, 3, vec![100 * MS, 110 * MS], vec![40 * MS, 45 * MS]),
        ],
        ..Default::default()
    })
}

/// `render` waits for a lock 100 times: 98 times for 1 ms, and twice for 76 ms.
fn waits() -> Kind {
    let function = |(id, name): (u32, &str)| off_cpu::Function {
        id,
        name: name.into(),
        module: "app".into(),
        file: FILE.into(),
        in_scope: true,
    };
    let (pid, cause) = (PIDS[0], off_cpu::Cause::Lock.into());
    let (durations_ns, duration_counts) = (vec![MS, 76 * MS], vec![98, 2]);
    Kind::OffCpu(OffCpu {
        functions: (1..).zip(["main", "render"]).map(function).collect(),
        stacks: [(1, 5), (2, 42)].map(|(id, line)| off_cpu::Stack { id, caller: id - 1, function: id, line }).into(),
        waits: vec![off_cpu::Wait { id: 1, stack: 2, cause, syscall: "futex".into(), ..Default::default() }],
        totals: vec![off_cpu::Total { pid, wait: 1, count: 100, total_ns: 250 * MS, durations_ns, duration_counts }],
        timelines: vec![off_cpu::Timeline {
            pid,
            tid: pid,
            waits: vec![1],
            starts_ns: vec![120 * MS],
            blocked_ns: vec![76 * MS],
            queued_ns: vec![4 * MS],
            waker_pids: vec![0],
            waker_tids: vec![0],
        }],
    })
}

/// 21 samples: one thread writes the first element of `counters` 14 times, and another writes the second 7 times.
fn memory() -> Kind {
    let sample = |index: u64| {
        let element = u64::from(index.is_multiple_of(3));
        let (tid, offset, time_ns) = (PIDS[0] + element as u32, 8 * element, index * MS);
        memory::Sample {
            tid,
            time_ns,
            code: 1,
            object: 1,
            address: 4096 + offset,
            offset,
            writes: true,
            ..Default::default()
        }
    };
    let (name, kind, element) = ("counters".into(), "global".into(), "long".into());
    let object = memory::Object {
        id: 1,
        name,
        kind,
        element,
        element_bytes: 8,
        dimensions: vec![16],
        bytes: 128,
        site: String::new(),
    };
    Kind::Memory(Memory {
        source: MemorySource::Timer.into(),
        objects: vec![object],
        codes: vec![memory::Code {
            id: 1,
            function: "copy".into(),
            file: FILE.into(),
            line: 61,
            bytes: 8,
            ..Default::default()
        }],
        samples: (0..21).map(sample).collect(),
    })
}

fn records_of(collector: &str) -> Vec<Kind> {
    let run = |(number, ms): (u32, u64)| Kind::Run(Run { number, duration_ns: ms * MS, ..Default::default() });
    match collector {
        "causal" => causal(),
        "latency" => latency(),
        "sample" => vec![samples()],
        "kokkos" => vec![spans()],
        "opencl" => vec![opencl()],
        "off_cpu" => vec![waits()],
        "memory" => vec![memory()],
        "bench" => (1..).zip([300, 310, 450]).map(run).collect(),
        _ => panic!("there is no collector {collector}"),
    }
}

/// Writes the records of `collectors`, whose names are separated by spaces. `latency` stands for the causal collector
/// with a latency point.
pub fn write(path: &Path, collectors: &str) {
    let started = Started {
        collectors: collectors.split(' ').map(|name| name.replace("latency", "causal")).collect(),
        ..Default::default()
    };
    let process =
        |(rank, pid)| Kind::Process(Process { pid, command: "./app".into(), rank: Some(rank), ..Default::default() });
    let content: String = (1..=80).map(|line| format!("    statement_{line}(with, some, arguments);\n")).collect();
    let source = Kind::Attachment(Attachment { path: FILE.into(), content: content.into() });
    let records = [Kind::Started(started), source].into_iter().chain((0..).zip(PIDS).map(process));
    let mut writer = Writer::new(File::create(path).unwrap()).unwrap();
    for record in records.chain(collectors.split(' ').flat_map(records_of)).chain([Kind::Finished(Finished::default())])
    {
        writer.write(&record.into()).unwrap();
    }
}
