//! USDT probes, from the notes that `sys/sdt.h` leaves.

use serde::{Deserialize, Serialize};

use crate::{
    Error,
    arch::{USDT_NOP_PREFIX_LEN, is_usdt_nop},
    elf::{Elf, c_string},
};

/// A statically defined tracing probe.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Usdt {
    pub provider: String,
    pub name: String,
    pub site: u64,
    /// The address of the counter that must be raised for the program to reach the site.
    pub semaphore: Option<u64>,
}

/// Reads the probes of `elf`. A note whose site is not a `nop` is ignored.
pub fn probes(elf: &Elf) -> Result<Vec<Usdt>, Error> {
    let base = elf.section(".stapsdt.base").map(|section| section.addresses.start);
    let parse = |note: &Vec<u8>| {
        let (addresses, names) = note.split_first_chunk::<24>()?;
        let [site, linked_base, semaphore] = [0, 1, 2].map(|index| u64::from_le_bytes(addresses.as_chunks().0[index]));
        // Prelinking moves the code, but not the addresses in the notes.
        let relocated = |address: u64| address.wrapping_add(base.unwrap_or(linked_base)).wrapping_sub(linked_base);
        let (provider, rest) = c_string(names)?;
        let (site, semaphore) = (relocated(site), (semaphore != 0).then(|| relocated(semaphore)));
        let code = elf.read_loaded(site..site.checked_add(USDT_NOP_PREFIX_LEN)?).filter(|_| elf.is_code(site))?;
        is_usdt_nop(&code).then_some(Usdt {
            provider: provider.into_owned(),
            name: c_string(rest)?.0.into_owned(),
            site,
            semaphore,
        })
    };
    Ok(elf.notes(".note.stapsdt", b"stapsdt")?.iter().filter_map(parse).collect())
}
