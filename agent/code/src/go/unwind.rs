//! Unwind rules from the frame sizes in Go's function table.

use rprofd_shared::unwind::Rule;

use super::{FRAME_SIZES_FIELD, Function, FunctionTable};
use crate::{arch::go_unwind_rule, unwind::Row};

/// The flags of a function: its frame is the outermost, and it switches to another stack.
const TOP_FRAME: u8 = 1;
const WRITES_STACK_POINTER: u8 = 2;
/// These functions leave a goroutine's stack for the scheduler's and never return, so the scheduler's stack begins with
/// them.
const SCHEDULER_ROOTS: [&str; 2] = ["runtime.mcall", "runtime.morestack"];
/// The kernel calls this function for a signal, and its caller is the kernel's signal frame.
const SIGNAL_HANDLER: &str = "runtime.sigtramp";
const SIGNAL_RETURNS: [&str; 2] = ["runtime.sigreturn", "runtime.sigreturn__sigaction"];

impl FunctionTable {
    /// Adds the rules of every function to `rows`.
    pub fn add_unwind_rows(&self, rows: &mut Vec<Row>) {
        for function in self.all_functions() {
            function.add_unwind_rows(rows);
        }
    }
}

impl Function<'_> {
    fn add_unwind_rows(self, rows: &mut Vec<Row>) {
        let (flags, name) = (self.fields.get(self.size() - 3).copied().unwrap_or(0), self.name().unwrap_or_default());
        let is_root = (flags & TOP_FRAME != 0 && name != SIGNAL_HANDLER) || SCHEDULER_ROOTS.contains(&name.as_str());
        let mut end = None;
        for (addresses, frame_size) in self.values(FRAME_SIZES_FIELD) {
            let (rule, start) = if is_root {
                (Rule::OUTERMOST, addresses.start)
            } else if SIGNAL_RETURNS.contains(&name.as_str()) {
                // A handler returns to the first byte, so the walk looks up the byte before.
                (Rule::SIGNAL, addresses.start.saturating_sub(1))
            } else {
                (go_unwind_rule(frame_size.into(), flags & WRITES_STACK_POINTER != 0), addresses.start)
            };
            rows.push(Row { address: start, rule: Some(rule) });
            end = Some(addresses.end);
        }
        rows.extend(end.map(|address| Row { address, rule: None }));
    }
}
