//! `uprobe_multi`, which aya lacks. Unlike a perf uprobe it binds to one process, covers all its threads, takes many
//! sites at once, and raises USDT semaphores.

use std::{
    ffi::{CStr, CString},
    fs::File,
    io, mem,
    os::fd::{AsRawFd, OwnedFd},
};

use aya_obj::generated::{bpf_attach_type::BPF_TRACE_UPROBE_MULTI, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};

use super::descriptor;

/// `BPF_F_UPROBE_MULTI_RETURN`
const RETURN_PROBES: u32 = 1;

/// A probe, by offsets in its file.
#[derive(Clone, Copy)]
pub struct Uprobe {
    pub offset: u64,
    /// Zero for none.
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

pub fn load_uprobe_program(code: &[bpf_insn], license: &CStr) -> io::Result<OwnedFd> {
    // SAFETY: both pointers are borrowed for the whole call.
    unsafe {
        bpf(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            let load = &mut attributes.__bindgen_anon_3;
            load.prog_type = bpf_prog_type::BPF_PROG_TYPE_KPROBE as u32;
            load.expected_attach_type = BPF_TRACE_UPROBE_MULTI as u32;
            (load.insns, load.insn_cnt, load.license) =
                (code.as_ptr() as u64, code.len() as u32, license.as_ptr() as u64);
        })
    }
}

/// The probes last as long as the descriptor. Closing it takes tens of milliseconds.
pub fn attach_uprobes(
    program: &OwnedFd,
    file: &File,
    pid: u32,
    probes: &[Uprobe],
    on_return: bool,
) -> io::Result<OwnedFd> {
    assert_ne!(pid, 0, "process 0 would mean every process");
    let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let column = |field: fn(&Uprobe) -> u64| probes.iter().map(field).collect::<Vec<u64>>();
    let (offsets, semaphores, cookies) =
        (column(|one| one.offset), column(|one| one.semaphore), column(|one| one.cookie));
    // SAFETY: the path and the three arrays live to the end of this function.
    unsafe {
        bpf(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            let link = &mut attributes.link_create;
            link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            link.attach_type = BPF_TRACE_UPROBE_MULTI as u32;
            let multi = &mut link.__bindgen_anon_3.uprobe_multi;
            (multi.path, multi.pid, multi.cnt) = (path.as_ptr() as u64, pid, probes.len() as u32);
            (multi.offsets, multi.ref_ctr_offsets) = (offsets.as_ptr() as u64, semaphores.as_ptr() as u64);
            (multi.cookies, multi.flags) = (cookies.as_ptr() as u64, if on_return { RETURN_PROBES } else { 0 });
        })
    }
}
