//! OpenCL on PoCL, behind the ICD loader. The workload checks its results and its queries by itself.

use std::process::Command;

use nix::sys::signal::Signal;
use rprofd_tests::*;

const QUEUES: [&str; 4] = ["", "profiled", "unordered", "profiled unordered"];

fn queues(properties: &str) -> Running {
    Running::start(compile("opencl/queues.c", "-lOpenCL"), properties)
}

fn overlap(shape: &str) -> Running {
    Running::start(compile("opencl/overlap.c", "-lOpenCL"), shape)
}

#[track_caller]
fn expect_every_kind_of_command(target: &mut Running) {
    let whole = "FILL_BUFFER COPY_BUFFER MAP_BUFFER COPY_BUFFER_RECT READ_BUFFER_RECT WRITE_BUFFER_RECT SVM_MEMFILL SVM_MEMCPY SVM_MAP";
    let images = "FILL_IMAGE COPY_BUFFER_TO_IMAGE COPY_IMAGE MAP_IMAGE READ_IMAGE WRITE_IMAGE COPY_IMAGE_TO_BUFFER";
    let questions = ["kernels 20", "events 5", "gated 10", "transfers 1", "threads 7"];
    let report = record_answers(target, "--opencl", &questions).report();
    let opencl = &report.opencl;
    assert!(report.warnings.is_empty(), "{:?}", report.warnings);
    assert_eq!([opencl.command("light").count, opencl.command("heavy").count], [51, 56]);
    assert_eq!(opencl.call("clEnqueueNDRangeKernel").count, 107);
    assert!(opencl.calls.iter().all(|call| call.name != "clGetPlatformIDs"));
    assert!(opencl.command("heavy").median_ns > 2 * opencl.command("light").median_ns, "{opencl:#?}");
    assert!(opencl.command("heavy").queued_ns > 0 && opencl.queues.len() > 1);
    for (names, bytes) in [(whole, 4096), (images, 1024), ("SVM_UNMAP SVM_FREE MIGRATE_MEM_OBJECTS", 0)] {
        for name in names.split(' ') {
            assert_eq!((opencl.command(name).count, opencl.command(name).bytes), (1, bytes), "{name}");
        }
    }
    assert_eq!(opencl.command("UNMAP_MEM_OBJECT").count, 2);
    let summary = opencl.summary.as_ref().unwrap();
    assert_eq!(summary["working_ns"] + summary["idle_ns"], summary["total_ns"]);
    assert!(summary["host_to_device_ns"] > 0 && summary["device_to_host_ns"] > 0);
    assert!((opencl.command("heavy").total_ns / 3..=summary["working_ns"]).contains(&summary["compute_ns"]));
}

#[test]
fn every_kind_of_command_is_timed_on_every_kind_of_queue() {
    for properties in QUEUES {
        println!("queues: {properties}");
        expect_every_kind_of_command(&mut queues(properties));
    }
}

#[test]
fn the_helper_takes_over_from_the_probes_and_each_call_counts_once() {
    let mut target = queues("");
    let session = Session::attach(target.pid(), "--opencl");
    assert_eq!(target.ask_numbers("probed 0")[1], 1.0);
    target.ask("finishes 100");
    eventually("the probes have left", || target.ask_numbers("probed 0")[1] == 0.0);
    for question in ["finishes 100", "errors 3", "fork 50", "threads 1"] {
        target.ask_numbers(question);
    }
    let report = session.stop().report();
    assert_eq!(report.opencl.call("clFinish").count, 200);
    assert_eq!(report.opencl.call("clEnqueueNDRangeKernel").statuses["CL_INVALID_WORK_DIMENSION"], 3);
    assert!(report.opencl.calls.iter().all(|call| call.name != "clRetainKernel"), "the child is not recorded");
    assert!(report.warnings.is_empty() && report.lost.values().all(|&count| count == 0), "{report:#?}");
}

#[test]
fn the_probes_leave_only_if_the_drivers_that_are_not_in_use_can_be_hooked_too() {
    for (version, keeps_probes) in [("1.2", 0.0), ("1.1", 1.0)] {
        let driver = compile("opencl/idle_driver.c", &format!(r#"-shared -fPIC -DVERSION='"{version}"'"#));
        let vendors = tempfile::tempdir().unwrap();
        sh(vendors.path(), &format!("cp /etc/OpenCL/vendors/pocl.icd .; echo {} > idle.icd", driver.display()));
        let mut command = Command::new(compile("opencl/queues.c", "-lOpenCL"));
        let mut target = Running::ready(command.env("OCL_ICD_VENDORS", vendors.path()));
        let tables = target.ask_numbers("table 0")[1];
        let session = Session::attach(target.pid(), "--opencl");
        target.ask("finishes 30");
        session.until("the commands are in the report", |report| report.opencl.commands.len() == 2);
        eventually("the probes are as expected", || target.ask_numbers("probed 0")[1] == keeps_probes);
        let report = session.stop().report();
        assert!(report.warnings.is_empty() && report.opencl.command("light").count == 30, "{report:#?}");
        eventually("every driver is unhooked", || {
            target.ask_numbers("kernels 1");
            target.ask_numbers("table 0")[1] == tables
        });
    }
}

#[test]
fn a_child_and_a_process_in_another_time_namespace_are_timed() {
    let mut unshare = Command::new("unshare");
    unshare.args(["--time", "--monotonic=-5", "--fork"]).arg(compile("opencl/queues.c", "-lOpenCL"));
    let opencl = record_answers(&mut Running::ready(&mut unshare), "--opencl --children", &["finishes 50", "fork 50"])
        .report()
        .opencl;
    assert_eq!(
        [opencl.command("light").count, opencl.call("clFinish").count, opencl.call("clRetainKernel").count],
        [50; 3]
    );
}

#[test]
fn only_the_commands_between_two_kernels_count() {
    let options = "--opencl --between opencl:heavy..opencl:light";
    let opencl = record_answers(&mut queues(""), options, &["kernels 200"]).report().opencl;
    assert!(opencl.command("heavy").count == 200 && opencl.commands.iter().all(|command| command.name != "light"));
}

#[test]
fn commands_that_bypass_the_hooks_are_reported() {
    let report = record_answers(&mut queues(""), "--opencl", &["keep 0", "bypass 0", "kernels 20"]).report();
    assert!(report.warning("no_helper").contains("does not pass through the helper's hooks"));
    assert_eq!((report.lost["opencl_untimed"], report.opencl.call("clEnqueueNDRangeKernel").count), (40, 41));
}

#[test]
fn a_time_that_a_driver_tells_too_early_is_not_taken() {
    let opencl = record_answers(&mut queues("early profiled"), "--trace-queue", &["kernels 100"]).report().opencl;
    assert_eq!(opencl.items.iter().filter(|item| item.name == "heavy" && item.duration_ns > 0).count(), 100);
}

#[test]
fn a_device_that_keeps_real_time_is_warned_of() {
    for (shape, options, cause) in [("device-polled", "", "polls"), ("device-limits", "--no-inject", "no helper")] {
        let target = overlap(shape);
        let report = record_causal(&target, &format!("--opencl {options} --progress done -d 1s"));
        assert!(report.warning("device_not_paused").contains(cause));
    }
}

#[test]
fn device_times_are_those_that_the_program_reads() {
    let mut target = queues("profiled");
    let session = Session::attach(target.pid(), "--trace-queue");
    let (own, outcome) = (target.ask_numbers("events 50")[1], session.stop());
    let opencl = outcome.report().opencl;
    assert!((opencl.command("heavy").median_ns as f64 / own - 1.0).abs() < 0.001, "{own}: {opencl:#?}");
    assert_eq!(opencl.items.iter().filter(|item| item.name == "heavy").count(), 50);
    assert_eq!(outcome.stdout.matches("NDRANGE_KERNEL heavy").count(), 50);
}

#[test]
fn without_injection_there_are_calls_and_their_errors() {
    let mut target = queues("");
    let report = record_answers(&mut target, "--opencl --no-inject", &["errors 3", "kernels 64"]).report();
    let statuses = |name: &str| report.opencl.call(name).statuses.clone().into_iter().collect::<Vec<_>>();
    assert_eq!(statuses("clEnqueueNDRangeKernel"), [("CL_INVALID_WORK_DIMENSION".to_owned(), 3)]);
    assert_eq!(statuses("clCreateBuffer"), [("CL_INVALID_BUFFER_SIZE".to_owned(), 3)]);
    assert_eq!(statuses("clCreateKernel"), [("NULL".to_owned(), 3)]);
    let call = report.opencl.call("clEnqueueNDRangeKernel");
    assert!(call.count == 131 && 0 < call.min_ns && call.min_ns <= call.mean_ns && call.mean_ns <= call.max_ns);
    assert!(report.opencl.commands.is_empty() && report.warning("host_only").contains("no device times"));
    assert!(!target.has_helper());
}

#[test]
fn the_helper_leaves_nothing_behind_and_keeps_an_event_as_it_was() {
    for properties in ["", "unordered"] {
        let mut target = queues(properties);
        let state = |target: &mut Running| ["references 0", "table 0"].map(|question| target.ask_numbers(question)[1]);
        let before = state(&mut target);
        for _ in 0..2 {
            let session = Session::attach(target.pid(), "--opencl");
            for question in ["errors 2", "events 20", "keep 0"] {
                target.ask_numbers(question);
            }
            assert_eq!(session.stop().report().opencl.command("heavy").count, 20);
            target.ask_numbers("kernels 1");
            assert_ne!(state(&mut target)[1], before[1]);
            target.ask_numbers("examine 0");
            eventually("the references and the dispatch table are as before", || state(&mut target) == before);
        }
    }
}

#[test]
fn a_library_that_is_loaded_later_is_probed_and_its_absence_is_named() {
    let script = "import ctypes\nprint('ready', flush=True)\ninput()\n\
                  print(ctypes.CDLL('libOpenCL.so.1').clFinish(None), flush=True)\ninput()";
    let mut target = Running::ready(Command::new("python3").args(["-c", script]));
    let report = Session::attach(target.pid(), "--opencl").stop().report();
    assert!(report.warning("no_opencl").contains("no target has OpenCL"));
    let session = Session::attach(target.pid(), "--opencl --max-pause 10s");
    assert_eq!(target.ask(""), "-36");
    assert_eq!(session.stop().report().opencl.call("clFinish").statuses["CL_INVALID_COMMAND_QUEUE"], 1);
}

/// A driver and a loader with `cl_khr_icd` 2.0, where the loader keeps the dispatch table.
mod conda {
    use super::*;

    #[test]
    fn commands_are_timed_through_the_loaders_own_table() {
        for properties in ["", "profiled unordered"] {
            let mut command = Command::new(compile("opencl/queues.c", "-lOpenCL"));
            let mut target =
                Running::ready(opencl::with_conda_driver(&mut command).args(properties.split_whitespace()));
            assert_eq!(target.ask_numbers("tagged 0")[1], 1.0);
            let table = target.ask_numbers("table 0")[1];
            expect_every_kind_of_command(&mut target);
            eventually("the helper has unhooked itself", || {
                target.ask_numbers("kernels 1");
                target.ask_numbers("table 0")[1] == table
            });
            assert!(target.finish().success());
        }
    }
}

mod slow {
    use super::*;

    #[test]
    fn the_variables_of_prl_set_the_options() {
        let record = |variable: &str, value: &str| {
            let mut command = Command::new(binary("rprofctl"));
            command
                .env(variable, value)
                .args(["run", "--max-pause", "10s", "--"])
                .arg(compile("opencl/queues.c", "-lOpenCL"));
            let mut session = Session::with(&mut command);
            drop(session.client.child.stdin.take());
            let opencl = session.finish().succeeded().report().opencl;
            [opencl.calls.len(), opencl.commands.len(), opencl.items.len()].map(|len| len > 0)
        };
        assert_eq!(record("PRL_DUMP_CPU", "1"), [true, false, false]);
        assert_eq!(record("PRL_DUMP_GPU", " Yes "), [true, true, false]);
        assert_eq!(record("PRL_TRACE_GPU", "1"), [true, true, true]);
        assert_eq!(record("PRL_DUMP_ALL", "0"), [false, false, false]);
    }

    #[test]
    fn a_killed_daemon_leaves_the_result_right() {
        let mut target = queues("");
        let (expected, table) = (target.ask_numbers("threads 200")[0], target.ask_numbers("table 0")[1]);
        for delay in [0.0, 0.002, 0.01, 0.05] {
            let service = Service::start(&[]);
            let _session = Session::attach(target.pid(), &format!("--opencl {}", service.socket_option()));
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    sleep(delay);
                    service.daemon.signal(Signal::SIGKILL);
                });
                assert_eq!(target.ask_numbers("threads 200")[0], expected);
            });
            eventually("the helper has unhooked itself", || {
                target.ask_numbers("kernels 1");
                target.ask_numbers("table 0")[1] == table
            });
        }
        assert!(target.has_helper() && target.finish().success());
    }

    #[test]
    fn a_daemon_that_is_killed_during_an_experiment_leaves_no_command_waiting() {
        let (service, mut target) = (Service::start(&[]), overlap("device-pipeline"));
        let options = format!("--progress done --select opencl:first --select second {}", service.socket_option());
        let session = Session::causal(target.pid(), &options);
        session.until("experiments are under way", |report| !report.causal.curves.is_empty());
        service.daemon.signal(Signal::SIGKILL);
        let rounds = target.ask_numbers("")[0];
        eventually("the target goes on", || !target.is_traced() && target.ask_numbers("")[0] > rounds + 20.0);
    }

    #[test]
    fn a_user_who_is_not_root_gets_device_times() {
        let (service, cache) = (Service::start(&[]), tempfile::tempdir().unwrap());
        std::os::unix::fs::chown(cache.path(), Some(ALICE), None).unwrap();
        let mut command = as_user(ALICE, &service.public_copy(&compile("opencl/queues.c", "-lOpenCL")));
        let mut target = Running::ready(command.env("POCL_CACHE_DIR", cache.path()));
        let session = service.client(ALICE, &format!("attach {} --opencl", target.pid()));
        eventually("the recording begins", || session.profile().exists());
        target.ask("finishes 100");
        let opencl = session.stop().report().opencl;
        assert_eq!([opencl.command("light").count, opencl.call("clFinish").count], [100; 2]);
    }

    #[test]
    fn threads_that_share_a_queue_keep_its_order() {
        let report = record_answers(&mut queues(""), "--opencl", &["shared 500"]).report();
        assert_eq!(report.opencl.command("light").count, 3000);
    }
}

mod timing {
    use super::*;

    #[test]
    fn clpeak_agrees_with_its_device_times() {
        let ratios = clpeak::agreement();
        assert!(ratios.iter().all(|ratio| (ratio - 1.0).abs() < 0.01), "{ratios:?}");
    }

    #[test]
    fn perfetto_has_a_track_for_the_queue_and_a_flow_to_each_command() {
        let outcome = record_answers(&mut queues(""), "--opencl", &["events 30"]);
        let joined = "from flow join slice call on call.id = slice_out join slice command on command.id = slice_in \
                      join track on track.id = command.track_id where command.name = 'heavy'";
        let inside_wait = "select count(*) from slice command where name = 'heavy' and exists (select 1 from slice wait \
                           where wait.name = 'clWaitForEvents' and wait.ts + wait.dur - command.ts - command.dur between 0 and 2e7)";
        let flows = format!(
            "select count(*) {joined} and call.name = 'clEnqueueNDRangeKernel' and command.ts > call.ts and track.name like 'OpenCL queue 1 %'"
        );
        assert_eq!(perfetto::query(&outcome, &[&flows, inside_wait]), [30, 30]);
    }

    #[test]
    fn a_kernel_is_a_progress_point() {
        let mut target = queues("");
        let session = Session::causal(target.pid(), "--progress opencl:light --speedups 50");
        target.tell("host 1000000");
        let report = session.stop_when_sure();
        assert_eq!((report.best().code.as_str(), report.best().point.as_str()), ("host_work", "opencl:light"));
        assert!(!report.warns("device_not_paused"));
    }

    #[test]
    fn a_kernel_gains_where_it_limits_the_program_and_the_code_beside_it_does_not() {
        let expected = [gain("first", "done", 30, 20.0..=38.0), gain("second", "done", 30, -7.0..=7.0)];
        let options = "--progress done --select OpenCL:first --select second --speedups 30";
        let target = overlap("device-limits");
        // This recording ends while a command is under way, which must not disturb the next.
        record_causal(&target, &format!("{options} -d 300ms"));
        let report = expect_gains(&target, options, &expected);
        assert_eq!(report.curve("first", "done").resource, "device");
    }

    #[test]
    fn a_hidden_kernel_gains_nothing_and_the_code_beside_it_gains_until_the_kernel_limits() {
        let expected = [gain("first", "done", 80, -7.0..=7.0), gain("second", "done", 80, 20.0..=60.0)];
        expect_gains(
            &overlap("device-hidden"),
            "--progress done --select opencl:first --select second --speedups 80",
            &expected,
        );
    }

    #[test]
    fn kernels_are_candidates_beside_opencl_and_the_drivers_threads_are_not() {
        let report = record_until_sure(&overlap("device-pipeline"), "--opencl --progress done");
        assert_eq!((report.best().code.as_str(), report.best().resource.as_str()), ("first", "device"));
        assert!(report.causal.curves.iter().all(|curve| !curve.code.contains("pocl")), "{:#?}", report.causal.curves);
    }

    #[test]
    fn a_stack_gets_past_the_return_probe_of_a_call() {
        let mut target = queues("");
        target.ask("turns 1");
        let samples = record_answers(&mut target, "--opencl --sample", &["kernels 10000"]).report().samples;
        assert!(samples.function("kernels").total > samples.total / 4, "{samples:#?}");
        assert!(samples.function("main").total >= samples.function("kernels").total);
    }
}
