//! What the stack walk in the kernel needs: each module's unwind rows, and each process's executable mappings.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use aya::maps::MapData;
use rprofd_shared::{address::AddressSpace, tables::FIRST_UNWIND_ROW, unwind::MAX_UNWIND_ROWS};
use zerocopy::IntoBytes;

use super::{Kernel, Tables};
use crate::error::{Attempt, Result};

pub struct UnwindTables {
    tables: Arc<Tables>,
    rows_used: usize,
    /// By module: the index of its first row, and the number of its rows.
    by_module: HashMap<u32, (u32, u32)>,
    address_spaces: aya::maps::HashMap<MapData, u32, AddressSpace>,
}

impl UnwindTables {
    pub fn new(kernel: &mut Kernel) -> Result<Self> {
        let (tables, address_spaces) = (Arc::clone(kernel.tables()), kernel.take_map("ADDRESS_SPACES")?);
        Ok(Self { tables, rows_used: 0, by_module: HashMap::new(), address_spaces })
    }

    /// Stores a module's unwind rows, and tells whether there was room. If there was none, the module has no rows.
    pub fn store_rows(&mut self, module: u32, rows: &[u64]) -> bool {
        let first = FIRST_UNWIND_ROW + self.rows_used;
        if self.rows_used + rows.len() > MAX_UNWIND_ROWS || self.tables.make_room_for(first + rows.len()).is_err() {
            self.by_module.insert(module, (0, 0));
            return false;
        }
        (first..).map_while(|index| self.tables.entry(index)).zip(rows).for_each(|(word, &row)| word.set(row));
        self.rows_used += rows.len();
        self.by_module.insert(module, (first as u32, rows.len() as u32));
        true
    }

    /// The index of a module's first row and the number of its rows, once they have been stored.
    pub fn rows_of(&self, module: u32) -> Option<(u32, u32)> {
        self.by_module.get(&module).copied()
    }

    pub fn store_address_space(&mut self, pid: u32, space: &AddressSpace) -> Result<()> {
        let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(space.mappings.as_bytes());
        self.address_spaces
            .insert(pid, AddressSpace { digest, ..*space }, 0)
            .to("tell the sampler where a process's code is")
    }

    pub fn remove_address_space(&mut self, pid: u32) {
        let _ = self.address_spaces.remove(&pid);
    }
}
