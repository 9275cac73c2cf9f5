//! Puts a helper into a running process. Only unused bytes are written, and the one step that commits is the change
//! of a held thread's registers, after which the [`stub`] does the rest by itself.

use std::os::unix::fs::FileExt;

use libc::user_regs_struct;
use procfs::process::{LimitValue, MMapPath};
use rprofd_shared::probe::Action;
use zerocopy::{FromZeros, IntoBytes};

use crate::{
    parser::Module,
    probes::{Group, Site},
    recording::Context,
    sys::stub::{self, Frame},
    target::Process,
    tracer::Held,
};

/// The stack that the stub and the helper need, with room for a signal handler on top.
const STACK: u64 = 96 << 10;
/// Where an ELF header has the entry point.
const ENTRY: usize = 24;

/// Why a process cannot take the helper.
pub type Obstacle = &'static str;

pub const NOT_MAPPED: Obstacle = "it could not map the helper, for lack of memory, descriptors or permission";

fn is_helper(module: &Module, image: &[u8]) -> bool {
    module.name().contains("rprofd-helper") && module.name().ends_with(&rprofd_helper::file_name_of(image))
}

/// If a module, given with its number, is the helper `image`, has its reports take `role`.
pub fn listen(context: &mut Context, group: Group, (number, module): (u32, &Module), image: &[u8], role: u8) {
    for probe in is_helper(module, image).then(|| module.usdt_probes()).into_iter().flatten() {
        let site = Site { semaphore: probe.semaphore, ..Site::plain(probe.site, Action::new(role, 0)) };
        context.probes.add(group, number, site);
    }
}

/// Where a helper is mapped in a process, if it is.
fn helper_base(context: &Context, pid: u32, image: &[u8]) -> Option<u64> {
    let is_it = |module: u32| context.library.get(module).is_some_and(|module| is_helper(module, image));
    context.members.get(pid)?.modules().find(|&(module, _)| is_it(module)).map(|(_, bias)| bias)
}

fn check_thread(process: &Process, tid: u32, image: &[u8], must_map: bool) -> Result<(), Obstacle> {
    let status = process.read(&format!("task/{tid}/status")).map_err(|_| "it has exited")?;
    let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
    let file_limit = process.proc.limits().map(|limits| limits.max_file_size.soft_limit);
    if must_map && !["", "0"].contains(&field("Seccomp:")) {
        Err("it has a seccomp filter, which might kill it for the syscalls that map the helper")
    } else if must_map && matches!(file_limit, Ok(LimitValue::Value(limit)) if limit < image.len() as u64) {
        Err("its limit on the size of files is below that of the helper")
    } else if field("x86_Thread_features:").contains("shstk") {
        Err("it has a shadow stack")
    } else if !is_x86_feature_detected!("xsave") {
        Err("this processor lacks XSAVE")
    } else {
        Ok(())
    }
}

/// Only a thread's own stack has known bounds. That of a fiber may have the program's data right below it.
fn has_room_on_stack(process: &Process, registers: &user_regs_struct) -> Option<bool> {
    let maps = process.maps()?;
    let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&registers.rsp))?;
    Some(match (&map.pathname, process.proc.limits().ok()?.max_stack_size.soft_limit) {
        (MMapPath::Stack, LimitValue::Unlimited) => true,
        (MMapPath::Stack, LimitValue::Value(limit)) => map.address.1 - registers.rsp + STACK <= limit,
        (MMapPath::Heap, _) => false,
        // The C library keeps a thread's control block at the top of its stack.
        _ => (registers.rsp..map.address.1).contains(&registers.fs_base) && registers.rsp - map.address.0 >= STACK,
    })
}

/// Padding at the end of a module's code. The dynamic loader's is best, since that module is never unloaded.
fn room_for_stub(context: &Context, held: &Held) -> Option<u64> {
    let member = context.members.get(held.pid)?;
    let (modules, host) = (member.modules(), member.place_of(held.registers.rip).module());
    let places = modules.filter_map(|(number, bias)| {
        let module = context.library.get(number)?;
        let stays = ["ld-", "libc.", "libm.", "libstdc++.", "libgcc_s."]
            .iter()
            .position(|name| module.name().starts_with(name));
        let rank = stays.or((number == host).then_some(usize::MAX))?;
        let spare = module.code_padding().filter(|spare| spare.end - spare.start >= stub::code().len() as u64)?;
        Some((rank, (spare.end - stub::code().len() as u64).wrapping_add(bias)))
    });
    places.min().map(|(_, address)| address)
}

/// Returns the registers with which `held` calls the entry point of the helper `image`, and then carries on.
pub fn call_helper(
    context: &Context,
    held: &Held,
    image: &[u8],
    arguments: &[u64],
) -> Result<user_regs_struct, Obstacle> {
    let process = &context.members.get(held.pid).ok_or("it has exited")?.process;
    let base = helper_base(context, held.pid, image);
    check_thread(process, held.tid, image, base.is_none())?;
    if has_room_on_stack(process, &held.registers) != Some(true) {
        return Err("it runs on a stack that is too small, or is not the thread's own");
    }
    let rip = room_for_stub(context, held).ok_or("none of its modules has room for the code that maps the helper")?;
    let rsp = held.registers.rsp - (stub::RED_ZONE + size_of::<Frame>()) as u64;

    let (mut frame, name) = (Frame::new_zeroed(), rprofd_helper::file_name_of(image));
    (frame.return_address, frame.base, frame.image_len) = (held.registers.rip, base.unwrap_or(0), image.len() as u64);
    frame.entry.as_mut_bytes().copy_from_slice(&image[ENTRY..ENTRY + 8]);
    frame.name[..name.len()].copy_from_slice(name.as_bytes());
    frame.arguments[..arguments.len()].copy_from_slice(arguments);
    frame.image[..image.len()].copy_from_slice(image);

    let memory = process.memory().map_err(|_| "its memory cannot be opened")?;
    context.caller.authorise(process).map_err(|_| "you may no longer profile it")?;
    let written = memory.write_all_at(stub::code(), rip).and_then(|()| memory.write_all_at(frame.as_bytes(), rsp));
    written.map_err(|_| "the kernel does not let a debugger write to its code")?;
    Ok(user_regs_struct { rip, rsp, ..held.registers })
}
