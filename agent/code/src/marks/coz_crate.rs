//! The marks of Rust's `coz` crate. Each is a static `Counter` that is passed to one shared method.

use std::collections::HashMap;

use object::{LittleEndian as LE, elf::Rela64};

use super::{Mark, Role};
use crate::{Module, Symbol};

/// The plausible sizes in bytes of the crate's `Counter`, which holds a cell, a kind and a string slice.
const COUNTER_SIZES: std::ops::RangeInclusive<u64> = 24..=64;
const MAX_NAME_LEN: u64 = 1024;

pub fn marks(module: &Module) -> Vec<Mark> {
    let sites = module.argument_sites("coz::Counter::increment");
    if sites.is_empty() {
        return Vec::new();
    }
    let table = module.report_or_default(module.elf.section_data(".rela.dyn"));
    let relocations = object::slice_from_all_bytes::<Rela64<LE>>(&table).unwrap_or_default();
    let pointers: HashMap<u64, u64> =
        relocations.iter().map(|entry| (entry.r_offset.get(LE), entry.r_addend.get(LE) as u64)).collect();

    let counters = module.symbols().objects().filter(|symbol| symbol.name.contains("COUNTER"));
    let counters =
        counters.filter_map(|symbol| Some((name_and_role(module, &symbol, &pointers)?, symbol.addresses.start)));
    let at_each_site = |((name, role), object): ((String, Role), u64)| {
        sites.iter().map(move |&site| Mark {
            name: name.clone(),
            role,
            site,
            semaphore: None,
            counter_object: Some(object),
            counter: None,
        })
    };
    counters.flat_map(at_each_site).collect()
}

/// Reads a mark's name and role from the static `counter`. `pointers` gives the words that relocations fill in. The
/// compiler chooses the order of the fields. In the file the cell is still empty, so the name is the only pointer that
/// a length follows, and the kind is the only other small number.
fn name_and_role(module: &Module, counter: &Symbol, pointers: &HashMap<u64, u64>) -> Option<(String, Role)> {
    let start = counter.addresses.start;
    let bytes = module
        .elf
        .read_loaded(counter.addresses.clone())
        .filter(|bytes| COUNTER_SIZES.contains(&(bytes.len() as u64)))?;
    let word = |(index, bytes): (usize, &[u8; 8])| {
        pointers.get(&(start + 8 * index as u64)).copied().unwrap_or(u64::from_le_bytes(*bytes))
    };
    let mut words: Vec<u64> = bytes.as_chunks().0.iter().enumerate().map(word).collect();

    let (index, name) = words.windows(2).enumerate().find_map(|(index, pair)| {
        let plausible = pair[0] > MAX_NAME_LEN && (1..=MAX_NAME_LEN).contains(&pair[1]);
        let bytes = module.elf.read_loaded(pair[0]..pair[0].checked_add(pair[1]).filter(|_| plausible)?)?;
        Some((index, String::from_utf8(bytes).ok()?))
    })?;
    words.drain(index..index + 2);
    let role = words.iter().rev().flat_map(|word| [word & 0xffff_ffff, word >> 32]).find_map(Role::from_coz_kind)?;
    Some((name, role))
}
