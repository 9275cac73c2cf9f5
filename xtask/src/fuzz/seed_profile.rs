//! Small profiles of each collector, as seeds. Recording real ones would need root, and they would be far larger.

use std::{fs::File, io, path::Path};

use rprofd_proto::{
    file::Writer,
    v1::{record::Kind, *},
};

const MS: u64 = 1_000_000;
const SOURCE_FILE: &str = "/src/a.c";

/// Writes one profile for each collector into `folder`, and one of a benchmark with all collectors.
pub fn write_all(folder: &Path) -> io::Result<()> {
    let mut profiles = vec![
        ("causal", causal()),
        ("sample", vec![samples()]),
        ("trace,kokkos", vec![trace()]),
        ("opencl", vec![opencl()]),
        ("memory", vec![memory()]),
        ("off_cpu", vec![waits()]),
    ];
    let runs = (0..4).map(|number| Run { number, dry: number == 0, start_ns: u64::from(number) * MS, duration_ns: MS });
    let everything = profiles.iter().flat_map(|(_, records)| records.clone()).chain(runs.map(Kind::Run)).collect();
    profiles.push(("causal,sample,trace,kokkos,opencl,memory,off_cpu,bench", everything));

    for (name, records) in profiles {
        let collectors = name.split(',').map(String::from).collect();
        let process =
            |pid| Kind::Process(Process { pid, command: "./a".into(), rank: Some(pid), ..Process::default() });
        let opening = [
            Kind::Started(Started { collectors, unix_time_ns: MS, host: "host".into(), ..Started::default() }),
            process(1),
            process(2),
            Kind::Attachment(Attachment { path: SOURCE_FILE.into(), content: b"one\ntwo\n".into() }),
            Kind::Attachment(Attachment { path: String::new(), content: b"<topology/>".into() }),
        ];
        let closing = [
            Kind::Warning(Warning::new("no_debug_info", "a has no debug info")),
            Kind::Lost(Lost { events: [("ring_full".to_owned(), 1)].into() }),
            Kind::Finished(Finished { reason: 2, elapsed_ns: 900 * MS }),
        ];
        let mut writer = Writer::new(File::create(folder.join(name))?)?;
        for record in opening.into_iter().chain(records).chain(closing) {
            writer.write(&record.into())?;
        }
    }
    Ok(())
}

fn causal() -> Vec<Kind> {
    let candidate =
        |id| Candidate { id, name: format!("a.c:{id}"), file: SOURCE_FILE.into(), line: id, ..Candidate::default() };
    let choice = vec![point::Rate { name: "write".into(), per_second: 100.0, checks_choice: true }; 2];
    let mut records = vec![
        Kind::Candidate(candidate(1)),
        Kind::Candidate(candidate(2)),
        Kind::Point(Point { id: 1, name: "done".into(), kind: point::Kind::Throughput.into(), choice }),
        Kind::Point(Point { id: 2, name: "request".into(), kind: point::Kind::Latency.into(), choice: Vec::new() }),
    ];
    for (index, speedup) in (0..).zip([0, 50, 50, 0, 50, 25, 0, 50, 50, 0]) {
        let hit_ns = u64::from(speedup) * MS;
        let measurement = |point| experiment::Measurement {
            point,
            visits: 100,
            real_ns: 100 * MS,
            virtual_ns: ((100 + index) * MS - hit_ns / 2) as i64,
            in_flight_ns: 200 * MS as i64,
            in_flight_before: 1,
        };
        records.push(Kind::Experiment(Experiment {
            candidate: if index == 8 { 2 } else { 1 },
            speedup,
            start_ns: index * 100 * MS,
            duration_ns: 100 * MS,
            hits: speedup.into(),
            hit_ns,
            pauses: 5,
            paused_ns: MS,
            avoided_sleep_ns: MS,
            cpu_ns: 100 * MS,
            had_long_warm_up: index > 4,
            is_part_of_joint: false,
            measurements: vec![measurement(1), measurement(2)],
            requests: vec![experiment::Requests {
                point: 2,
                counts: [(5 * MS, 20)].into(),
                short_counts: [(MS, 500)].into(),
                short_credits_ns: [(MS, hit_ns)].into(),
                unmatched: 1,
                carried_over: 1,
            }],
        }));
    }
    records.push(Kind::Activity(Activity {
        elapsed_ns: 900 * MS,
        cpu_ns: 900 * MS,
        samples: 900,
        candidate_cpu_ns: [(1, 500 * MS), (2, 300 * MS)].into(),
        point_visits: [(1, 900), (2, 900)].into(),
        queued_behind_own_ns: MS,
        queued_behind_others_ns: MS,
        stolen_ns: MS,
        host_busy_ns: 900 * MS,
        outsiders: vec![activity::Outsider { name: "client".into(), waited_ns: MS }],
        hits: 300,
        spread_hits: 1,
        pauses: 50,
        unpausable: 1,
        timer_ns: MS,
        own_waits: vec![activity::OwnWait {
            candidate: 2,
            description: "read".into(),
            by_deadline: true,
            waited_ns: MS,
        }],
        lock_waits: vec![activity::LockWait {
            function: "lock".into(),
            caller: "main".into(),
            waited_ns: 900 * MS,
            holder_ns: [(1, MS)].into(),
        }],
        has_hidden_waits: true,
        cpus: 2,
        syscall_cost_ns: Some(100),
    }));
    records
}

fn samples() -> Kind {
    let function = |id| samples::Function { id, name: format!("f{id}"), module: "a".into(), file: SOURCE_FILE.into() };
    let stack = |id| samples::Stack { id, caller: id - 1, function: 1 + id % 2, line: id };
    let thread =
        |pid| samples::Thread { pid, tid: pid, stacks: vec![2, 3], times_ns: vec![MS, 2 * MS], cpu_ns: vec![MS; 2] };
    Kind::Samples(Samples {
        cut_stacks: Some(1),
        functions: [1, 2].map(function).into(),
        stacks: [1, 2, 3].map(stack).into(),
        threads: [1, 2].map(thread).into(),
    })
}

fn trace() -> Kind {
    let span = |(id, category): (u32, &str)| trace::Span {
        id,
        kind: (id as i32 - 1).min(trace::span::Kind::Kokkos.into()),
        name: format!("f{id}"),
        label: format!("f{id}"),
        module: "a".into(),
        file: SOURCE_FILE.into(),
        line: 1,
        last_line: 2,
        category: category.into(),
    };
    let tally = |(pid, node, run)| trace::Tally {
        pid,
        node,
        count: 2,
        timed: 2,
        total_ns: 3 * MS,
        min_ns: MS,
        max_ns: 2 * MS,
        squares_ns: 5e12,
        self_ns: MS,
        peak_rss_bytes: 4096,
        bytes: 64,
        probe_ns: MS * u64::from(node),
        run,
    };
    let level = |space: &str| trace::Level { pid: 1, space: space.into(), time_ns: MS, bytes: 8, high_water_bytes: 9 };
    Kind::Trace(Trace {
        spans: [(1, ""), (2, ""), (3, "parallel_for"), (4, "deep_copy")].map(span).into(),
        nodes: [1, 2, 3, 4].map(|id| trace::Node { id, parent: id / 2, span: id }).into(),
        tallies: [(1, 1, 1), (2, 1, 2), (1, 2, 1), (1, 3, 2), (1, 4, 3)].map(tally).into(),
        timelines: vec![trace::Timeline {
            pid: 1,
            thread: 1,
            spans: vec![2, 1],
            starts_ns: vec![2 * MS, MS],
            durations_ns: vec![MS, 3 * MS],
        }],
        histograms: vec![trace::Histogram { node: 1, counts: [(MS, 1), (3 * MS, 1)].into() }],
        levels: ["", "Host"].map(level).into(),
        allocations: vec![trace::Allocations { pid: 1, space: "Host".into(), label: "x".into(), count: 1, bytes: 8 }],
        functions: 1,
        loops: 1,
        dropped: vec![2],
        off_timeline: 1,
    })
}

fn opencl() -> Kind {
    let names = [(1, "clFinish", ""), (2, "kernel", "NDRANGE_KERNEL"), (3, "READ_BUFFER", "READ_BUFFER")];
    let name = |(id, name, kind): (u32, &str, &str)| open_cl::Name { id, name: name.into(), command_type: kind.into() };
    let calls = |pid| open_cl::Calls {
        pid,
        name: 1,
        run: pid,
        count: 2,
        timed: 2,
        total_ns: 3 * MS,
        min_ns: MS,
        max_ns: 2 * MS,
        errors: [(-5, 1)].into(),
        histogram: [(MS, 1), (2 * MS, 1)].into(),
    };
    let commands = |queue| open_cl::Commands {
        queue,
        names: vec![2, 3],
        tids: vec![1, 1],
        launches_ns: vec![MS, 2 * MS],
        runs: vec![1, 2],
        starts_ns: vec![2 * MS, 3 * MS],
        durations_ns: vec![2 * MS, MS],
        waits_ns: vec![MS, MS],
        bytes: vec![0, 4096],
    };
    Kind::Opencl(OpenCl {
        options: Some(OpenClOptions { no_inject: false, trace_queue: true }),
        names: names.map(name).into(),
        queues: [1, 2].map(|id| open_cl::Queue { id, pid: id, device: "cpu".into(), out_of_order: id == 2 }).into(),
        calls: [1, 2].map(calls).into(),
        threads: vec![open_cl::Thread { pid: 1, tid: 1, names: vec![1], starts_ns: vec![MS], durations_ns: vec![MS] }],
        commands: [1, 2].map(commands).into(),
        off_timeline: 1,
        failed: 1,
        unfinished: 1,
    })
}

fn memory() -> Kind {
    let object = |id| memory::Object {
        id,
        name: format!("array{id}"),
        kind: "heap".into(),
        site: "a.c:1".into(),
        element: "double".into(),
        element_bytes: 8,
        dimensions: vec![16; id as usize],
        bytes: 2048,
    };
    let code = |(id, obstacle): (u32, &str)| memory::Code {
        id,
        module: "a".into(),
        function: "f".into(),
        file: SOURCE_FILE.into(),
        line: id,
        mnemonic: "mov".into(),
        bytes: 8,
        obstacle: obstacle.into(),
        is_no_access: !obstacle.is_empty(),
        is_unoptimised: true,
    };
    // Two threads write to neighbouring words, which is false sharing.
    let sample = |index: u32| memory::Sample {
        pid: 1,
        tid: 1 + index % 2,
        cpu: index % 2,
        time_ns: u64::from(index) * 1000,
        code: if index == 0 { 2 } else { 1 },
        ip: 0x1000,
        object: index.min(2),
        address: 0x8000 + u64::from(index % 2) * 8,
        offset: u64::from(index % 2) * 8,
        writes: true,
        latency_cycles: 40,
        level: memory::Level::L2.into(),
        in_page_fault: index == 3,
    };
    Kind::Memory(Memory {
        source: MemorySource::Pebs.into(),
        objects: [1, 2].map(object).into(),
        codes: [(1, ""), (2, "no operand")].map(code).into(),
        samples: (0..24).map(sample).collect(),
    })
}

fn waits() -> Kind {
    let function = |id| off_cpu::Function {
        id,
        name: format!("f{id}"),
        module: "a".into(),
        file: SOURCE_FILE.into(),
        in_scope: id == 1,
    };
    let wait = |(id, cause, waker): (u32, off_cpu::Cause, off_cpu::WakerKind)| off_cpu::Wait {
        id,
        stack: id,
        cause: cause.into(),
        syscall: "read".into(),
        object: "127.0.0.1:80".into(),
        peer_is_client: id == 2,
        waker: waker.into(),
        waker_stack: 1,
        waker_process: "client".into(),
        has_deadline: true,
        unfinished: id == 3,
        idle: id == 2,
    };
    let kinds = [
        (1, off_cpu::Cause::Lock, off_cpu::WakerKind::Thread),
        (2, off_cpu::Cause::Socket, off_cpu::WakerKind::Process),
        (3, off_cpu::Cause::RunQueue, off_cpu::WakerKind::None),
    ];
    let total = |wait| off_cpu::Total {
        pid: 1,
        wait,
        count: 2,
        total_ns: 3 * MS,
        durations_ns: vec![MS, 2 * MS],
        duration_counts: vec![1, 1],
    };
    Kind::OffCpu(OffCpu {
        functions: [1, 2].map(function).into(),
        stacks: [1, 2, 3].map(|id| off_cpu::Stack { id, caller: id - 1, function: 1 + id % 2, line: id }).into(),
        waits: kinds.map(wait).into(),
        totals: [1, 2, 3].map(total).into(),
        timelines: vec![off_cpu::Timeline {
            pid: 1,
            tid: 1,
            waits: vec![1, 3],
            starts_ns: vec![MS, 4 * MS],
            blocked_ns: vec![MS, 0],
            queued_ns: vec![MS, MS],
            waker_pids: vec![2, 0],
            waker_tids: vec![2, 0],
        }],
    })
}
