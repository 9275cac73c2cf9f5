//! Facts about single instructions, including how the kernel treats a uprobe on each.

use iced_x86::{Code, EncodingKind, FlowControl, Instruction, Mnemonic, OpAccess, OpKind, Register};

use super::BranchCondition;
use crate::trace_probes::{TraceEvent, TraceProbe};

/// How many bytes of code [`is_usdt_nop`] takes.
pub const USDT_NOP_PREFIX_LEN: u64 = 2;
const NOP: u8 = 0x90;
const LONG_NOP_PREFIX: [u8; 2] = [0x0f, 0x1f];

/// Whether `code` is the start of a `nop`, as every genuine USDT probe site is.
pub fn is_usdt_nop(code: &[u8]) -> bool {
    code.first() == Some(&NOP) || code == LONG_NOP_PREFIX
}

/// The address that a direct jump or call leads to.
pub fn branch_target(instruction: &Instruction) -> Option<u64> {
    (instruction.op0_kind() == OpKind::NearBranch64).then(|| instruction.near_branch_target())
}

/// The address that a direct jump leads to. A call has none.
pub fn jump_target(instruction: &Instruction) -> Option<u64> {
    branch_target(instruction).filter(|_| !is_call(instruction))
}

pub fn is_call(instruction: &Instruction) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
}

/// Whether the instruction is a `mov` to memory.
pub fn is_store(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Mov && instruction.op0_kind() == OpKind::Memory
}

pub fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The address of the static variable that the instruction accesses, if the access is `size` bytes wide.
pub fn static_operand(instruction: &Instruction, size: usize) -> Option<u64> {
    (instruction.is_ip_rel_memory_operand() && instruction.memory_size().size() == size)
        .then(|| instruction.ip_rel_memory_address())
}

/// Whether the kernel emulates the instruction under a uprobe, so that a hit costs one trap. The kernel single-steps
/// any other instruction, at many times the cost. Long `nop`s are left out because newer kernels rewrite them to a
/// call, which overwrites the red zone.
pub fn is_emulated(instruction: &Instruction) -> bool {
    match instruction.code() {
        _ if !is_probeable(instruction) => false,
        Code::Nopd => instruction.len() == 1,
        Code::Push_r64 | Code::Call_rel32_64 | Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => true,
        _ => instruction.is_jcc_short_or_near(),
    }
}

/// Whether a uprobe can safely go on the instruction. The kernel refuses some prefixes, and may rewrite a long `nop`
/// to a call, which overwrites the red zone.
pub fn is_probeable(instruction: &Instruction) -> bool {
    instruction.encoding() == EncodingKind::Legacy
        && !instruction.has_lock_prefix()
        && matches!(instruction.segment_prefix(), Register::None | Register::FS | Register::GS)
        && (instruction.mnemonic() != Mnemonic::Nop || instruction.len() == 1)
}

/// The bytes by which the instruction lowers the stack pointer. `None` if the instruction transfers control, or
/// changes the stack pointer by anything but a constant.
pub fn stack_growth(instruction: &Instruction) -> Option<i64> {
    if instruction.op0_register() != Register::RSP || instruction.op0_kind() != OpKind::Register {
        let is_plain = instruction.flow_control() == FlowControl::Next && instruction.mnemonic() != Mnemonic::Leave;
        return is_plain.then(|| -i64::from(instruction.stack_pointer_increment()));
    }
    let amount = instruction.try_immediate(1).ok()? as i64;
    match instruction.mnemonic() {
        Mnemonic::Sub => Some(amount),
        Mnemonic::Add => amount.checked_neg(),
        _ => None,
    }
}

/// Whether the instruction loads the stack pointer from somewhere other than the frame pointer or the stack.
pub fn switches_stack(instruction: &Instruction) -> bool {
    let source = match instruction.op1_kind() {
        OpKind::Register => instruction.op1_register(),
        _ => instruction.memory_base(),
    };
    matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Xchg)
        && instruction.op0_register() == Register::RSP
        && ![Register::RBP, Register::RSP].contains(&source)
}

/// A probe that reports `event` at every execution of the instruction.
pub fn probe_at(instruction: &Instruction, event: TraceEvent) -> TraceProbe {
    TraceProbe {
        address: instruction.ip(),
        is_in_tail_callee: false,
        is_emulated: is_emulated(instruction),
        condition: BranchCondition::ALWAYS,
        event,
        loops: Vec::new(),
    }
}
