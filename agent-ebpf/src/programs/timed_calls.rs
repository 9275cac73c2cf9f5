//! Turns the calls of a function into the requests of a latency point.
//!
//! A call is known by its canonical frame address, and is over once the stack pointer has reached that address. Of
//! recursive calls, only the outermost is a request.

use rprofd_shared::{
    arch::branch_flags_bit,
    control::Control,
    probe::{Action, FRAME_WORDS_SHIFT, MAX_FRAME_WORDS},
    task::Thread,
};

use super::{
    arch::UserRegisters,
    progress,
    requests::{self, RequestKey},
};

/// Handles a hit of a probe on a timed call. Returns the end of a request if one is due. Begins are done here, because
/// the one instruction of a tiny function can be both its entry and its exit.
#[inline(never)]
pub fn follow(control: &Control, thread: &mut Thread, registers: UserRegisters, cookie: u64) -> Action {
    let action = Action(cookie as u16);
    let (goroutine, stack_top) = requests::current_goroutine(registers, cookie);
    let key = RequestKey::new(thread, action.parameter(), goroutine);
    // A goroutine's stack can move, so its frames are measured from the top.
    let frame = (registers.sp() + 8 * (cookie >> FRAME_WORDS_SHIFT & MAX_FRAME_WORDS)).wrapping_sub(stack_top);
    match (action.role(), requests::find(&key)) {
        (Action::RESTART_TIMED_CALL, Some(open)) => open.is_restarting = 1,
        (Action::ENTER_TIMED_CALL, Some(open)) if open.is_restarting != 0 || frame < open.frame => {
            open.is_restarting = 0;
        }
        (Action::ENTER_TIMED_CALL, open) => {
            if open.is_some() {
                progress::abandon_request(control, thread, action);
            }
            progress::reach_point_in(control, thread, Action::new(Action::BEGIN, action.parameter()), goroutine);
            match requests::find(&key) {
                Some(open) => open.frame = frame,
                None => progress::abandon_request(control, thread, action),
            }
        }
        _ => {}
    }
    let is_exit = (cookie >> 32) as u32 & branch_flags_bit(registers.flags() as u32) != 0;
    match requests::find(&key) {
        Some(open) if is_exit && frame >= open.frame => Action::new(Action::END, action.parameter()),
        _ => Action::NONE,
    }
}
