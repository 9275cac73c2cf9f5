//! Passes on the events of Kokkos, and looks up the labels that serve as points or as selected regions.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use rprofd_shared::{
    arch::PAGE_SIZE,
    control::Control,
    event::{AllocationStack, Header, KokkosEvent, NewKernelName},
    kokkos::{ALLOCATE, END_KERNEL, END_REGION, FOR, KEY_TAG, REGION},
    probe::Action,
};

use crate::programs::{
    arch::UserRegisters,
    events, maps, regions,
    task::{current_tid, now, read_user, read_user_string},
};

/// Sends the top of the stack, from which the daemon finds the code that is making an allocation.
#[inline(always)]
fn report_stack(control: &Control, registers: UserRegisters) {
    events::send_in_place(control, |stack: &mut AllocationStack| {
        stack.header = events::header::<AllocationStack>();
        stack.address = registers.fourth_syscall_argument();
        stack.ip = registers.ip();
        registers.store_all(&mut stack.registers);
        let start = registers.sp() & !(PAGE_SIZE as u64 - 1);
        for (index, page) in stack.pages.iter_mut().enumerate() {
            let address = start + (index * PAGE_SIZE) as u64;
            // SAFETY: the helper writes the size given, which is zeros past the end of the stack.
            unsafe { bpf_probe_read_user(page.as_mut_ptr().cast(), PAGE_SIZE as u32, address as _) };
        }
    });
}

/// Reports an event, and returns the action that its label is bound to.
#[inline(always)]
pub fn report_event(control: &Control, registers: UserRegisters, action: Action) -> Option<Action> {
    let from_helper = action.parameter() == 0;
    let (code, label) = if from_helper {
        (registers.first_argument() as u32, registers.second_argument())
    } else {
        // The argument is a `std::string`, which begins with the address of its text.
        (action.parameter().into(), read_user(registers.first_argument()).unwrap_or(0))
    };
    if code == ALLOCATE && read_user::<u8>(label) == Some(0) && events::has_room_to_spare() {
        report_stack(control, registers);
    }
    events::send_in_place(control, |event: &mut KokkosEvent| {
        event.header = events::header::<KokkosEvent>();
        event.tid = current_tid();
        event.code = code;
        event.from_helper = from_helper.into();
        event.is_outside = control.between.is_outside().into();
        event.time = now();
        event.size = registers.third_argument();
        // The helper passes its arguments as a syscall would.
        event.address = registers.fourth_syscall_argument();
        read_user_string(&mut event.label, label);
        read_user_string(&mut event.detail, if from_helper { registers.fifth_argument() } else { 0 });
    });

    if matches!(code, END_KERNEL | END_REGION) {
        regions::of_current_process(control)?.close();
    }
    if !(FOR..=REGION).contains(&code) {
        return None;
    }
    let name = &mut NewKernelName { header: Header::default(), number: 0, key: [0; 64] };
    name.key[0] = KEY_TAG;
    read_user_string(&mut name.key[1..], label);
    let binding = maps::binding(&name.key).unwrap_or_default();
    let kernel = if code == REGION { 0 } else { regions::kernel_number(control, name) };
    if let Some(regions) = regions::of_current_process(control) {
        regions.open(binding.region_bit(), kernel);
    }
    Some(binding.action())
}
