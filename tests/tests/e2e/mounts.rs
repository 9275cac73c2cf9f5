//! Programs on a user's FUSE mount, which refuses even root. `installed` has the test of NFS.

use std::process::Command;

use rprofd_tests::*;

/// Debian's user `daemon`. `fusermount` wants a user who has a name.
const USER: u32 = 1;

/// Starts a stripped `pair`, with its debug file beside it, from a FUSE mount that ends with the process.
/// `wrapper` is a command through which the user mounts and runs it.
fn start_on_fuse(service: &Service, wrapper: &str, mount_options: &str) -> Running {
    let program = compile("code/pair.c", "");
    let script = format!(
        "mkdir files mount; objcopy --only-keep-debug {0} files/pair.debug; strip {0} -o files/pair
        mksquashfs files image -quiet -no-progress -all-root; chown {USER} mount; mknod -m 666 fuse c 10 229",
        program.display()
    );
    sh(service.folder.path(), &script);
    let as_user = format!(
        "squashfuse -f {mount_options} image mount >&2 & until [ -e mount/pair ]; do kill -0 $! || exit; sleep 0.01; done
        exec mount/pair"
    );
    // Not every host lets users open /dev/fuse.
    let as_root = format!(
        r#"mount --bind fuse /dev/fuse; exec setpriv --reuid={USER} --regid={USER} --clear-groups {wrapper} sh -c "$0""#
    );
    let mut command = Command::new("unshare");
    let target = Running::ready(command.args(["--mount", "sh", "-c", &as_root, &as_user]).current_dir(&service.folder));
    let refusal = std::fs::read(format!("/proc/{}/exe", target.pid())).unwrap_err();
    assert_eq!(refusal.kind(), std::io::ErrorKind::PermissionDenied);
    target
}

fn expect_names_and_calls(service: &Service, uid: u32, target: &Running) {
    let session = service.client(uid, &format!("attach {} --sample --trace slow_side", target.pid()));
    session.until("an inlined function has samples, and calls are counted", |report| {
        report.samples.functions.iter().any(|function| function.name == "slow_core")
            && report.trace.spans.iter().any(|span| span.name == "slow_side")
    });
    let report = session.stop().report();
    assert!(!report.warns("unreadable_file") && !report.warns("probe_refused"), "{report:#?}");
}

#[test]
fn a_program_on_a_users_fuse_mount_is_named_and_probed_for_the_user_and_for_root() {
    let service = Service::start(&[]);
    let target = start_on_fuse(&service, "", "");
    expect_names_and_calls(&service, USER, &target);
    expect_names_and_calls(&service, 0, &target);
}

/// This is how a container runtime that has no privilege mounts an image.
#[test]
fn a_fuse_mount_inside_a_user_namespace_is_entered() {
    let service = Service::start(&[]);
    let target = start_on_fuse(&service, "unshare --map-root-user --mount", "-o allow_other");
    expect_names_and_calls(&service, 0, &target);
}
