//! Puts a helper into a running process. Only unused bytes are written, and the one step that commits is the change
//! of a held thread's registers, after which the [`stub`] does the rest by itself.

mod ring_reader;
mod rings;
mod target_clock;

use std::os::unix::fs::FileExt;

use procfs::process::{LimitValue, MMapPath};
use rprofd_shared::probe::Action;
use zerocopy::{FromZeros, IntoBytes};

pub use self::rings::{HelperEvent, Rings};
use crate::{
    arch::{
        self, Registers, helper_syscalls,
        stub::{self, Frame},
    },
    parser::Module,
    probes::{Group, Probes, Site},
    process::Process,
    seccomp::Filter,
    target::Targets,
    tracer::Held,
};

/// The stack that the stub and the helper need, with room for a signal handler on top.
const STACK_NEEDED: u64 = 108 << 10;
/// Where an ELF header has the entry point.
const ELF_ENTRY_OFFSET: usize = 24;

/// Why a process cannot take the helper, as a clause that follows "because".
pub type InjectionError = &'static str;

/// The only error after which the injection can be tried again, with the next thread that is held.
pub const HOLD_EXPIRED: InjectionError = "reading its code took longer than a thread may be held";
pub const NOT_MAPPED: InjectionError = "it could not map the helper, for lack of memory, descriptors or permission";

fn is_helper(module: &Module, image: &[u8]) -> bool {
    module.name().contains("rprofd-helper") && module.name().ends_with(&rprofd_helper::file_name_of(image))
}

fn add_probe(probes: &mut Probes, group: Group, id: u32, module: &Module, name: &str, role: u8) {
    for probe in module.usdt_probes().iter().filter(|probe| probe.name == name) {
        let site = Site { semaphore: probe.semaphore, ..Site::plain(probe.site, Action::new(role, 0)) };
        probes.add(group, id, site);
    }
}

/// If `module` is the helper `image`, probes the place where the helper reports its rare events, with an action of this
/// `role`. The helper is active for as long as that probe is attached.
pub fn probe_helper(probes: &mut Probes, group: Group, id: u32, module: &Module, image: &[u8], role: u8) {
    if is_helper(module, image) {
        add_probe(probes, group, id, module, "helper", role);
    }
}

/// Like [`probe_helper`], for the events on which the eBPF programs must act before the thread goes on, such as the
/// visits of a point. Each of those events then costs the target a trap.
pub fn probe_synchronous_events(probes: &mut Probes, group: Group, id: u32, module: &Module, image: &[u8], role: u8) {
    if is_helper(module, image) {
        add_probe(probes, group, id, module, "synchronous", role);
    }
}

/// Where a helper is mapped in a process, if it is.
fn helper_base(targets: &Targets, pid: u32, image: &[u8]) -> Option<u64> {
    let is_it = |module: u32| targets.modules.get(module).is_some_and(|module| is_helper(module, image));
    targets.members.get(pid)?.modules().find(|&(module, _)| is_it(module)).map(|(_, bias)| bias)
}

/// Fails unless the seccomp filters of a thread allow every syscall that the helper `image` can cause. `status` is the
/// text of the thread's status file in `/proc`.
fn check_seccomp(status: &str, filters: &[Filter], image: &[u8], must_map: bool) -> Result<(), InjectionError> {
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    if ["", "0"].contains(&field("Seccomp:")) {
        return Ok(());
    } else if filters.is_empty() || field("Seccomp_filters:").parse() != Ok(filters.len()) {
        return Err("its seccomp filters cannot be read, and might kill it for the helper's syscalls");
    }
    let lists = [
        (must_map, helper_syscalls::OF_STUB),
        (true, helper_syscalls::OF_EVERY_HELPER),
        (image == rprofd_helper::OPENCL_IMAGE, helper_syscalls::OF_OPENCL_HELPER),
        (true, helper_syscalls::OF_C_LIBRARY),
    ];
    let mut syscalls = lists.into_iter().filter(|&(applies, _)| applies).flat_map(|(_, list)| list);
    let refused = syscalls.find(|syscall| !filters.iter().all(|filter| filter.allows(syscall)));
    refused.map_or(Ok(()), |syscall| Err(syscall.refusal))
}

fn check_thread(process: &Process, held: &Held, image: &[u8], must_map: bool) -> Result<(), InjectionError> {
    let status = process.read(&format!("task/{}/status", held.tid)).map_err(|_| "it has exited")?;
    check_seccomp(&status, &held.seccomp_filters, image, must_map)?;
    let file_limit = process.proc.limits().map(|limits| limits.max_file_size.soft_limit);
    if must_map && matches!(file_limit, Ok(LimitValue::Value(limit)) if limit < image.len() as u64) {
        Err("its limit on the size of files is below that of the helper")
    } else if arch::has_shadow_stack(&status) {
        Err("it has a shadow stack")
    } else {
        stub::unsupported_reason().map_or(Ok(()), Err)
    }
}

/// Whether the stub fits below the stack pointer. Only a thread's own stack has known bounds: the stack of a fiber
/// may have the program's data right below it.
fn has_room_on_stack(process: &Process, registers: &Registers) -> Option<bool> {
    let maps = process.maps()?;
    let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&registers.sp()))?;
    Some(match (&map.pathname, process.proc.limits().ok()?.max_stack_size.soft_limit) {
        (MMapPath::Stack, LimitValue::Unlimited) => true,
        (MMapPath::Stack, LimitValue::Value(limit)) => map.address.1 - registers.sp() + STACK_NEEDED <= limit,
        (MMapPath::Heap, _) => false,
        // The C library keeps a thread's control block at the top of its stack.
        _ => {
            (registers.sp()..map.address.1).contains(&registers.thread_pointer())
                && registers.sp() - map.address.0 >= STACK_NEEDED
        }
    })
}

/// An address for the stub, in the padding at the end of a module's code. The dynamic loader is the best module, since it
/// is never unloaded.
fn room_for_stub(targets: &Targets, held: &Held) -> Option<u64> {
    let member = targets.members.get(held.pid)?;
    let (modules, current_module) = (member.modules(), member.module_address(held.registers.ip()).module());
    let places = modules.filter_map(|(id, bias)| {
        let module = targets.modules.get(id)?;
        let permanence = ["ld-", "libc.", "libm.", "libstdc++.", "libgcc_s."]
            .iter()
            .position(|name| module.name().starts_with(name));
        let rank = permanence.or((id == current_module).then_some(usize::MAX))?;
        let padding =
            module.code_padding().filter(|padding| padding.end - padding.start >= stub::code().len() as u64)?;
        Some((rank, (padding.end - stub::code().len() as u64).wrapping_add(bias)))
    });
    places.min().map(|(_, address)| address)
}

/// Makes `held` call the entry point of the helper `image` when it is released, and then carry on.
pub fn call_helper(targets: &Targets, held: &Held, image: &[u8], arguments: &[u64]) -> Result<(), InjectionError> {
    call_helper_and_go_to(targets, held, image, arguments, held.registers.ip())
}

/// Like [`call_helper`], but the thread carries on at `next_ip`.
pub fn call_helper_and_go_to(
    targets: &Targets,
    held: &Held,
    image: &[u8],
    arguments: &[u64],
    next_ip: u64,
) -> Result<(), InjectionError> {
    let process = &targets.members.get(held.pid).ok_or("it has exited")?.process;
    let base = helper_base(targets, held.pid, image);
    check_thread(process, held, image, base.is_none())?;
    if has_room_on_stack(process, &held.registers) != Some(true) {
        return Err("it runs on a stack that is too small, or is not the thread's own");
    }
    let stub_address =
        room_for_stub(targets, held).ok_or("none of its modules has room for the code that maps the helper")?;
    let frame_address = held.registers.sp() - (stub::RED_ZONE + size_of::<Frame>()) as u64;

    let (mut frame, name) = (Frame::new_zeroed(), rprofd_helper::file_name_of(image));
    (frame.return_address, frame.base, frame.image_len) = (next_ip, base.unwrap_or(0), image.len() as u64);
    frame.entry.as_mut_bytes().copy_from_slice(&image[ELF_ENTRY_OFFSET..ELF_ENTRY_OFFSET + 8]);
    frame.name[..name.len()].copy_from_slice(name.as_bytes());
    frame.arguments[..arguments.len()].copy_from_slice(arguments);
    frame.image[..image.len()].copy_from_slice(image);

    let memory = process.memory().map_err(|_| "its memory cannot be opened")?;
    targets.caller.authorise(process).map_err(|_| "you may no longer profile it")?;
    // From here on the thread must not run, or the frame would land in a part of its stack that is in use.
    if !held.pin() {
        return Err(HOLD_EXPIRED);
    }
    let written = memory
        .write_all_at(stub::code(), stub_address)
        .and_then(|()| memory.write_all_at(frame.as_bytes(), frame_address));
    written.map_err(|_| "the kernel does not let a debugger write to its code")?;
    held.redirect(held.registers.with_ip_and_sp(stub_address, frame_address));
    Ok(())
}
