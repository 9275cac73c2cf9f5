//! The marks of `coz.h`, found in the machine code so that stripped programs work too.
//!
//! Each macro tests a static flag. If that is clear, it looks its counter up by kind and name and then sets the flag.
//! So a mark is a read of a byte from which a path leads, through such a lookup, to a store of 1 in the same byte.

use std::collections::{BTreeSet, HashMap, HashSet};

use iced_x86::{Code, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{Counter, Mark, Role, coz_counter};
use crate::{
    Module,
    elf::c_string,
    x86_64::{self, Body, is_store},
};

/// The symbol that every user of the header asks the loader for.
const LOOKUP: &[u8] = b"_coz_get_counter\0";
/// The start of `mov byte [rip + ...], ...`, whose last byte is the value.
const STORE_BYTE: [u8; 2] = [0xc6, 0x05];
/// Instructions followed from one test of a flag.
const MAX_STEPS: usize = 400;
const MAX_NAME: u64 = 1024;

/// The registers that are known to hold a constant.
type Constants = HashMap<Register, u64>;

pub fn marks(module: &Module) -> Vec<Mark> {
    if memchr::memmem::find(&module.check(module.elf.data(".rodata")), LOOKUP).is_none() {
        return Vec::new();
    }
    let mut stores = BTreeSet::new();
    for segment in module.elf.segments.iter().filter(|segment| segment.executable) {
        let code = module.elf.loaded(segment.addresses.clone()).unwrap_or_default();
        let found = memchr::memmem::find_iter(&code, &STORE_BYTE).filter(|at| code.get(at + 6) == Some(&1));
        stores.extend(
            found.filter_map(|at| Some(module.function_at(segment.addresses.start + at as u64)?.addresses.start)),
        );
    }
    let functions = stores.into_iter().filter_map(|start| module.function_at(start));
    let mut marks: Vec<Mark> = functions.flat_map(|function| in_body(module, &module.body(&function))).collect();
    coz_counter::allot(&mut marks, &module.elf.spare);
    marks
}

/// The static byte that an instruction touches.
fn flag(instruction: &Instruction) -> Option<u64> {
    x86_64::static_operand(instruction, 1)
}

fn in_body(module: &Module, body: &Body) -> Vec<Mark> {
    let mut marks = Vec::new();
    // Compilers load a name ahead of the loop that uses it.
    let mut hoisted = Constants::new();
    for (index, instruction) in body.instructions.iter().enumerate() {
        if let Some(flag) = flag(instruction).filter(|_| !is_store(instruction))
            && let Some((role, name)) = follow(module, body, index, Some(flag), hoisted.clone())
            && let Some(site) = body.cheap_site(instruction.ip())
        {
            marks.push(Mark { name, role, site, semaphore: None, object: None, counter: Counter::behind(body, flag) });
        }
        if instruction.mnemonic() != Mnemonic::Pop {
            track(instruction, &mut hoisted);
        }
    }
    marks
}

/// Searches the paths from instruction `start` for a lookup. With a `flag`, the path must go on to set it.
fn follow(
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
        if flag.is_some() && self::flag(instruction) == flag && seen.len() > 1 {
            match lookup {
                Some(found) if is_store(instruction) => return Some(found),
                _ => continue,
            }
        }
        if x86_64::is_call(instruction) || instruction.flow_control() == FlowControl::IndirectBranch {
            // The compiler may have made a copy of the lookup with the arguments built in.
            let in_callee = || {
                let callee = module.function_at(x86_64::target(instruction).filter(|_| flag.is_some())?)?;
                follow(module, &module.body(&callee), 0, None, constants.clone())
            };
            lookup = lookup.or_else(|| arguments(module, &constants)).or_else(in_callee);
            if flag.is_none() && lookup.is_some() {
                return lookup;
            }
        }
        track(instruction, &mut constants);
        pending.extend(body.successors(index).map(|next| (next, constants.clone(), lookup.clone())));
    }
    None
}

fn arguments(module: &Module, constants: &Constants) -> Option<(Role, String)> {
    let (role, name) = (Role::of_coz(*constants.get(&Register::RDI)?)?, *constants.get(&Register::RSI)?);
    let bytes = module.elf.loaded(name..name.checked_add(MAX_NAME)?)?;
    Some((role, c_string(&bytes)?.0.into_owned()))
}

fn track(instruction: &Instruction, constants: &mut Constants) {
    if x86_64::is_call(instruction) {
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
