//! Follows threads from one fiber to another. A fiber has a stack of its own, so it gets its own open calls, which wait
//! while the fiber is suspended and may go on in another thread.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::output::spans::ThreadKey;

/// Set in the [`ThreadKey::thread`] of a fiber, so that it can equal neither a thread id nor a goroutine.
const FIBER_BIT: u64 = 1 << 62;
/// The most suspended fibers that are remembered. Any other counts as a new fiber when it is resumed.
const MAX_SUSPENDED: usize = 1 << 20;

#[derive(Default)]
pub struct Fibers {
    /// The fiber that each thread runs, for the threads that have switched.
    running: FxHashMap<ThreadKey, ThreadKey>,
    /// The suspended fibers, by their process and the stack pointer with which they will go on.
    suspended: FxHashMap<(u32, u64), ThreadKey>,
    /// The threads that have suspended a fiber, and have not yet arrived in the next.
    switching: FxHashSet<ThreadKey>,
    count: u64,
}

impl Fibers {
    /// The key of the calls that `thread` makes now. Those on its first stack have the thread's own key.
    pub fn running_in(&self, thread: ThreadKey) -> ThreadKey {
        self.running.get(&thread).copied().unwrap_or(thread)
    }

    /// Notes that `thread` is about to leave its fiber, which will go on with its stack pointer at `sp`.
    pub fn suspend(&mut self, thread: ThreadKey, sp: u64) {
        if self.suspended.len() < MAX_SUSPENDED {
            self.suspended.insert((thread.pid, sp), self.running_in(thread));
        }
        self.switching.insert(thread);
    }

    /// Notes that `thread` goes on with its stack pointer at `sp`. Returns the fiber that the thread has left for good,
    /// if it has. A jump to no known fiber that suspends none is taken to stay in its fiber, as `longjmp` does.
    pub fn resume(&mut self, thread: ThreadKey, sp: u64) -> Option<ThreadKey> {
        let (old, is_suspended) = (self.running_in(thread), self.switching.remove(&thread));
        let new = self.suspended.remove(&(thread.pid, sp)).or_else(|| {
            self.count += u64::from(is_suspended);
            is_suspended.then_some(ThreadKey { pid: thread.pid, thread: FIBER_BIT | self.count })
        })?;
        self.running.insert(thread, new);
        (!is_suspended && new != old).then_some(old)
    }

    /// Forgets a thread that has exited, and returns the key of the calls that it was making.
    pub fn forget_thread(&mut self, thread: ThreadKey) -> ThreadKey {
        self.switching.remove(&thread);
        self.running.remove(&thread).unwrap_or(thread)
    }

    pub fn forget_process(&mut self, pid: u32) {
        self.running.retain(|thread, _| thread.pid != pid);
        self.switching.retain(|thread| thread.pid != pid);
        self.suspended.retain(|(process, _), _| *process != pid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fiber_keeps_its_key_in_another_thread_and_ends_when_it_is_left_unsuspended() {
        let ([first, second], mut fibers) = ([1, 2].map(|thread| ThreadKey { pid: 1, thread }), Fibers::default());
        let mut switch = |thread, from, to| {
            fibers.suspend(thread, from);
            assert_eq!(fibers.resume(thread, to), None);
            fibers.running_in(thread)
        };
        let fiber = switch(first, 0x9000, 0x1000);
        assert_ne!(fiber, first);
        assert_eq!((switch(first, 0xf00, 0x9000), switch(second, 0x8000, 0xf00)), (first, fiber));
        assert_eq!((fibers.resume(second, 0x8000), fibers.running_in(second)), (Some(fiber), second));
    }
}
