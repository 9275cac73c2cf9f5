//! Loads and attaches one recording's copy of the eBPF programs.

use std::{
    fs, io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::MetadataExt,
    },
    sync::Arc,
};

use aya::{
    Btf, Ebpf, EbpfLoader, Endianness,
    maps::{Map, MapError},
    programs::{BtfTracePoint, PerfEvent},
};
use aya_log::EbpfLogger;
use zerocopy::IntoBytes;

use super::{Kernel, TracerMaps, btf};
use crate::{
    error::{Attempt, Error, Result},
    sys::{
        bpf::UprobeProgram,
        shared_memory::{SharedMemory, Words},
    },
};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/rprofd-ebpf"));
const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";
/// The kernel gives its first PID namespace this fixed inode.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

/// Each program is named for its tracepoint. Exits come before entries, so that none is counted without its end.
const TRACEPOINTS: [&str; 12] = [
    "hrtimer_expire_exit",
    "hrtimer_expire_entry",
    "irq_handler_exit",
    "irq_handler_entry",
    "timer_expire_exit",
    "timer_expire_entry",
    "sched_switch",
    "sched_waking",
    "sched_process_fork",
    "sched_process_exec",
    "sched_process_exit",
    "sys_exit",
];

/// The programs see the host's process ids, so the daemon must too.
pub fn require_host_pid_namespace() -> Result<()> {
    let action = "see the host's processes";
    let inside = fs::metadata("/proc/self/ns/pid").to(action)?.ino() != HOST_PID_NAMESPACE;
    if inside {
        Err(Error::Host { action, cause: "rprofd runs in a PID namespace of its own; start it on the host".into() })
    } else {
        Ok(())
    }
}

pub fn load() -> Result<(Kernel, TracerMaps)> {
    require_host_pid_namespace()?;
    let reading = "read the kernel's BTF (it needs CONFIG_DEBUG_INFO_BTF)";
    let bytes = fs::read(KERNEL_TYPES).to(reading)?;
    let offsets =
        btf::offsets(&bytes).ok_or(io::Error::other("task_struct lacks a field that is needed")).to(reading)?;
    let types = Btf::parse(&bytes, Endianness::default()).to(reading)?;

    let is_root = nix::unistd::geteuid().is_root();
    let loading = if is_root { "load the eBPF programs" } else { "load the eBPF programs (rprofd must run as root)" };
    let pid = std::process::id();
    let mut loader = EbpfLoader::new();
    loader.btf(Some(&types)).override_global("OFFSETS", offsets.as_bytes(), true).override_global("DAEMON", &pid, true);
    let mut ebpf = loader.load(OBJECT).to(loading)?;
    let probe_program = load_probe_program(&ebpf).to("load the probe program")?;
    let mut logger = EbpfLogger::init(&mut ebpf).to(loading)?;

    let mut for_perf_event = |name: &str| {
        let program: &mut PerfEvent = program(&mut ebpf, name).try_into().to(loading)?;
        program.load().to(loading)?;
        program.fd().to(loading)?.as_fd().try_clone_to_owned().to(loading)
    };
    let (sampler, gatekeeper) = (for_perf_event("sample")?, for_perf_event("gatekeeper")?);
    for name in TRACEPOINTS {
        let tracepoint: &mut BtfTracePoint = program(&mut ebpf, name).try_into().to(loading)?;
        tracepoint.load(name, &types).to(loading)?;
        tracepoint.attach().to("attach to a tracepoint")?;
    }

    let control = Arc::new(mapped(&ebpf, "CONTROL")?);
    let for_tracer = TracerMaps {
        control: Arc::clone(&control),
        threads: take(&mut ebpf, "THREADS")?,
        interrupts: take(&mut ebpf, "INTERRUPTS")?,
        sampler,
    };
    let kernel = Kernel {
        control,
        tables: mapped(&ebpf, "TABLES")?,
        rows_used: 0,
        uses_labels: false,
        uses_kernels: false,
        drivers: take(&mut ebpf, "DRIVERS")?,
        spaces: take(&mut ebpf, "SPACES")?,
        keys: take(&mut ebpf, "KEYS")?,
        outsiders: take(&mut ebpf, "OUTSIDERS")?,
        events: take(&mut ebpf, "EVENTS")?,
        probe_program,
        gatekeeper,
        flush_log: Box::new(move || logger.flush()),
        _programs: ebpf,
    };
    Ok((kernel, for_tracer))
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> &'a mut aya::programs::Program {
    ebpf.program_mut(name).expect("the embedded object has every program")
}

fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    ebpf.take_map(name).expect("the embedded object has every map").try_into().to("open an eBPF map")
}

fn descriptor(map: &Map) -> Option<std::os::fd::BorrowedFd<'_>> {
    use Map::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
    let (Array(data) | HashMap(data) | LruHashMap(data) | PerCpuArray(data) | RingBuf(data)) = map else { return None };
    Some(data.fd().as_fd())
}

fn mapped<T: Words>(ebpf: &Ebpf, name: &str) -> Result<SharedMemory<T>> {
    SharedMemory::map(ebpf.map(name).and_then(descriptor).expect("the embedded object has every map"))
        .to("map an eBPF array")
}

/// Links the probe program to the maps that aya made, and loads it.
fn load_probe_program(ebpf: &Ebpf) -> io::Result<UprobeProgram> {
    let mut object = aya_obj::Object::parse(OBJECT).map_err(io::Error::other)?;
    let maps = std::mem::take(&mut object.maps);
    let maps =
        maps.iter().filter_map(|(name, map)| Some((name.as_str(), descriptor(ebpf.map(name)?)?.as_raw_fd(), map)));
    let code_sections = object.functions.keys().map(|&(section, _)| section).collect();
    object.relocate_maps(maps, &code_sections).map_err(io::Error::other)?;
    object.relocate_calls(&code_sections).map_err(io::Error::other)?;
    UprobeProgram::load(&object.functions[&object.programs["probe"].function_key()].instructions, &object.license)
}
