//! Containers of podman and crun, with mount, PID and user namespaces of their own, and the default seccomp profile.

use rprofd_proto::v1::record::Kind;
use rprofd_tests::{podman::Podman, *};

/// Lets a program in the image use the host's libraries, which are too large to copy.
const HOST_LIBRARIES: &str = "-v /usr:/usr:ro -v /etc/alternatives:/etc/alternatives:ro -v /etc/OpenCL:/etc/OpenCL:ro";

mod slow {
    use super::*;

    #[test]
    fn symbols_debug_files_perf_maps_and_sources_come_from_the_image() {
        let podman = Podman::with_image(&format!(
            r#"cd image; mkdir -p app build usr/lib/debug/app; mkdir -m 1777 tmp; cp {} {} app; cp "$WORKLOADS/code/pair.c" build
            gcc -O2 -g -static -pthread -I"$WORKLOADS/include" -fdebug-prefix-map="$PWD"= "$PWD/build/pair.c" -o app/pair
            objcopy --only-keep-debug app/pair usr/lib/debug/app/pair.debug
            objcopy --strip-all --add-gnu-debuglink usr/lib/debug/app/pair.debug app/pair; cd .."#,
            compile("runtimes/jit.c", "-static").display(),
            compile("trace/calls.cpp", "-static").display(),
        ));
        let (mut first, id) = podman.run("", "/app/calls");
        let options = "--sample --trace t_sealed --overhead-budget 0 --max-pause 5s";
        let session = Session::start(&format!("attach --container {id} {options}"), &[]).begun();
        let exec = |program: &str| Running::ready(&mut podman.command(&format!("exec -i {id} /app/{program}")));
        first.ask("sealed 3");
        exec("calls").ask("sealed 40");
        let _busy = [exec("pair"), exec("jit")];
        session.until("both busy programs have been sampled", |report| {
            let is_hot = |name| report.samples.functions.iter().any(|one| one.name == name && one.self_samples > 20);
            is_hot("slow_core") && is_hot("original")
        });
        // The sources are read after the container has ended.
        assert!(first.finish().success());
        let outcome = session.stop();
        outcome.report().trace.expect_counts(&[("t_sealed", 43)]);
        outcome.stacks().expect(1, &["slow_side", "slow_shell", "slow_core"]);
        let source = std::fs::read(source("code/pair.c")).unwrap();
        let is_source =
            |kind| matches!(kind, Kind::Attachment(file) if file.path == "/build/pair.c" && file.content == source);
        assert!(read_records(&outcome.profile()).into_iter().filter_map(|record| record.kind).any(is_source));
    }

    #[test]
    fn both_helpers_are_injected_by_a_daemon_that_has_a_seccomp_filter_and_no_cap_sys_admin() {
        let podman = Podman::with_image(&format!(
            "mkdir image/app; mkdir -m 1777 image/tmp; ln -s usr/bin usr/lib usr/lib64 image; cp {} {} image/app",
            compile_with_kokkos("kokkos/kernels.cpp", "").display(),
            compile("opencl/queues.c", "-lOpenCL").display(),
        ));
        let deny_syscall = compile("harm/deny_syscall.c", "");
        let wrapper =
            format!("{} {} /usr/bin/setpriv --bounding-set -sys_admin", deny_syscall.display(), nix::libc::SYS_reboot);
        let service = Service::start(&wrapper.split(' ').collect::<Vec<_>>());
        let record = |program: &str, collector: &str, question: &str| {
            let (mut target, id) = podman.run(&format!("{HOST_LIBRARIES} -e HOME=/tmp"), program);
            let result = |target: &mut Running| target.ask(question).split(' ').next().unwrap().to_owned();
            let before = result(&mut target);
            let session = service.client(0, &format!("attach --container {id} {collector}")).begun();
            assert_eq!(result(&mut target), before);
            let report = session.stop().report();
            assert!(!report.warns("no_helper") && target.finish().success(), "{report:#?}\n{}", service.log());
            report
        };
        record("/app/kernels", "--kokkos", "10").trace.expect_counts(&[("fill", 10), ("sum", 10)]);
        assert_eq!(record("/app/queues", "--opencl", "kernels 20").opencl.command("heavy").count, 20);
    }
}
