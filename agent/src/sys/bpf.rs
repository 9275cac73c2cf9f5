//! Uprobes that are bound to one process, cover all its threads, carry a cookie and raise USDT semaphores, which aya
//! lacks. `uprobe_multi` takes many sites at once. An older kernel needs a perf event for each.

use std::{
    ffi::{CStr, CString},
    fs::{self, File},
    io, mem,
    os::fd::{AsRawFd, BorrowedFd, OwnedFd},
    sync::OnceLock,
};

use aya_obj::generated::{
    bpf_attach_type::{BPF_PERF_EVENT, BPF_TRACE_UPROBE_MULTI},
    bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type,
};
use perf_event_open_sys::{bindings, perf_event_open};

use super::descriptor;

/// `BPF_F_UPROBE_MULTI_RETURN`
const RETURN_PROBES: u32 = 1;
const UPROBE_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";

/// A probe, by offsets in its file.
#[derive(Clone, Copy, Default)]
pub struct Uprobe {
    pub offset: u64,
    /// The offset of a USDT semaphore, or zero for none.
    pub semaphore: u64,
    pub cookie: u64,
}

/// # Safety
/// `command` must return a descriptor, and the pointers that `fill` stores must outlive the call.
unsafe fn bpf(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: the attributes are integers, which the kernel wants zeroed. The rest is the caller's promise.
    unsafe {
        let mut attributes: bpf_attr = mem::zeroed();
        fill(&mut attributes);
        descriptor(libc::syscall(libc::SYS_bpf, command as u32, &raw mut attributes, size_of::<bpf_attr>()))
    }
}

/// Attaches a program to the tracepoint that it was loaded for, for as long as the returned descriptor lasts.
pub fn attach_tracepoint(program: BorrowedFd) -> io::Result<OwnedFd> {
    // SAFETY: the command returns a descriptor, and is given no pointer.
    unsafe {
        bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
            attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32
        })
    }
}

fn path_of(file: &File) -> io::Result<CString> {
    Ok(CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?)
}

/// The instructions of the program for uprobes.
pub struct UprobeCode {
    pub instructions: Vec<bpf_insn>,
    pub license: CString,
    /// The descriptors that the instructions refer to, which must stay open for as long as the code may be loaded.
    pub _maps: Vec<OwnedFd>,
}

impl UprobeCode {
    /// The kernel lets a program be attached either by `uprobe_multi` or by perf events.
    fn load(&self, for_uprobe_multi: bool) -> io::Result<OwnedFd> {
        // SAFETY: both pointers are borrowed for the whole call.
        unsafe {
            bpf(bpf_cmd::BPF_PROG_LOAD, |attributes| {
                let load = &mut attributes.__bindgen_anon_3;
                load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
                load.expected_attach_type = if for_uprobe_multi { BPF_TRACE_UPROBE_MULTI as u32 } else { 0 };
                (load.insns, load.insn_cnt, load.license) =
                    (self.instructions.as_ptr() as u64, self.instructions.len() as u32, self.license.as_ptr() as u64);
            })
        }
    }
}

pub struct UprobeProgram {
    code: UprobeCode,
    for_uprobe_multi: OwnedFd,
    /// It is loaded when first needed.
    for_perf_events: OnceLock<OwnedFd>,
    /// Whether the kernel has a `uprobe_multi` that works.
    pub has_uprobe_multi: bool,
}

impl UprobeProgram {
    pub fn load(code: UprobeCode) -> io::Result<Self> {
        let (for_uprobe_multi, for_perf_events) = (code.load(true)?, Default::default());
        let modern = Self { code, for_uprobe_multi, for_perf_events, has_uprobe_multi: true };
        // A folder cannot be probed, and only a kernel that has the call gets far enough to say so. The first kernels
        // with the call probed only one thread of a process, and can be told by not refusing a negative process id.
        let refusal = |pid: u32| {
            modern.attach_many(c"/", pid, &[Uprobe::default()], false).err().and_then(|error| error.raw_os_error())
        };
        if (refusal(std::process::id()), refusal(u32::MAX)) == (Some(libc::EBADF), Some(libc::EINVAL)) {
            Ok(modern)
        } else {
            Ok(Self { has_uprobe_multi: false, ..modern })
        }
    }

    /// Attaches probes, which last as long as the descriptors that are returned. Closing a descriptor takes tens of milliseconds.
    pub fn attach(&self, file: &File, pid: u32, probes: &[Uprobe], on_return: bool) -> io::Result<Vec<OwnedFd>> {
        assert_ne!(pid, 0, "process 0 would mean every process");
        match self.has_uprobe_multi {
            true => Ok(vec![self.attach_many(&path_of(file)?, pid, probes, on_return)?]),
            false => self.attach_by_thread(file, pid, probes, on_return),
        }
    }

    /// Attaches probes at these addresses in the daemon's own program.
    pub fn attach_to_self(&self, addresses: &[u64]) -> io::Result<Vec<OwnedFd>> {
        let maps = procfs::process::Process::myself().and_then(|own| own.maps()).map_err(io::Error::other)?;
        let locate = |address: &u64| {
            let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(address))?;
            Some(Uprobe { offset: address - map.address.0 + map.offset, semaphore: 0, cookie: 0 })
        };
        let probes: Vec<Uprobe> = addresses.iter().map(locate).collect::<Option<_>>().ok_or(io::ErrorKind::NotFound)?;
        self.attach(&File::open("/proc/self/exe")?, std::process::id(), &probes, false)
    }

    /// Like [`Self::attach`], for the process that has the thread `tid`, which need not be its main thread. The probes
    /// end with that thread.
    pub fn attach_by_thread(
        &self,
        file: &File,
        tid: u32,
        probes: &[Uprobe],
        on_return: bool,
    ) -> io::Result<Vec<OwnedFd>> {
        let path = path_of(file)?;
        probes.iter().map(|probe| self.attach_one(&path, tid, probe, on_return)).collect()
    }

    fn for_perf_events(&self) -> io::Result<&OwnedFd> {
        match self.for_perf_events.get() {
            Some(program) => Ok(program),
            None => self.code.load(false).map(|program| self.for_perf_events.get_or_init(|| program)),
        }
    }

    fn attach_many(&self, path: &CStr, pid: u32, probes: &[Uprobe], on_return: bool) -> io::Result<OwnedFd> {
        let column = |field: fn(&Uprobe) -> u64| probes.iter().map(field).collect::<Vec<u64>>();
        let (offsets, semaphores, cookies) =
            (column(|one| one.offset), column(|one| one.semaphore), column(|one| one.cookie));
        // SAFETY: the path and the three arrays live to the end of this function.
        unsafe {
            bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
                let link = &mut attributes.link_create;
                link.__bindgen_anon_1.prog_fd = self.for_uprobe_multi.as_raw_fd() as u32;
                link.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
                let multi = &mut link.__bindgen_anon_3.uprobe_multi;
                (multi.path, multi.pid, multi.cnt) = (path.as_ptr() as u64, pid, probes.len() as u32);
                (multi.offsets, multi.ref_ctr_offsets) = (offsets.as_ptr() as u64, semaphores.as_ptr() as u64);
                (multi.cookies, multi.flags) = (cookies.as_ptr() as u64, if on_return { RETURN_PROBES } else { 0 });
            })
        }
    }

    fn attach_one(&self, path: &CStr, pid: u32, probe: &Uprobe, on_return: bool) -> io::Result<OwnedFd> {
        let program = self.for_perf_events()?;
        let mut attributes = bindings::perf_event_attr::default();
        attributes.size = size_of_val(&attributes) as u32;
        attributes.type_ = fs::read_to_string(UPROBE_TYPE)?.trim().parse().map_err(io::Error::other)?;
        attributes.config = probe.semaphore << 32 | u64::from(on_return);
        (attributes.__bindgen_anon_3.uprobe_path, attributes.__bindgen_anon_4.probe_offset) =
            (path.as_ptr() as u64, probe.offset);
        // SAFETY: the attributes and the path outlive the first call. The link keeps the event open.
        unsafe {
            let event = descriptor(
                perf_event_open(&raw mut attributes, pid as i32, -1, -1, bindings::PERF_FLAG_FD_CLOEXEC.into()).into(),
            )?;
            bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
                let link = &mut attributes.link_create;
                (link.__bindgen_anon_1.prog_fd, link.__bindgen_anon_2.target_fd) =
                    (program.as_raw_fd() as u32, event.as_raw_fd() as u32);
                (link.attach_type, link.__bindgen_anon_3.perf_event.bpf_cookie) = (BPF_PERF_EVENT as u32, probe.cookie);
            })
        }
    }
}
