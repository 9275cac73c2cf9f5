//! `cargo xtask test --vm`: some tests on Debian's own kernel, under QEMU. The guest sees the host's files, and may
//! write only to the target folder.

use std::path::{Path, PathBuf};

use rprofd_tests::{binary, workspace};
use xshell::{Shell, cmd};

use crate::Result;

/// Each file of tests, and which of them. An emulator is slow, and interrupts only at branches, so those that depend
/// on speed or on the source `timer` are left out.
pub const SUBSET: [(&str, &str); 8] = [
    ("errors", "diagnosed"),
    ("tracing", "counts"),
    ("sampling", ""),
    ("kokkos", "no_tool"),
    ("memory", "faults"),
    ("opencl", "those_that"),
    ("trust", "own_process setuid namespace debug_files"),
    ("service", "detached capabilities"),
];
const MODULES: &str = "virtio_pci 9pnet_virtio 9p";
const PASSED: &str = "every test in the guest has passed";

/// Unpacks the kernel that `linux-image-amd64` stands for, unless that is done, and returns its release.
fn kernel(shell: &Shell) -> Result<String> {
    let needs = cmd!(shell, "apt-cache depends linux-image-amd64").read()?;
    let release =
        needs.split_whitespace().find_map(|word| word.strip_prefix("linux-image-").filter(|rest| rest.contains('.')));
    let release = release.ok_or("apt knows no kernel")?;
    if !shell.path_exists(format!("lib/modules/{release}/modules.dep")) {
        cmd!(shell, "apt-get download linux-image-{release}").run()?;
        cmd!(shell, "sh -c 'dpkg-deb -x linux-image-*.deb . && rm linux-image-*.deb'").run()?;
        cmd!(shell, "/sbin/depmod -b . {release}").run()?;
    }
    Ok(release.to_owned())
}

fn init(target: &Path, tests: &[(PathBuf, &str)]) -> String {
    let (target, folder) = (target.display(), workspace().join("tests"));
    let run = |(program, filters): &(PathBuf, &str)| {
        format!("'{}' --test-threads=1 {filters} || failed=1; ", program.display())
    };
    let script = format!(
        "cd '{}'; uname -r; {} [ \\$failed ] || echo {PASSED}",
        folder.display(),
        tests.iter().map(run).collect::<String>()
    );
    format!(
        r#"#!/busybox sh
for module in /modules/*; do /busybox insmod $module; done
share="/busybox mount -t 9p -o trans=virtio,msize=512000,cache=loose"
$share,ro root /host && $share target '/host{target}'
for kind in proc:proc sysfs:sys devtmpfs:dev tmpfs:tmp tmpfs:run; do /busybox mount -t ${{kind%:*}} none /host/${{kind#*:}}; done
/busybox ifconfig lo up
cd /host && /busybox mount --move . /
exec /busybox chroot . /bin/bash -c "export HOME=/tmp PATH=/usr/sbin:/usr/bin; {script}; sync; echo o > /proc/sysrq-trigger; sleep 9"
"#
    )
}

/// `tests` has the program of each entry of [`SUBSET`].
pub fn run(shell: &Shell, tests: &[(PathBuf, &str)]) -> Result {
    let target = binary("rprofd").with_file_name("..").canonicalize()?;
    let _inside = shell.push_dir(shell.create_dir(target.join("vm"))?);
    let release = kernel(shell)?;
    shell.remove_path("initrd")?;
    ["initrd/host", "initrd/modules"].iter().try_for_each(|folder| shell.create_dir(folder).map(drop))?;
    let names = MODULES.split(' ');
    let order = cmd!(shell, "/sbin/modprobe -d . -S {release} --show-depends --all {names...}").read()?;
    let mut modules: Vec<&str> = Vec::new();
    for path in order.lines().filter_map(|line| line.strip_prefix("insmod ")).map(str::trim) {
        if !modules.contains(&path) {
            shell.copy_file(path, format!("initrd/modules/{:02}.ko", modules.len()))?;
            modules.push(path);
        }
    }
    shell.copy_file("/bin/busybox", "initrd/busybox")?;
    shell.write_file("initrd/init", init(&target, tests))?;
    cmd!(shell, "sh -c 'cd initrd; chmod +x init; find . | ./busybox cpio -o -H newc > ../initrd.cpio'")
        .quiet()
        .run()?;

    // Nested KVM can hang in the boot, so the processor is emulated.
    let machine = "-accel tcg -cpu max -smp 2 -m 4G -nographic -no-reboot -nic none -initrd initrd.cpio";
    let script = format!(
        "timeout 3000 qemu-system-x86_64 {machine} -kernel boot/vmlinuz-{release} -append 'console=ttyS0 quiet panic=-1' \
         -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap \
         -virtfs \"local,path=$0,mount_tag=target,security_model=none\" < /dev/null | tee console"
    );
    cmd!(shell, "sh -c {script} {target}").quiet().run()?;
    let console = shell.read_file("console")?;
    if console.contains(PASSED) && !console.contains("running 0 tests") {
        Ok(())
    } else {
        Err(format!("tests have failed on Linux {release}").into())
    }
}
