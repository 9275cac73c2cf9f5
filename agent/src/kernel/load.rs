//! Loads and attaches one recording's copy of the eBPF programs.

use std::{
    fs, io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::MetadataExt,
    },
    sync::Arc,
};

use aya::{
    Ebpf, EbpfLoader,
    maps::Map,
    programs::{BtfTracePoint, Program, ProgramError},
};
use aya_obj::btf::BtfKind;
use object::{Object, ObjectSection, ObjectSymbol};
use rprofd_shared::Word;
use zerocopy::IntoBytes;

use super::{Demand, Kernel, KernelTypes, SyscallHook, Tables, btf};
use crate::{
    error::{Attempt, Error, Result},
    sys::{
        bpf::{UprobeCode, UprobeProgram},
        shared_memory::{SharedMemory, Words},
    },
};

static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/rprofd-ebpf"));
pub(super) const KERNEL_TYPES: &str = "/sys/kernel/btf/vmlinux";
/// The kernel gives its first PID namespace this fixed inode.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

const LOGGED_VERIFIER_LINES: usize = 60;

/// The tracepoints by which every recording follows its targets. Each program is named for its tracepoint. The exit is
/// attached first, so that no thread is added without being removed.
const LIFECYCLE_TRACEPOINTS: [&str; 5] =
    ["sched_process_exit", "sched_process_exec", "sched_process_fork", "signal_generate", "mmap_lock_released"];
/// The tracepoints that keep the virtual clocks and tell a persistent tracer what its tracees are doing. An interrupt's
/// exit is attached before its entry, so that no interrupt is counted without its end.
const SCHEDULER_TRACEPOINTS: [&str; 8] = [
    "hrtimer_expire_exit",
    "hrtimer_expire_entry",
    "irq_handler_exit",
    "irq_handler_entry",
    "timer_expire_exit",
    "timer_expire_entry",
    "sched_switch",
    "sched_waking",
];

/// Fails unless the daemon sees the host's process ids, as the eBPF programs do.
pub fn require_host_pid_namespace() -> Result<()> {
    let action = "see the host's processes";
    if fs::metadata("/proc/self/ns/pid").to(action)?.ino() == HOST_PID_NAMESPACE {
        return Ok(());
    }
    Err(Error::Host { action, cause: "rprofd runs in a PID namespace of its own; start it on the host".into() })
}

/// What an error says that the daemon could not do, when loading fails.
pub(super) fn loading_action() -> &'static str {
    match nix::unistd::geteuid().is_root() {
        true => "load the eBPF programs",
        false => "load the eBPF programs (rprofd must run as root)",
    }
}

impl Kernel {
    /// Creates the maps, and loads the program for uprobes. No program is attached yet.
    pub fn load(demand: Demand) -> Result<(Self, UprobeProgram)> {
        require_host_pid_namespace()?;
        let reading = "read the kernel's BTF (it needs CONFIG_DEBUG_INFO_BTF)";
        let bytes = fs::read(KERNEL_TYPES).to(reading)?;
        let offsets =
            btf::offsets(&bytes).ok_or(io::Error::other("task_struct lacks a field that is needed")).to(reading)?;
        drop(bytes);

        let pid = std::process::id();
        let mut ebpf = demand
            .size_maps(&mut EbpfLoader::new())
            .override_global("OFFSETS", offsets.as_bytes(), true)
            .override_global("DAEMON_PID", &pid, true)
            .load(OBJECT)
            .to(loading_action())?;
        let probe_program = load_probe_program(&ebpf).to("load the probe program")?;
        let extensions = ebpf.take_map("TABLE_EXTENSIONS").expect("the embedded object has every map");
        let tables = Arc::new(Tables::new(map_array(&ebpf, "TABLES")?, extensions.try_into().to(loading_action())?));
        let control = Arc::new(map_array(&ebpf, "CONTROL")?);
        Ok((Self { ebpf, kernel_types: KernelTypes::default(), control, tables }, probe_program))
    }

    /// Attaches the programs. Only a recording with a persistent tracer needs those of the scheduler.
    pub fn attach_tracepoints(&mut self, with_scheduler: bool) -> Result<()> {
        let scheduler = SCHEDULER_TRACEPOINTS.into_iter().filter(|_| with_scheduler);
        for name in scheduler.chain(LIFECYCLE_TRACEPOINTS) {
            self.load_tracepoint(name)?.attach().to("attach to a tracepoint")?;
        }
        Ok(())
    }

    /// Loads the syscall hook, without attaching it.
    pub fn load_syscall_hook(&mut self) -> Result<SyscallHook> {
        let program = self.load_tracepoint("sys_exit")?.fd().to(loading_action())?.as_fd().try_clone_to_owned();
        Ok(SyscallHook::new(program.to(loading_action())?, Arc::clone(&self.control)))
    }

    /// Has the verifier check every program, and attaches none. Returns the tracepoints that the kernel lacks, whose
    /// programs are left out. The error names each program that is refused.
    pub fn verify_all(&mut self) -> Result<Vec<&'static str>> {
        let (mut missing, mut refusals) = (Vec::new(), Vec::new());
        for (name, program) in self.ebpf.programs_mut() {
            let (types, hook) = (self.kernel_types.get()?, hook_of(name).unwrap_or_default());
            let has_tracepoint = || types.id_by_type_name_kind(&format!("btf_trace_{hook}"), BtfKind::Typedef).is_ok();
            let outcome = match program {
                Program::BtfTracePoint(_) if !has_tracepoint() => {
                    missing.push(hook);
                    continue;
                }
                Program::BtfTracePoint(program) => program.load(hook, types),
                Program::Iter(program) => program.load(hook, types),
                Program::PerfEvent(program) => program.load(),
                // The program for uprobes was loaded with the maps.
                _ => continue,
            };
            refusals.extend(outcome.err().map(|error| describe_refusal(name, &error)));
        }
        missing.sort_unstable();
        refusals.sort_unstable();
        if refusals.is_empty() {
            Ok(missing)
        } else {
            Err(Error::Host { action: loading_action(), cause: refusals.join("; ") })
        }
    }

    pub(super) fn load_tracepoint(&mut self, name: &str) -> Result<&mut BtfTracePoint> {
        let program = self.ebpf.program_mut(name).expect("the embedded object has every program");
        let tracepoint: &mut BtfTracePoint = program.try_into().to(loading_action())?;
        if tracepoint.fd().is_err() {
            tracepoint.load(name, self.kernel_types.get()?).to(loading_action())?;
        }
        Ok(tracepoint)
    }
}

/// The name of a refused program, with the verifier's reason. The steps that led there go to the daemon's log.
fn describe_refusal(name: &str, error: &ProgramError) -> String {
    let output = error.to_string();
    let is_statistic =
        |line: &str| ["verification time", "stack depth", "processed "].iter().any(|s| line.starts_with(s));
    let lines: Vec<&str> = output.lines().filter(|line| !line.is_empty() && !is_statistic(line)).collect();
    let last_steps = &lines[lines.len().saturating_sub(LOGGED_VERIFIER_LINES)..];
    tracing::warn!("the kernel refuses the eBPF program {name}:\n{}", last_steps.join("\n"));
    format!("{name}: {}", lines.last().unwrap_or(&""))
}

/// The tracepoint or the iterator that a program is for, by the name of its section, such as `tp_btf/sched_switch`.
fn hook_of(program: &str) -> Option<&'static str> {
    let object = object::File::parse(OBJECT).ok()?;
    let section = object.section_by_index(object.symbol_by_name(program)?.section_index()?).ok()?;
    Some(section.name().ok()?.split_once('/')?.1)
}

pub(super) fn descriptor(map: &Map) -> Option<BorrowedFd<'_>> {
    use Map::{Array, ArrayOfMaps, HashMap, LruHashMap, PerCpuArray, PerfEventArray, RingBuf};
    let (Array(data) | ArrayOfMaps(data) | HashMap(data) | LruHashMap(data) | PerCpuArray(data) | PerfEventArray(data)
    | RingBuf(data)) = map
    else {
        return None;
    };
    Some(data.fd().as_fd())
}

/// Stores the byte offset that each (structure, member) has in the running kernel.
pub(super) fn set_offsets(offsets: &[Word], members: &[(&str, &str)]) -> Result<()> {
    let action = "read the kernel's BTF";
    let found = btf::member_offsets(&fs::read(KERNEL_TYPES).to(action)?, members);
    for ((word, offset), (structure, member)) in offsets.iter().zip(found).zip(members) {
        word.set(offset.ok_or_else(|| Error::Host { action, cause: format!("{structure} lacks {member}") })?.into());
    }
    Ok(())
}

pub(super) fn map_array<T: Words>(ebpf: &Ebpf, name: &str) -> Result<SharedMemory<T>> {
    SharedMemory::map(ebpf.map(name).and_then(descriptor).expect("the embedded object has every map"))
        .to("map an eBPF array")
}

/// Links the probe program to the maps that aya made, and loads it.
fn load_probe_program(ebpf: &Ebpf) -> io::Result<UprobeProgram> {
    let mut object = aya_obj::Object::parse(OBJECT).map_err(io::Error::other)?;
    let maps = std::mem::take(&mut object.maps);
    let copy = |name: &String| Some(descriptor(ebpf.map(name)?)?.try_clone_to_owned());
    let copies = maps.iter().filter_map(|(name, map)| Some(copy(name)?.map(|copy| (name.as_str(), copy, map))));
    let copies = copies.collect::<io::Result<Vec<_>>>()?;
    let maps = copies.iter().map(|(name, copy, map)| (*name, copy.as_raw_fd(), *map));
    let code_sections = object.functions.keys().map(|&(section, _)| section).collect();
    object.relocate_maps(maps, &code_sections).map_err(io::Error::other)?;
    object.relocate_calls(&code_sections).map_err(io::Error::other)?;
    let instructions = object.functions[&object.programs["probe"].function_key()].instructions.clone();
    UprobeProgram::load(UprobeCode {
        instructions,
        license: object.license,
        _maps: copies.into_iter().map(|(_, copy, _)| copy).collect(),
    })
}
