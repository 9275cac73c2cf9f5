//! `cargo xtask test --vm`: some tests on Debian's own kernel, under QEMU. The guest sees the host's files, and may
//! write only to the target folder.

use std::path::Path;

use rprofd_tests::target_folder;
use xshell::{Shell, cmd};

use super::suite::Test;
use crate::Result;

/// The end-to-end tests to run: each module, with words of which a test's name must contain one. An emulator is slow,
/// and interrupts only at branches, so tests that depend on speed or on the memory source `timer` are left out.
const SUBSET: [(&str, &[&str]); 9] = [
    ("errors", &["diagnosed"]),
    ("tracing", &["counts"]),
    ("sampling", &[""]),
    ("off_cpu", &["outlast"]),
    ("kokkos", &["no_tool"]),
    ("memory", &["faults"]),
    ("opencl", &["those_that"]),
    ("trust", &["own_process", "setuid", "namespace", "debug_files"]),
    ("service", &["detached", "capabilities"]),
];
/// The kernel modules that the guest needs to mount the host's files.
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

/// The end-to-end tests that [`SUBSET`] names. An entry that matches no test is an error.
fn subset(all: &[Test]) -> Result<Vec<&Test>> {
    let mut chosen: Vec<&Test> = Vec::new();
    for (module, words) in SUBSET {
        for word in words {
            let prefix = format!("{module}::");
            let matches = |test: &&Test| {
                test.is_end_to_end() && test.name.strip_prefix(&prefix).is_some_and(|name| name.contains(word))
            };
            let before = chosen.len();
            chosen.extend(all.iter().filter(matches));
            if chosen.len() == before {
                return Err(format!("no test in `{module}` has `{word}` in its name").into());
            }
        }
    }
    Ok(chosen)
}

/// The guest's first program, which mounts the host's files, runs `tests` one at a time, and powers off.
fn init(target: &Path, tests: &[&Test]) -> String {
    let (target, folder, program) = (target.display(), tests[0].folder.display(), tests[0].program.display());
    let names = tests.iter().map(|test| test.name.as_str()).collect::<Vec<_>>().join(" ");
    let script = format!("cd '{folder}'; uname -r; '{program}' --test-threads=1 --exact {names} && echo {PASSED}");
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

/// Boots the guest, and runs in it those of `tests` that [`SUBSET`] names.
pub fn run(shell: &Shell, tests: &[Test]) -> Result {
    let target = target_folder().canonicalize()?;
    let tests = subset(tests)?;
    let _inside = shell.push_dir(shell.create_dir(target.join("vm"))?);
    let release = kernel(shell)?;
    shell.remove_path("initrd")?;
    shell.create_dir("initrd/host")?;
    shell.create_dir("initrd/modules")?;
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
    shell.write_file("initrd/init", init(&target, &tests))?;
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
    if console.contains(PASSED) { Ok(()) } else { Err(format!("tests have failed on Linux {release}").into()) }
}
