//! USDT probes, from the notes that `sys/sdt.h` leaves.

use serde::{Deserialize, Serialize};

use crate::{
    Error,
    elf::{Elf, c_string},
};

const NOP: u8 = 0x90;
const LONG_NOP: [u8; 2] = [0x0f, 0x1f];

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Usdt {
    pub provider: String,
    pub name: String,
    pub site: u64,
    pub semaphore: Option<u64>,
}

pub fn probes(elf: &Elf) -> Result<Vec<Usdt>, Error> {
    let base = elf.section(".stapsdt.base").map(|section| section.addresses.start);
    let parse = |note: &Vec<u8>| {
        let (addresses, names) = note.split_first_chunk::<24>()?;
        let [site, linked_base, semaphore] = [0, 1, 2].map(|index| u64::from_le_bytes(addresses.as_chunks().0[index]));
        // Prelinking moves the code, but not the addresses in the notes.
        let moved = |address: u64| address.wrapping_add(base.unwrap_or(linked_base)).wrapping_sub(linked_base);
        let (provider, rest) = c_string(names)?;
        let (site, semaphore) = (moved(site), (semaphore != 0).then(|| moved(semaphore)));
        let code = elf.loaded(site..site.checked_add(2)?).filter(|_| elf.is_code(site))?;
        let is_nop = code.first() == Some(&NOP) || code == LONG_NOP;
        is_nop.then_some(Usdt {
            provider: provider.into_owned(),
            name: c_string(rest)?.0.into_owned(),
            site,
            semaphore,
        })
    };
    Ok(elf.notes(".note.stapsdt", b"stapsdt")?.iter().filter_map(parse).collect())
}
