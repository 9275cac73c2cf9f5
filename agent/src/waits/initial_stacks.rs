//! Walks the stacks of the threads that were blocked before the recording began. An eBPF program can walk only the
//! stack of the current thread.

use std::{fs::File, os::unix::fs::FileExt};

use rprofd_shared::{
    address::{AddressSpace, ModuleAddress},
    event::MAX_FRAMES,
    unwind::{Registers, Rule},
    wait::ThreadWait,
};

use crate::{kernel::WaitTables, target::Targets};

/// The stack id and the frames of each wait that began before the recording. A thread that has run during its walk is
/// left out, since its stack may have changed.
pub fn walk_all(tables: &WaitTables, targets: &Targets) -> Vec<(u64, Vec<ModuleAddress>)> {
    let mut waits = tables.open_waits();
    waits.retain(|(tid, wait)| wait.key.stack == ThreadWait::initial_stack_id(*tid));
    waits.sort_by_key(|(_, wait)| wait.key.pid);
    let mut stacks = Vec::new();
    for waits in waits.chunk_by(|(_, one), (_, other)| one.key.pid == other.key.pid) {
        let pid = waits[0].1.key.pid;
        let process = targets.members.get(pid).map(|member| &member.process);
        let memory =
            process.and_then(|process| process.proc.mem().ok().filter(|_| targets.caller.authorise(process).is_ok()));
        let (Some(memory), Some(space)) = (memory, tables.address_space(pid)) else { continue };
        for (tid, wait) in waits {
            let [ip, sp, bp] = wait.registers;
            let frames = walk(tables, &space, &memory, Registers { ip, sp, bp });
            if tables.wait_of(*tid).is_some_and(|later| later.since == wait.since) {
                stacks.push((wait.key.stack, frames));
            }
        }
    }
    stacks
}

fn walk(tables: &WaitTables, space: &AddressSpace, memory: &File, innermost: Registers) -> Vec<ModuleAddress> {
    let read = |address: u64| {
        let mut word = [0; 8];
        memory.read_exact_at(&mut word, address).ok().map(|()| u64::from_ne_bytes(word))
    };
    let (mut frames, mut next) = (Vec::new(), Some(innermost));
    while let Some(registers) = next.filter(|_| frames.len() < MAX_FRAMES) {
        let (frame, rule) = tables.locate(space, registers.ip).unwrap_or((ModuleAddress::UNKNOWN, Rule::UNKNOWN));
        frames.push(frame);
        next = rule.step(registers, read);
    }
    frames
}
