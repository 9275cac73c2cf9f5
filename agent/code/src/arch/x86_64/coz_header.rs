//! The marks of `coz.h`, found in the machine code so that stripped programs work too.
//!
//! Each macro tests a static flag. If that is clear, it looks its counter up by kind and name and then sets the flag.
//! So a mark is a read of a byte from which a path leads, through such a lookup, to a store of 1 in the same byte.

use std::collections::{BTreeSet, HashMap, HashSet};

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{
    Body,
    coz_counter::find_counter,
    instruction::{branch_target, is_call, is_store, static_operand},
};
use crate::{
    Module,
    elf::c_string,
    marks::{Mark, Role},
};

/// The first bytes of `mov byte [rip + offset], value`. Four bytes of offset follow, and then the value.
const STORE_BYTE_OPCODE: [u8; 2] = [0xc6, 0x05];
/// The most instructions that are followed from one test of a flag.
const MAX_STEPS: usize = 400;
const MAX_NAME_LEN: u64 = 1024;

/// The registers that are known to hold a constant.
type Constants = HashMap<Register, u64>;

/// The marks in a module that uses `coz.h`. Their counters have no count words yet.
pub fn coz_header_marks(module: &Module) -> Vec<Mark> {
    let mut functions_setting_a_byte = BTreeSet::new();
    for segment in module.elf.segments.iter().filter(|segment| segment.executable) {
        let code = module.elf.read_loaded(segment.addresses.clone()).unwrap_or_default();
        let found = memchr::memmem::find_iter(&code, &STORE_BYTE_OPCODE).filter(|at| code.get(at + 6) == Some(&1));
        functions_setting_a_byte.extend(
            found.filter_map(|at| Some(module.function_at(segment.addresses.start + at as u64)?.addresses.start)),
        );
    }
    let functions = functions_setting_a_byte.into_iter().filter_map(|start| module.function_at(start));
    functions.flat_map(|function| marks_in_body(module, &module.body(&function))).collect()
}

/// The address of the static byte that the instruction accesses.
fn static_byte(instruction: &Instruction) -> Option<u64> {
    static_operand(instruction, 1)
}

fn marks_in_body(module: &Module, body: &Body) -> Vec<Mark> {
    let mut marks = Vec::new();
    // Compilers may load a mark's name ahead of the loop that holds the mark.
    let mut hoisted = Constants::new();
    for (index, instruction) in body.instructions.iter().enumerate() {
        if let Some(flag) = static_byte(instruction).filter(|_| !is_store(instruction))
            && let Some((role, name)) = find_lookup(module, body, index, Some(flag), hoisted.clone())
            && let Some(site) = body.cheapest_site(instruction.ip())
        {
            marks.push(Mark {
                name,
                role,
                site,
                semaphore: None,
                counter_object: None,
                counter: find_counter(body, flag),
            });
        }
        if instruction.mnemonic() != Mnemonic::Pop {
            update_constants(instruction, &mut hoisted);
        }
    }
    marks
}

/// Searches the paths from the instruction at index `start` for a call that looks up a counter, and returns the role
/// and name that the call passes. With a `flag`, the path must go on to set that flag.
fn find_lookup(
    module: &Module,
    body: &Body,
    start: usize,
    flag: Option<u64>,
    constants: Constants,
) -> Option<(Role, String)> {
    let mut seen = HashSet::new();
    let mut pending = vec![(start, constants, None)];
    while let Some((index, mut constants, mut lookup)) = pending.pop() {
        let instruction = body.instructions.get(index)?;
        if seen.len() > MAX_STEPS || !seen.insert((index, lookup.is_some())) {
            continue;
        }
        if flag.is_some() && static_byte(instruction) == flag && seen.len() > 1 {
            match lookup {
                Some(found) if is_store(instruction) => return Some(found),
                _ => continue,
            }
        }
        if is_call(instruction) || instruction.flow_control() == FlowControl::IndirectBranch {
            // The compiler may have made a copy of the lookup with the arguments built in.
            let in_callee = || {
                let callee = module.function_at(branch_target(instruction).filter(|_| flag.is_some())?)?;
                find_lookup(module, &module.body(&callee), 0, None, constants.clone())
            };
            lookup = lookup.or_else(|| lookup_arguments(module, &constants)).or_else(in_callee);
            if flag.is_none() && lookup.is_some() {
                return lookup;
            }
        }
        update_constants(instruction, &mut constants);
        pending.extend(body.successors(index).map(|next| (next, constants.clone(), lookup.clone())));
    }
    None
}

/// The role and name of a mark, if the first two argument registers hold a kind of counter and a string.
fn lookup_arguments(module: &Module, constants: &Constants) -> Option<(Role, String)> {
    let (role, name) = (Role::from_coz_kind(*constants.get(&Register::RDI)?)?, *constants.get(&Register::RSI)?);
    let bytes = module.elf.read_loaded(name..name.checked_add(MAX_NAME_LEN)?)?;
    Some((role, c_string(&bytes)?.0.into_owned()))
}

/// Applies the effect of `instruction` to the registers that are known to hold a constant.
fn update_constants(instruction: &Instruction, constants: &mut Constants) {
    if is_call(instruction) {
        use Register::{R12, R13, R14, R15, RBP, RBX};
        constants.retain(|register, _| matches!(register, RBX | RBP | R12 | R13 | R14 | R15));
    }
    if instruction.op0_kind() != OpKind::Register
        || matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Push)
    {
        return;
    }
    let value = match instruction.code() {
        Code::Lea_r64_m if instruction.is_ip_rel_memory_operand() => Some(instruction.ip_rel_memory_address()),
        _ if instruction.mnemonic() != Mnemonic::Mov => None,
        _ if instruction.op1_kind() == OpKind::Register => {
            constants.get(&instruction.op1_register().full_register()).copied()
        }
        _ => instruction.try_immediate(1).ok(),
    };
    let register = instruction.op0_register().full_register();
    match value {
        Some(value) => constants.insert(register, value),
        None => constants.remove(&register),
    };
}
