//! What a call into another module is a call of.

use std::collections::HashMap;

use iced_x86::{FlowControl, Instruction};
use object::{
    LittleEndian as LE,
    elf::{Rela64, Sym64},
};

use crate::{
    Error, Module, Symbol,
    elf::{Elf, c_string},
    x86_64::{static_operand, target},
};

const NEVER_RETURN: [&str; 13] = [
    "abort",
    "exit",
    "_exit",
    "__assert_fail",
    "__stack_chk_fail",
    "__cxa_throw",
    "__cxa_rethrow",
    "_Unwind_Resume",
    "_ZSt9terminatev",
    "longjmp",
    "siglongjmp",
    "__longjmp_chk",
    "pthread_exit",
];
/// A longer function is taken to return.
const SHORT: u64 = 1024;

/// By the address of its slot in the global offset table, the name of each import.
pub fn read(elf: &Elf) -> Result<HashMap<u64, String>, Error> {
    let (symbols, names) = (elf.data(".dynsym")?, elf.data(".dynstr")?);
    let symbols = object::slice_from_all_bytes::<Sym64<LE>>(&symbols).unwrap_or_default();
    let bytes = [elf.data(".rela.plt")?, elf.data(".rela.dyn")?].concat();
    let slot = |relocation: &Rela64<LE>| {
        let symbol = symbols.get(relocation.r_sym(LE, false) as usize).filter(|symbol| symbol.st_name.get(LE) != 0)?;
        let name = names.get(symbol.st_name.get(LE) as usize..)?;
        Some((relocation.r_offset.get(LE), c_string(&name[..name.len().min(128)])?.0.into_owned()))
    };
    Ok(object::slice_from_all_bytes(&bytes).unwrap_or_default().iter().filter_map(slot).collect())
}

impl Module {
    pub(crate) fn import_called_by(&self, call: &Instruction) -> Option<&str> {
        let through_stub = || {
            let start = target(call)?;
            let stub = self.body(&Symbol { name: "".into(), addresses: start..start.checked_add(16)? });
            let jump = stub.block(start).last().filter(|last| last.flow_control() == FlowControl::IndirectBranch)?;
            static_operand(jump, 8)
        };
        self.imports().get(&static_operand(call, 8).or_else(through_stub)?).map(String::as_str)
    }

    pub(crate) fn never_returns(&self, call: &Instruction) -> bool {
        let Some(callee) = target(call).and_then(|entry| self.function_at(entry)) else {
            let is_listed =
                |name: &str| NEVER_RETURN.contains(&name) || (name.starts_with("_ZSt") && name.contains("__throw_"));
            return self.import_called_by(call).is_some_and(is_listed);
        };
        let stays = |one: &Instruction| match one.flow_control() {
            FlowControl::Return | FlowControl::IndirectBranch => false,
            FlowControl::Call => true,
            _ => target(one).is_none_or(|to| callee.addresses.contains(&to)),
        };
        let is_whole = |last: &Instruction| last.next_ip() == callee.addresses.end;
        callee.addresses.end - callee.addresses.start <= SHORT && {
            let code = self.body(&callee).instructions;
            code.last().is_some_and(is_whole) && code.iter().all(stays)
        }
    }
}
