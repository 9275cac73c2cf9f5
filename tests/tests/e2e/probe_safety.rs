//! Probes neither kill a target nor slow it beyond the overhead budget.

use rprofd_tests::*;

fn spawner() -> Running {
    Running::start(compile("trace/spawner.c", ""), "")
}

#[test]
fn a_signal_handler_may_switch_stacks_or_throw_inside_a_traced_function() {
    let mut target = Running::start(compile("trace/interrupted.cpp", "-fnon-call-exceptions"), "");
    let outcome = record_answers(&mut target, "--trace t_* --overhead-budget 0", &["altstack", "fiber", "throw"]);
    outcome.report().trace.expect_counts(&[("t_interrupted", 30), ("t_in_handler", 20)]);
    assert!(target.finish().success());
}

#[test]
fn a_block_is_seen_however_its_allocator_returns() {
    let source = "memory/allocators.c";
    for flags in ["", "-static"] {
        let mut target = Running::start(compile(source, flags), "");
        let options = "--memory --memory-source timer --overhead-budget 0";
        let memory = record_answers(&mut target, options, &[""]).report().memory;
        for function in ["malloc", "calloc", "realloc", "aligned_alloc", "valloc", "posix_memalign"] {
            let name = format!("heap at {}", line_of(source, &format!("// by {function}")));
            assert!(memory.share(&name) > 0.0, "{function} {flags}: {memory:#?}");
        }
    }
}

mod slow {
    use super::*;

    #[test]
    fn a_function_stays_traced_when_the_one_that_it_jumps_to_is_dropped() {
        let mut target = spawner();
        let session = Session::attach(target.pid(), "--trace u_*");
        target.ask("rare 10");
        eventually("the hot function is dropped", || {
            target.ask("hot 100000");
            Report::of(&session.profile()).warns("probes_dropped")
        });
        target.ask("rare 10");
        let report = session.stop().report();
        let rare = report.trace.span("u_rare");
        assert!(report.trace.span("u_hot").dropped && !rare.dropped && rare.count == 20, "{report:#?}");
        assert!(report.warning("tail_call").contains("u_rare"));
    }
}

mod timing {
    use super::*;

    #[test]
    fn children_do_not_wait_for_more_probes_than_the_budget_allows() {
        for kind in ["fork", "vfork"] {
            let mut target = spawner();
            let question = format!("{kind} 200");
            let plain_ms = target.ask_numbers(&question)[0];
            let session = Session::attach(target.pid(), "--trace t_* --children");
            let traced_ms = target.ask_numbers(&question)[0];
            let report = session.stop().report();
            // Waiting for the probes would take over a minute.
            assert!(traced_ms < 10.0 * plain_ms + 500.0, "{kind}: {traced_ms} ms against {plain_ms} ms");
            assert!(kind == "vfork" || report.warns("probes_late"), "{report:#?}");
        }
    }
}
