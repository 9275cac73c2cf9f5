//! Tells a thread that waits for work from one whose work is held up. `docs/waits.md` lists the rules for users.

use rprofd_proto::v1::off_cpu::Cause;

use super::{Function, Peer, Wait, Waker};

/// Words by which libraries name the functions that wait for mutual exclusion or for slower threads. The kernel sees
/// the same futex for those as for a condition variable.
const CONTENTION_WORDS: [&str; 6] = ["barrier", "lock", "mutex", "rdlock", "rwlock", "wrlock"];

/// What the names on a stack say about a wait.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallSite {
    /// The frames up to the innermost one in scope work on a lock or a barrier.
    pub is_contention: bool,
    /// No frame is in scope, so the thread is a runtime's own or has no task of the program to run.
    pub is_runtime_only: bool,
}

impl CallSite {
    /// `functions` are those of a stack, innermost first.
    pub fn of<'a>(functions: impl IntoIterator<Item = &'a Function>) -> Self {
        let mut site = Self::default();
        for function in functions.into_iter().filter(|function| !function.module.is_empty()) {
            site.is_contention |= names_contention(function);
            site.is_runtime_only = !function.is_in_scope;
            if function.is_in_scope {
                break;
            }
        }
        site
    }
}

/// Whether a function's name says that it works on a lock or a barrier.
pub fn names_contention(function: &Function) -> bool {
    // The arguments of a generic function name types, and not what the function does.
    let name = function.name.split('<').find(|part| !part.is_empty()).unwrap_or_default();
    words(name).iter().any(|word| CONTENTION_WORDS.contains(&word.as_str()))
}

/// The words of an identifier in snake case or camel case, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for character in name.chars() {
        if character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_alphanumeric() { character.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Whether a thread in this wait has nothing to do, like a pool's thread or a server that waits for its clients.
/// `waker_site` is that of the recorded thread which has ended the wait, if any.
pub fn is_idle(wait: &Wait, site: CallSite, waker_site: CallSite) -> bool {
    let is_main_loop = !wait.is_nested || site.is_runtime_only;
    let is_never_woken = wait.is_unfinished && !wait.is_nested;
    match wait.cause {
        Cause::Disk | Cause::PageFault | Cause::RunQueue => false,
        _ if wait.peer == Peer::Server => false,
        Cause::Lock => wait.object.is_none() && !site.is_contention && is_main_loop,
        Cause::Poll if wait.peer == Peer::Client => true,
        Cause::Poll if waker_site.is_contention => false,
        Cause::Poll => is_main_loop && !matches!(wait.waker, Waker::Outside { .. }),
        Cause::Socket if wait.peer == Peer::Client => wait.reads,
        Cause::Sleep => wait.awaits_signal || site.is_runtime_only,
        Cause::Socket | Cause::Pipe | Cause::Other => wait.reads_standard_input || (wait.reads && is_never_woken),
        Cause::Child => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The call site of a stack whose functions are given innermost first. A name with a leading `*` is in scope.
    fn site(names: &str) -> CallSite {
        let function = |name: &str| Function {
            name: name.trim_start_matches('*').to_owned(),
            module: "program".to_owned(),
            is_in_scope: name.starts_with('*'),
            ..Function::default()
        };
        CallSite::of(&names.split(' ').map(function).collect::<Vec<_>>())
    }

    fn is_idle(wait: &Wait, site: CallSite) -> bool {
        super::is_idle(wait, site, CallSite::default())
    }

    #[test]
    fn a_poll_is_not_idle_if_the_release_of_a_lock_ends_it() {
        let wait = Wait { cause: Cause::Poll, ..Wait::default() };
        let woken_from = |names| super::is_idle(&wait, site("epoll_wait *await_event"), site(names));
        assert!(woken_from("write *post_task *with_lock") && !woken_from("kill *wake_lock_waiters"));
    }

    #[test]
    fn a_futex_is_idle_only_in_the_main_loop_and_for_no_lock() {
        let (outer, nested) =
            [false, true].map(|is_nested| Wait { cause: Cause::Lock, is_nested, ..Wait::default() }).into();
        assert!(is_idle(&outer, site("pthread_cond_clockwait *next_block *with_lock")));
        assert!(is_idle(&outer, site("std::sync::Condvar::wait<Mutex> *worker")));
        assert!(!is_idle(&nested, site("pthread_cond_wait *await_reply *worker")));
        assert!(!is_idle(&outer, site("pthread_mutex_lock *worker")));
        assert!(!is_idle(&outer, site("sem_wait *SemaphoreLock")));
        assert!(is_idle(&nested, site("runtime.futex runtime.stoplockedm")));
    }

    #[test]
    fn a_server_is_idle_until_its_client_writes_but_not_until_its_backend_does() {
        let site = site("read *serve");
        for cause in [Cause::Socket, Cause::Poll] {
            let for_peer = |peer| Wait { cause, peer, reads: cause == Cause::Socket, ..Wait::default() };
            assert!(is_idle(&for_peer(Peer::Client), site) && !is_idle(&for_peer(Peer::Server), site));
        }
        assert!(!is_idle(&Wait { cause: Cause::Socket, peer: Peer::Client, ..Wait::default() }, site));
    }
}
