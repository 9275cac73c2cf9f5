//! Events of Kokkos: passes them on, and looks up the labels that serve as points or as selected code.

use aya_ebpf::helpers::bpf_probe_read_user;
use rprofd_shared::{
    control::Control,
    event::{self, Header, Kokkos},
    kokkos::{END_KERNEL, END_REGION, FOR, OpenLabels, REGION},
    probe::{Action, Key, LABEL},
};

use super::{
    maps::{self, KEYS, LABELS},
    task::{UserRegisters, current_pid, current_tid, read_text},
};

/// Returns what the event's label is bound to.
#[inline(always)]
pub fn report(control: &Control, registers: UserRegisters, action: Action) -> Option<Action> {
    let from_helper = action.point() == 0;
    let (what, label) = if from_helper {
        (registers.first_argument() as u32, registers.second_argument())
    } else {
        // SAFETY: the helper fails on a bad address. A `std::string` begins with the address of its text.
        (action.point().into(), unsafe { bpf_probe_read_user(registers.first_argument() as *const u64) }.unwrap_or(0))
    };
    maps::send_in_place(control, |event: &mut Kokkos| {
        event.header = Header { kind: event::KOKKOS, pid: current_pid() };
        (event.tid, event.what, event.from_helper) = (current_tid(), what, from_helper.into());
        event.gate_closed = (control.gate.closed_at.get() != 0).into();
        (event.time, event.size, event.address) =
            (maps::now(), registers.third_argument(), registers.fourth_argument());
        read_text(&mut event.label, label);
        read_text(&mut event.other, if from_helper { registers.fifth_argument() } else { 0 });
    });

    if matches!(what, END_KERNEL | END_REGION) {
        labels(control)?.close();
    }
    if !(FOR..=REGION).contains(&what) {
        return None;
    }
    let key: &mut Key = &mut [0; 64];
    key[0] = LABEL;
    read_text(&mut key[1..], label);
    // SAFETY: the entry outlives the program.
    let binding = unsafe { KEYS.get(key) }.copied().unwrap_or(0);
    if let Some(labels) = labels(control) {
        labels.open((binding >> 32) as u32);
    }
    Some(Action(binding as u16))
}

#[inline(never)]
fn labels(control: &Control) -> Option<&'static mut OpenLabels> {
    if control.watched_labels.get() == 0 {
        return None;
    }
    let pid = current_pid();
    if LABELS.get_ptr_mut(pid).is_none() {
        LABELS.insert(pid, OpenLabels::default(), 0).ok()?;
    }
    // SAFETY: the entry outlives the program, and every index into it is bounded whatever another thread writes.
    LABELS.get_ptr_mut(pid).map(|labels| unsafe { &mut *labels })
}

/// The bits of the selected labels that the current process is inside.
#[inline(always)]
pub fn open_labels(control: &Control) -> u64 {
    // SAFETY: the entry outlives the program.
    let labels = (control.watched_labels.get() != 0).then(|| unsafe { LABELS.get(current_pid()) }).flatten();
    labels.map_or(0, |labels| labels.mask().into())
}
