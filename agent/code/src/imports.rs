//! The symbols that a module imports from other modules.

use std::collections::HashMap;

use object::{
    LittleEndian as LE,
    elf::{Rela64, Sym64},
};

use crate::{
    Error,
    elf::{Elf, c_string},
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
/// An import with a longer name is left out.
const MAX_NAME_LEN: usize = 128;

/// Returns the name of each import, by the address of its slot in the global offset table.
pub fn read(elf: &Elf) -> Result<HashMap<u64, String>, Error> {
    let (symbols, names) = (elf.section_data(".dynsym")?, elf.section_data(".dynstr")?);
    let symbols = object::slice_from_all_bytes::<Sym64<LE>>(&symbols).unwrap_or_default();
    let bytes = [elf.section_data(".rela.plt")?, elf.section_data(".rela.dyn")?].concat();
    let slot = |relocation: &Rela64<LE>| {
        let symbol = symbols.get(relocation.r_sym(LE, false) as usize).filter(|symbol| symbol.st_name.get(LE) != 0)?;
        let name = names.get(symbol.st_name.get(LE) as usize..)?;
        Some((relocation.r_offset.get(LE), c_string(&name[..name.len().min(MAX_NAME_LEN)])?.0.into_owned()))
    };
    Ok(object::slice_from_all_bytes(&bytes).unwrap_or_default().iter().filter_map(slot).collect())
}

/// Whether the imported function `name` is one of the well-known functions that never return.
pub fn never_returns(name: &str) -> bool {
    NEVER_RETURN.contains(&name) || (name.starts_with("_ZSt") && name.contains("__throw_"))
}
