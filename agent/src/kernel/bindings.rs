//! The actions that the eBPF programs look up at run time: by a key, or by the number of a syscall.

use std::sync::Arc;

use aya::maps::{HashMap, MapData};
use rprofd_shared::{
    control::MAX_SYSCALLS,
    probe::{Action, Binding, Key},
    region::MAX_REGIONS,
};

use super::{ControlPage, Kernel};
use crate::error::{Attempt, Result};

pub struct Bindings {
    by_key: HashMap<MapData, Key, u64>,
    control: ControlPage,
}

impl Bindings {
    pub fn new(kernel: &mut Kernel) -> Result<Self> {
        Ok(Self { by_key: kernel.take_map("BINDINGS")?, control: Arc::clone(kernel.control()) })
    }

    fn get(&self, key: &Key) -> Binding {
        Binding(self.by_key.get(key, 0).unwrap_or(0))
    }

    pub fn has_action(&self, key: &Key) -> bool {
        self.get(key).action() != Action::NONE
    }

    /// Makes each event with this key do `action`.
    pub fn bind_key(&mut self, key: &Key, action: Action) -> Result<()> {
        self.by_key.insert(key, Binding::new(action, self.get(key).region_bit()).0, 0).to("add a mark")
    }

    /// Has samples tell whether they are inside the region with this key. Returns the region's bit, or `None` if
    /// [`MAX_REGIONS`] are tracked already.
    pub fn track_region(&mut self, key: &Key) -> Result<Option<u64>> {
        let tracked = self.control.tracked_regions.get();
        if tracked.count_ones() as usize == MAX_REGIONS {
            return Ok(None);
        }
        let (bit, before) = (1 << tracked.count_ones(), self.get(key));
        self.by_key.insert(key, Binding::new(before.action(), before.region_bit() | bit).0, 0).to("add a region")?;
        self.control.tracked_regions.set(tracked | u64::from(bit));
        Ok(Some(bit.into()))
    }

    pub fn track_kernels(&self) {
        self.control.next_kernel_number.set(1);
    }

    /// Makes each return of a syscall do `action` too. Returns false if the syscall has its four actions already.
    pub fn bind_syscall(&self, syscall: usize, action: Action) -> bool {
        let actions = &self.control.syscall_actions[syscall % MAX_SYSCALLS];
        let has_room = actions.get() >> 48 == 0;
        if has_room {
            actions.set(actions.get() << 16 | u64::from(action.0));
            self.control.syscall_hook.is_wanted.set(1);
        }
        has_room
    }
}
