//! An ELF symbol table, sorted for lookup by address.

use std::{borrow::Cow, ops::Range};

use object::{
    LittleEndian as LE,
    elf::{self, Sym64},
};
use serde::{Deserialize, Serialize};

use crate::{
    Error,
    elf::{Elf, c_string},
};

/// A function or a global variable.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Symbol<'a> {
    /// The linkage name, which may be mangled.
    pub name: Cow<'a, str>,
    pub addresses: Range<u64>,
}

#[derive(Default)]
pub struct Symbols {
    /// The defined functions, in order of address.
    functions: Vec<Sym64<LE>>,
    /// The defined variables, in order of address.
    objects: Vec<Sym64<LE>>,
    /// The string table.
    names: Vec<u8>,
}

impl Symbols {
    /// Reads the symbols in section `table`, whose string table is section `names`.
    pub fn read(elf: &Elf, table: &str, names: &str) -> Result<Self, Error> {
        let bytes = elf.section_data(table)?;
        let all = object::slice_from_all_bytes::<Sym64<LE>>(&bytes).unwrap_or_default();
        let of_type = |wanted: u8| {
            let defined = |symbol: &&Sym64<LE>| symbol.st_shndx.get(LE) != elf::SHN_UNDEF && symbol.st_size.get(LE) > 0;
            let mut symbols: Vec<_> =
                all.iter().filter(defined).filter(|symbol| symbol.st_type() == wanted).copied().collect();
            // Lookup finds the last of several names for one address, so global names, the best known, go last.
            symbols.sort_by_key(|symbol| (symbol.st_value.get(LE), symbol.st_bind() != elf::STB_LOCAL));
            symbols
        };
        Ok(Self {
            functions: of_type(elf::STT_FUNC),
            objects: of_type(elf::STT_OBJECT),
            names: elf.section_data(names)?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    fn symbol(&self, entry: &Sym64<LE>) -> Option<Symbol<'_>> {
        let (name, _) = c_string(self.names.get(entry.st_name.get(LE) as usize..)?)?;
        let start = entry.st_value.get(LE);
        (!name.is_empty()).then_some(Symbol { name, addresses: start..start.checked_add(entry.st_size.get(LE))? })
    }

    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.containing(&self.functions, address)
    }

    pub fn object_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.containing(&self.objects, address)
    }

    fn containing(&self, table: &[Sym64<LE>], address: u64) -> Option<Symbol<'_>> {
        let after = table.partition_point(|entry| entry.st_value.get(LE) <= address);
        self.symbol(&table[after.checked_sub(1)?]).filter(|symbol| symbol.addresses.contains(&address))
    }

    pub fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.functions.iter().filter_map(|entry| self.symbol(entry))
    }

    pub fn objects(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.objects.iter().filter_map(|entry| self.symbol(entry))
    }

    /// Whether `text` occurs anywhere in the string table.
    pub fn names_contain(&self, text: &str) -> bool {
        memchr::memmem::find(&self.names, text.as_bytes()).is_some()
    }
}
