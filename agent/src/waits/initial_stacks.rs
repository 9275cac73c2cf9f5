//! Walks the stacks of the threads that were blocked before the recording began. An eBPF program can walk only the
//! stack of the current thread.

use std::{collections::VecDeque, fs::File, os::unix::fs::FileExt};

use rprofd_shared::{
    address::{AddressSpace, ModuleAddress},
    event::MAX_FRAMES,
    python::{self, PythonLayout, field},
    unwind::{Registers, Rule},
    wait::ThreadWait,
};

use crate::{kernel::WaitTables, process::Process, target::Targets};

/// The process, the stack id and the frames of each wait that began before the recording. A thread that has run during
/// its walk is left out, since its stack may have changed.
pub fn walk_all(tables: &WaitTables, targets: &Targets) -> Vec<(u32, u64, Vec<ModuleAddress>)> {
    let mut waits = tables.open_waits();
    waits.retain(|(tid, wait)| wait.key.stack == ThreadWait::initial_stack_id(*tid));
    waits.sort_by_key(|(_, wait)| wait.key.pid);
    let mut stacks = Vec::new();
    for waits in waits.chunk_by(|(_, one), (_, other)| one.key.pid == other.key.pid) {
        let pid = waits[0].1.key.pid;
        let process = targets.members.get(pid).map(|member| &member.process);
        let memory = process
            .and_then(|process| process.open_file("mem").ok().filter(|_| targets.caller.authorise(process).is_ok()));
        let (Some(memory), Some(space)) = (memory, tables.address_space(pid)) else { continue };
        for (tid, wait) in waits {
            let [ip, sp, bp] = wait.registers;
            let frames = walk(tables, &space, &memory, *tid, Registers { ip, sp, bp, bx: 0 });
            if tables.wait_of(*tid).is_some_and(|later| later.since == wait.since) {
                stacks.push((pid, wait.key.stack, frames));
            }
        }
    }
    stacks
}

fn walk(
    tables: &WaitTables,
    space: &AddressSpace,
    memory: &File,
    tid: u32,
    innermost: Registers,
) -> Vec<ModuleAddress> {
    let read = |address: u64| {
        let mut word = [0; 8];
        memory.read_exact_at(&mut word, address).ok().map(|()| u64::from_ne_bytes(word))
    };
    let generated = |address| ModuleAddress::generated(space.slot, address);
    let mut python = python_frames(&space.python, tid, read).unwrap_or_default();
    let (mut frames, mut next, mut is_whole) = (Vec::new(), Some(innermost), false);
    while let Some(registers) = next.filter(|_| frames.len() < MAX_FRAMES) {
        let (frame, rule) = tables.locate(space, registers.ip).unwrap_or((generated(registers.ip), Rule::UNKNOWN));
        (next, is_whole) = (rule.step(registers, |_| None, read), rule == Rule::OUTERMOST);
        // The Python frames that a native frame runs come before it.
        while let Some((instruction, _)) =
            python.pop_front_if(|(_, group)| next.is_none_or(|caller| *group <= caller.sp))
        {
            frames.push(generated(instruction));
        }
        frames.push(frame);
    }
    frames.extend((!is_whole).then_some(ModuleAddress::CUT));
    frames
}

/// The Python frames of a thread, innermost first: the address of each instruction, and that of its group.
fn python_frames(
    layout: &PythonLayout,
    tid: u32,
    read: impl Fn(u64) -> Option<u64> + Copy,
) -> Option<VecDeque<(u64, u64)>> {
    let threads =
        std::iter::successors(Some(layout.first_thread(read)?), |&state| field(read, state, PythonLayout::NEXT_THREAD));
    let own_tid = *Process::status_of(tid)?.nspid?.last()? as u64;
    let has_tid =
        |&state: &u64| field(read, state, layout.thread_id + PythonLayout::NATIVE_ID_DISTANCE) == Some(own_tid);
    let mut cursor = layout.innermost_frame(threads.take(python::MAX_THREADS as usize).find(has_tid)?, read)?;
    let (mut frames, mut group) = (VecDeque::new(), Vec::new());
    for _ in 0..python::MAX_FRAMES {
        let Some((content, next)) = layout.step(cursor, read) else { break };
        group.extend(content.instruction);
        if let Some(address) = content.group_address {
            frames.extend(group.drain(..).map(|instruction| (instruction, address)));
        }
        cursor = next;
    }
    frames.extend(group.into_iter().map(|instruction| (instruction, u64::MAX)));
    Some(frames)
}
