//! The helper goes into a program whose other threads are busy in malloc and dlopen, and that checks its own results.

use rprofd_tests::*;

fn busy() -> Running {
    Running::start(compile_with_kokkos("kokkos/kernels.cpp", ""), "busy")
}

#[track_caller]
fn expect_left_alone(target: &mut Running) {
    eventually("the target is released", || !target.is_traced());
    let rounds = target.ask_numbers("rounds")[0];
    eventually("the target keeps running", || target.ask_numbers("rounds")[0] > rounds + 5.0);
    eventually("the helper has unhooked itself", || target.ask("tool") == "0");
}

mod slow {
    use super::*;

    #[test]
    fn two_hundred_injections_do_no_harm() {
        let service = Service::start(&[]);
        let inject = || {
            let mut target = busy();
            let session = Session::attach(target.pid(), &format!("--kokkos {}", service.socket_option()));
            eventually("the helper is hooked", || target.ask("tool") != "0");
            let rounds = target.ask_numbers("rounds")[0];
            eventually("the target keeps running", || target.ask_numbers("rounds")[0] > rounds + 2.0);
            assert!(session.stop().report().trace.span("sum").count > 0);
            expect_left_alone(&mut target);
            assert!(target.finish().success());
        };
        inject();
        std::thread::scope(|scope| {
            [100, 99]
                .map(|count| scope.spawn(move || (0..count).for_each(|_| inject())))
                .map(|half| half.join().unwrap())
        });
    }

    /// strace kills the daemon as it is about to make its first `pwrite64`, then its second, and so on, and likewise for
    /// `ptrace`. These two syscalls are the only ways in which the daemon changes the target.
    #[test]
    fn the_daemon_may_be_killed_at_every_step() {
        let (program, mut with_helper) = (compile_with_kokkos("kokkos/kernels.cpp", ""), 0);
        for syscall in ["pwrite64", "ptrace"] {
            for step in 1.. {
                let fault = format!("inject={syscall}:signal=KILL:when={step}");
                // A hold is on time only if the target gets no CPU meanwhile, so strace runs ahead of it on its CPU.
                let wrapper =
                    format!("taskset -c 0 chrt -R -f 2 strace -fqq -o /dev/null -e trace={syscall} -e {fault}");
                let service = Service::start(&wrapper.split(' ').collect::<Vec<_>>());
                let mut target = Running::ready(std::process::Command::new("taskset").args(["-c", "0"]).arg(&program));
                let mut session = Session::attach(target.pid(), &format!("--kokkos {}", service.socket_option()));
                assert_eq!(target.ask("3"), "3000000", "{fault}");
                if session.client.child.try_wait().unwrap().is_none() {
                    session.client.signal(nix::sys::signal::Signal::SIGINT);
                }
                let survived = session.finish().status == Some(0);
                eventually("the target is released", || {
                    !target.is_traced() && target.ask("1") == "1000000" && target.ask("tool") == "0"
                });
                with_helper += usize::from(!survived && target.has_helper());
                assert!(target.finish().success(), "{fault}");
                if survived {
                    assert!(step > 2, "{fault}");
                    break;
                }
            }
        }
        assert!(with_helper > 1);
    }
}
