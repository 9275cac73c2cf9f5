//! Tells whether a timer sample has accessed the data object that the experiment under way speeds up.

use aya_ebpf::{btf_maps::HashMap, macros::btf_map};
use rprofd_shared::{
    arch::GeneralRegisters,
    control::Control,
    memory::{AccessRule, InstructionKey, MAX_ACCESS_RULES},
};

use crate::programs::task::{Task, current_pid};

#[btf_map]
static ACCESS_RULES: HashMap<InstructionKey, AccessRule, MAX_ACCESS_RULES> = HashMap::new();

/// Whether the current thread, which was sampled in user mode, has just accessed the selected object.
#[inline(never)]
pub fn is_accessed(control: &Control) -> bool {
    let (object, user) = (control.memory.selected_object.get(), Task::current().user_registers());
    let pid = current_pid().into();
    // SAFETY: the entry outlives the program.
    let Some(rule) = (unsafe { ACCESS_RULES.get(InstructionKey { pid, ip: user.ip() }) }) else { return false };
    if rule.only_object != 0 || rule.possible_objects & AccessRule::bit_of(object) == 0 {
        return rule.only_object == object;
    }
    let mut registers = GeneralRegisters::default();
    user.store_all(&mut registers);
    let (address, mut blocks) = (rule.address(&registers), control.memory.selected_blocks.iter());
    blocks.any(|block| address.wrapping_sub(block.start.get()) < block.len.get() && block.pid.get() == pid)
}
