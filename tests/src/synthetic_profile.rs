//! Writes a synthetic profile with records of every collector, of a given size, and with a given text in every name.

use std::{fs::File, io::BufWriter, path::Path};

use rand::{Rng, SeedableRng, rngs::StdRng};
use rprofd_proto::{
    file::Writer,
    v1::{record::Kind, *},
};

/// How many functions, spans, kernels, objects and candidates the profile has, of each.
const NAMES: u32 = 300;
/// The number of events in one record.
const BATCH: u64 = 10_000;
const MS: u64 = 1_000_000;

fn definitions(text: &str) -> Vec<Kind> {
    let name = |id: u32| format!("{text}{id}");
    let ids = || 1..=NAMES;
    let collectors = ["causal", "sample", "trace", "opencl", "memory", "off_cpu"].map(String::from).into();
    let mut records = vec![
        Kind::Started(Started { collectors, ..Default::default() }),
        Kind::Warning(Warning::new("no_debug_info", text)),
        Kind::Point(Point { id: 1, name: name(0), ..Default::default() }),
        Kind::Attachment(Attachment { path: text.into(), content: format!("{text}\n").repeat(400).into() }),
    ];
    records.extend(
        (0..4).map(|pid| Kind::Process(Process { pid, command: text.into(), rank: Some(pid), ..Default::default() })),
    );
    records.extend(ids().map(|id| {
        Kind::Candidate(Candidate {
            id,
            name: name(id),
            module: text.into(),
            file: text.into(),
            line: id,
            ..Default::default()
        })
    }));
    records.push(Kind::Samples(Samples {
        functions: ids()
            .map(|id| samples::Function { id, name: name(id), module: name(id % 7), file: text.into() })
            .collect(),
        stacks: (1..=200 * NAMES)
            .map(|id| samples::Stack { id, caller: id / 3, function: 1 + id % NAMES, line: 1 + id % 50 })
            .collect(),
        ..Default::default()
    }));
    let totals = |(pid, node): (u32, u32)| {
        let ns = MS * u64::from(NAMES + pid - node + 1);
        trace::Tally {
            pid,
            node,
            count: 1,
            timed: 1,
            total_ns: ns,
            self_ns: ns,
            min_ns: ns,
            max_ns: ns,
            ..Default::default()
        }
    };
    records.push(Kind::Trace(Trace {
        spans: ids().map(|id| trace::Span { id, name: name(id), label: name(id), ..Default::default() }).collect(),
        nodes: ids().map(|id| trace::Node { id, parent: id / 3, span: id }).collect(),
        tallies: (0..4).flat_map(|pid| ids().map(move |node| (pid, node))).map(totals).collect(),
        ..Default::default()
    }));
    let types = ["NDRANGE_KERNEL", "WRITE_BUFFER", "READ_BUFFER", "COPY_BUFFER"];
    records.push(Kind::Opencl(OpenCl {
        names: ids()
            .map(|id| open_cl::Name { id, name: name(id), command_type: types[id as usize % 4].into() })
            .collect(),
        queues: (1..=20).map(|id| open_cl::Queue { id, device: text.into(), ..Default::default() }).collect(),
        ..Default::default()
    }));
    let object = |id| memory::Object {
        id,
        name: name(id),
        kind: "heap".into(),
        site: text.into(),
        element: text.into(),
        element_bytes: 8,
        dimensions: vec![1024, 1024],
        bytes: 8 << 20,
    };
    records.push(Kind::Memory(Memory {
        source: MemorySource::Timer.into(),
        objects: ids().map(object).collect(),
        codes: ids()
            .map(|id| memory::Code { id, function: name(id), file: text.into(), line: id, ..Default::default() })
            .collect(),
        ..Default::default()
    }));
    records.push(waits(text));
    records
}

/// One kind of wait in each function, with every kind of waker.
fn waits(text: &str) -> Kind {
    let function = |id| off_cpu::Function {
        id,
        name: format!("{text}{id}"),
        module: text.into(),
        file: text.into(),
        in_scope: true,
    };
    let wait = |id: u32| off_cpu::Wait {
        id,
        stack: id,
        cause: id as i32 % 10,
        syscall: text.into(),
        object: text.into(),
        waker: id as i32 % 5,
        waker_stack: id / 2,
        waker_process: text.into(),
        idle: id.is_multiple_of(7),
        ..Default::default()
    };
    let total = |wait: u32| {
        let total_ns = u64::from(wait) * MS;
        off_cpu::Total { pid: 1, wait, count: 1, total_ns, durations_ns: vec![total_ns], duration_counts: vec![1] }
    };
    Kind::OffCpu(OffCpu {
        functions: (1..=NAMES).map(function).collect(),
        stacks: (1..=NAMES).map(|id| off_cpu::Stack { id, caller: id / 3, function: id, line: 1 }).collect(),
        waits: (1..=NAMES).map(wait).collect(),
        totals: (1..=NAMES).map(total).collect(),
        timelines: Vec::new(),
    })
}

/// Experiments in which the candidates with higher ids gain less, and use more CPU time.
fn experiments() -> impl Iterator<Item = Kind> {
    let trials = (1..=NAMES)
        .flat_map(|candidate| [0, 25, 50, 75].repeat(4).into_iter().map(move |speedup| (candidate, speedup)));
    let experiment = |(candidate, speedup): (u32, u32)| {
        let saved = u64::from(speedup) * MS / u64::from(1 + candidate);
        let measurement = experiment::Measurement {
            point: 1,
            visits: 100,
            real_ns: 100 * MS,
            virtual_ns: (100 * MS - saved) as i64,
            ..Default::default()
        };
        Kind::Experiment(Experiment {
            candidate,
            speedup,
            duration_ns: 100 * MS,
            measurements: vec![measurement],
            ..Default::default()
        })
    };
    let candidate_cpu_ns: std::collections::BTreeMap<_, _> = (1..=NAMES).map(|id| (id, u64::from(id) * MS)).collect();
    let activity = Activity {
        cpu_ns: candidate_cpu_ns.values().sum(),
        samples: 1000,
        elapsed_ns: 50_000 * MS,
        candidate_cpu_ns,
        point_visits: [(1, 50_000)].into(),
        ..Default::default()
    };
    trials.map(experiment).chain([Kind::Activity(activity)])
}

fn events(batch: u64, random: &mut StdRng) -> [Kind; 3] {
    let times: Vec<u64> = (batch * BATCH..(batch + 1) * BATCH).map(|event| event * MS / 100).collect();
    let mut any = |most: u32| times.iter().map(|_| random.random_range(1..=most)).collect::<Vec<_>>();
    let (zeros, ones) = (vec![0; times.len()], vec![1000; times.len()]);
    let thread = samples::Thread {
        stacks: any(200 * NAMES),
        times_ns: times.clone(),
        cpu_ns: ones.clone(),
        ..Default::default()
    };
    let commands = open_cl::Commands {
        queue: 1 + batch as u32 % 20,
        names: any(NAMES),
        tids: zeros.clone(),
        runs: zeros,
        launches_ns: times.clone(),
        starts_ns: times.iter().zip(any(999)).map(|(time, delay)| time + u64::from(delay)).collect(),
        durations_ns: any(9000).into_iter().map(u64::from).collect(),
        waits_ns: ones.clone(),
        bytes: ones,
    };
    let places = any(12).into_iter().zip(any(8 << 20));
    let sample = |(&time_ns, (object, offset)): (&u64, (u32, u32))| memory::Sample {
        time_ns,
        code: object,
        object,
        offset: u64::from(offset - 1),
        ..Default::default()
    };
    [
        Kind::Samples(Samples { threads: vec![thread], ..Default::default() }),
        Kind::Opencl(OpenCl { commands: vec![commands], ..Default::default() }),
        Kind::Memory(Memory {
            source: MemorySource::Timer.into(),
            samples: times.iter().zip(places).map(sample).collect(),
            ..Default::default()
        }),
    ]
}

/// Writes a profile with `count` stack samples, OpenCL commands and memory samples each, and `text` in every name.
pub fn write(path: &Path, text: &str, count: u64) {
    let (mut random, mut writer) =
        (StdRng::seed_from_u64(1), Writer::new(BufWriter::new(File::create(path).unwrap())).unwrap());
    let events = (0..count.div_ceil(BATCH)).flat_map(|batch| events(batch, &mut random));
    for record in
        definitions(text).into_iter().chain(experiments()).chain(events).chain([Kind::Finished(Finished::default())])
    {
        writer.write(&record.into()).unwrap();
    }
}
