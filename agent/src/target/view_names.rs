//! Names Kokkos Views. A View with no label is named after the place in the program that has allocated it.

use rprofd_code::{Frame, data::FrameRegisters, file_name, system_code::is_system_library};
use rprofd_shared::{
    arch::{PAGE_SIZE, STACK_POINTER},
    event::{AllocationStack, KokkosEvent},
};

use super::Targets;
use crate::time::{MILLISECOND, now};

/// The most frames that are searched for one of the program's own.
const MAX_FRAMES: usize = 32;
/// The most sites that wait for the events of their allocations, which follow at once on the same thread.
const MAX_WAITING: usize = 256;
/// Finding sites takes at most one part in this many of the daemon's time.
const TIME_DIVISOR: u64 = 10;
/// The time of so long may be used in one burst, as when a program sets up its Views.
const BURST_NS: u64 = 5000 * MILLISECOND;

/// The name of a View with this label. `site` is empty if it is unknown.
pub fn view_name(label: &str, site: &str) -> String {
    match (label, site) {
        ("", "") => "(unlabelled View)".to_owned(),
        ("", _) => format!("(unlabelled View at {site})"),
        _ => label.to_owned(),
    }
}

fn is_in_kokkos(frame: &Frame) -> bool {
    frame.readable().starts_with("Kokkos::")
        || frame.file.as_deref().is_some_and(|path| file_name(path).starts_with("Kokkos_"))
}

/// The innermost frame of `stack` that is in the program's own code, as `file:line` or else by its function.
fn site_of(targets: &Targets, stack: &AllocationStack) -> Option<String> {
    let read = |address: u64| {
        let offset = address.checked_sub(stack.registers[STACK_POINTER] & !(PAGE_SIZE as u64 - 1))? as usize;
        stack.pages.as_flattened().get(offset..)?.first_chunk().copied().map(u64::from_le_bytes)
    };
    let mut registers = FrameRegisters::new(stack.ip, &stack.registers);
    for _ in 0..MAX_FRAMES {
        let ip = registers.ip()?;
        let location = targets.members.module_address(stack.header.pid, ip);
        let (module, address) = (targets.modules.get(location.module())?, u64::from(location.address()));
        if !is_system_library(module.name()) {
            let is_own = |frame: &Frame| {
                !is_in_kokkos(frame)
                    && !module.origins().is_system_or_third_party(&frame.function, frame.file.as_deref())
            };
            if let Some(frame) = module.frames(&module.function_at(address)?, address).into_iter().find(is_own) {
                let place = frame.file.as_deref().map(|path| format!("{}:{}", file_name(path), frame.line));
                return Some(place.unwrap_or_else(|| frame.readable()));
            }
        }
        registers = module.unwind_frame(&registers, address, ip.wrapping_sub(address), false, &read)?.1?;
    }
    None
}

/// The sites of unlabelled Views, from the stack that precedes the event of each allocation.
#[derive(Default)]
pub struct ViewSites {
    /// Each site with its process and the address of its allocation.
    waiting: Vec<((u32, u64), String)>,
    /// The time up to which the share for finding sites has been used.
    used_until: u64,
}

impl ViewSites {
    pub fn add_stack(&mut self, targets: &Targets, stack: &AllocationStack) {
        let began = now();
        if self.used_until > began {
            return;
        }
        if self.waiting.len() == MAX_WAITING {
            self.waiting.clear();
        }
        self.waiting.extend(site_of(targets, stack).map(|site| ((stack.header.pid, stack.address), site)));
        self.used_until = self.used_until.max(began.saturating_sub(BURST_NS)) + TIME_DIVISOR * (now() - began);
    }

    /// The site of the allocation that `event` reports. It is empty if the site is unknown, or the View has a label.
    pub fn take(&mut self, event: &KokkosEvent) -> String {
        let index = self.waiting.iter().rposition(|(key, _)| *key == (event.header.pid, event.address));
        index.map(|index| self.waiting.remove(index).1).unwrap_or_default()
    }
}
