//! An ELF symbol table, sorted for lookup by address.

use std::{borrow::Cow, cell::OnceCell, collections::HashMap, ops::Range};

use object::{
    LittleEndian as LE,
    elf::{self, Sym64},
};
use serde::{Deserialize, Serialize};

use crate::{
    Error,
    elf::{Elf, c_string},
    names,
};

/// The most names of one address that are compared for the best known.
const MAX_ALIASES: usize = 64;

/// A function or a global variable.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Symbol<'a> {
    /// The linkage name, which may be mangled.
    pub name: Cow<'a, str>,
    pub addresses: Range<u64>,
}

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    size: u64,
    /// The offset of the name in the string table.
    name: usize,
    is_local: bool,
}

#[derive(Default)]
pub struct Symbols {
    /// The defined functions, in order of address.
    functions: Vec<Entry>,
    /// The functions of a full symbol table that state no size, as assembly may not, in order of address.
    sizeless_functions: Vec<Entry>,
    /// The defined variables, in order of address.
    objects: Vec<Entry>,
    /// The IFUNC symbols, whose addresses are those of their resolvers.
    indirect_functions: Vec<Entry>,
    /// The string table.
    names: Vec<u8>,
    /// The address of each function whose name begins with an underscore and is not mangled.
    reserved_names: OnceCell<HashMap<String, u64>>,
}

impl Symbols {
    /// Adds the symbols in section `table`, whose string table is section `names`.
    pub fn add_table(&mut self, elf: &Elf, table: &str, names: &str) -> Result<(), Error> {
        let (bytes, names) = (elf.section_data(table)?, elf.section_data(names)?);
        for symbol in object::slice_from_all_bytes::<Sym64<LE>>(&bytes).unwrap_or_default() {
            let entries = match symbol.st_type() {
                _ if symbol.st_shndx.get(LE) == elf::SHN_UNDEF => continue,
                elf::STT_FUNC if symbol.st_size.get(LE) > 0 => &mut self.functions,
                elf::STT_FUNC if table == ".symtab" => &mut self.sizeless_functions,
                elf::STT_OBJECT if symbol.st_size.get(LE) > 0 => &mut self.objects,
                elf::STT_GNU_IFUNC => &mut self.indirect_functions,
                _ => continue,
            };
            entries.push(Entry {
                start: symbol.st_value.get(LE),
                size: symbol.st_size.get(LE),
                name: self.names.len() + symbol.st_name.get(LE) as usize,
                is_local: symbol.st_bind() == elf::STB_LOCAL,
            });
        }
        self.names.extend(names);
        self.sort();
        Ok(())
    }

    /// Adds functions that come from no symbol table, each with its name and its addresses.
    pub fn add_functions(&mut self, functions: impl Iterator<Item = (String, Range<u64>)>) {
        for (name, Range { start, end }) in functions {
            self.functions.push(Entry {
                start,
                size: end.saturating_sub(start),
                name: self.names.len(),
                is_local: true,
            });
            self.names.extend(name.bytes().chain([0]));
        }
        self.sort();
    }

    fn sort(&mut self) {
        self.functions.sort_by_key(|entry| entry.start);
        self.sizeless_functions.sort_by_key(|entry| entry.start);
        self.objects.sort_by_key(|entry| entry.start);
    }

    pub fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    fn symbol(&self, entry: &Entry) -> Option<Symbol<'_>> {
        let (name, _) = c_string(self.names.get(entry.name..)?)?;
        (!name.is_empty()).then_some(Symbol { name, addresses: entry.start..entry.start.checked_add(entry.size)? })
    }

    pub fn function_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.best_known(&self.functions, address)
    }

    /// The function with no size that is the last to start in `section` at or before `address`. It is taken to end
    /// where the next function starts.
    pub fn sizeless_function_at(&self, address: u64, section: &Range<u64>) -> Option<Symbol<'_>> {
        let [(sizeless, later_sizeless), (sized, later_sized)] = [&self.sizeless_functions, &self.functions]
            .map(|table| table.split_at(table.partition_point(|entry| entry.start <= address)));
        let is_last = |entry: &&Entry| {
            section.contains(&entry.start) && sized.last().is_none_or(|other| other.start < entry.start)
        };
        let entry = sizeless.last().filter(is_last)?;
        let end = later_sizeless
            .first()
            .into_iter()
            .chain(later_sized.first())
            .fold(section.end, |end, next| end.min(next.start));
        self.symbol(&Entry { size: end.checked_sub(entry.start)?, ..*entry })
    }

    pub fn object_at(&self, address: u64) -> Option<Symbol<'_>> {
        self.best_known(&self.objects, address)
    }

    /// Every name of the function that contains `address`.
    pub fn aliases_at(&self, address: u64) -> impl Iterator<Item = Symbol<'_>> {
        self.containing(&self.functions, address).map(|(symbol, _)| symbol)
    }

    /// The best known name of the function that a C library calls `name` internally: `write` for `__libc_write`.
    pub fn public_name(&self, name: &str) -> Option<Cow<'_, str>> {
        let is_reserved = |name: &str| name.starts_with('_') && !names::is_mangled(name);
        let index = || {
            let reserved = self.functions().filter(|symbol| is_reserved(&symbol.name));
            reserved.map(|symbol| (symbol.name.into_owned(), symbol.addresses.start)).collect()
        };
        let address = is_reserved(name).then(|| self.reserved_names.get_or_init(index).get(name))??;
        Some(self.function_at(*address)?.name)
    }

    /// The symbols that start last at or before `address` and contain it, each with whether it is local.
    fn containing<'a>(&'a self, table: &'a [Entry], address: u64) -> impl Iterator<Item = (Symbol<'a>, bool)> {
        let before = &table[..table.partition_point(|entry| entry.start <= address)];
        let start = before.last().map(|entry| entry.start);
        let aliases = before.iter().rev().take(MAX_ALIASES).take_while(move |entry| Some(entry.start) == start);
        let symbols = aliases.filter_map(|entry| Some((self.symbol(entry)?, entry.is_local)));
        symbols.filter(move |(symbol, _)| symbol.addresses.contains(&address))
    }

    fn best_known<'a>(&'a self, table: &'a [Entry], address: u64) -> Option<Symbol<'a>> {
        let rank = |(symbol, is_local): &(Symbol, bool)| (*is_local, names::obscurity(&symbol.name));
        self.containing(table, address).min_by_key(rank).map(|(symbol, _)| symbol)
    }

    pub fn functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.functions.iter().filter_map(|entry| self.symbol(entry))
    }

    /// The functions that start inside `addresses`, in order.
    pub fn functions_in(&self, addresses: Range<u64>) -> impl Iterator<Item = Symbol<'_>> {
        let from = &self.functions[self.functions.partition_point(|entry| entry.start < addresses.start)..];
        from.iter().take_while(move |entry| entry.start < addresses.end).filter_map(|entry| self.symbol(entry))
    }

    /// The IFUNC symbols, each with the addresses of its resolver.
    pub fn indirect_functions(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.indirect_functions.iter().filter_map(|entry| self.symbol(entry))
    }

    pub fn objects(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.objects.iter().filter_map(|entry| self.symbol(entry))
    }

    /// Whether `text` occurs anywhere in the string table.
    pub fn names_contain(&self, text: &str) -> bool {
        memchr::memmem::find(&self.names, text.as_bytes()).is_some()
    }
}
