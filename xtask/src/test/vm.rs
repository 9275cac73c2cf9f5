//! `cargo xtask test --vm`: some tests on Debian's own kernel, under QEMU. The guest boots the host's systemd from the
//! host's files. What it writes stays in its memory, except in the target folder.

use rprofd_tests::{compile_with_kokkos, target_folder};
use xshell::{Shell, cmd};

use super::{previous_release, suite::Test};
use crate::{Result, dist};

/// The end-to-end tests to run: each module, with words of which a test's name must contain one. An emulator is slow,
/// and interrupts only at branches, so tests that depend on speed or on the memory source `timer` are left out.
const SUBSET: [(&str, &[&str]); 14] = [
    ("errors", &["diagnosed"]),
    ("tracing", &["counts"]),
    ("sampling", &["default"]),
    ("off_cpu", &["outlast"]),
    ("causal_waits", &["names_its_resource"]),
    ("kokkos", &["no_tool"]),
    ("memory", &["faults"]),
    ("opencl", &["those_that"]),
    ("trust", &["profiles_their_own", "setuid", "selector", "debug_files"]),
    ("service", &["detached", "capabilities"]),
    ("cgroups", &["restart"]),
    ("seccomp", &["let_the_helper_in"]),
    ("mounts", &[""]),
    ("installed", &[""]),
];
/// The kernel modules that the guest needs to mount the host's files, and for the tests of FUSE and NFS.
const MODULES: &str = "virtio_pci 9pnet_virtio 9p overlay fuse nfsd nfsv4";
/// These are only downloaded, and unpacked in the guest, because installing them would start servers on the host.
const NFS_PACKAGES: [&str; 2] = ["nfs-common", "nfs-kernel-server"];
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

/// The script that systemd starts in the guest, which runs `tests` one at a time.
fn test_script(tests: &[&Test]) -> String {
    let (folder, program) = (tests[0].folder.display(), tests[0].program.display());
    let names = tests.iter().map(|test| test.name.as_str()).collect::<Vec<_>>().join(" ");
    let run = format!("'{program}' --test-threads=1 --include-ignored --exact {names}");
    let target = target_folder().display().to_string();
    format!("export CARGO_TARGET_DIR='{target}'; cd '{folder}'; uname -r; {run} && echo {PASSED}; sync\n")
}

/// Puts the packages that the guest installs into `target/dist` and the shell's current folder.
fn prepare_packages(shell: &Shell) -> Result {
    dist::run(shell, &dist::Options::default())?;
    previous_release::build(shell, &shell.current_dir().join("previous.deb"))?;
    for name in NFS_PACKAGES.into_iter().filter(|name| !shell.path_exists(format!("{name}.deb"))) {
        let script = format!("apt-get download {name} && mv {name}_*.deb {name}.deb");
        cmd!(shell, "sh -c {script}").run()?;
    }
    Ok(())
}

/// Boots the guest, and runs in it those of `tests` that [`SUBSET`] names and that are `selected`.
pub fn run(shell: &Shell, tests: &[Test], selected: impl Fn(&Test) -> bool) -> Result {
    let target = target_folder().canonicalize()?;
    let tests: Vec<&Test> = subset(tests)?.into_iter().filter(|test| selected(test)).collect();
    if tests.is_empty() {
        return Err("no test of the subset matches".into());
    }
    let _inside = shell.push_dir(shell.create_dir(target.join("vm"))?);
    if tests.iter().any(|test| test.name.starts_with("installed::")) {
        prepare_packages(shell)?;
    }
    // The emulator would take minutes to compile this.
    compile_with_kokkos("kokkos/kernels.cpp", "");
    let release = kernel(shell)?;
    shell.remove_path("initrd")?;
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
    shell.write_file("initrd/init", include_str!("vm_init.sh"))?;
    shell.write_file("initrd/target-path", target.display().to_string())?;
    shell.write_file("initrd/tests.sh", test_script(&tests))?;
    cmd!(shell, "sh -c 'cd initrd; chmod +x init; find . | ./busybox cpio -o -H newc > ../initrd.cpio'")
        .quiet()
        .run()?;

    // Nested KVM can hang in the boot, so the processor is emulated.
    let machine = "-accel tcg -cpu max -smp 2 -m 4G -nographic -no-reboot -nic none -initrd initrd.cpio";
    let script = format!(
        "timeout 3000 qemu-system-x86_64 {machine} -kernel boot/vmlinuz-{release} -append 'console=ttyS0 quiet panic=-1 mitigations=off' \
         -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap \
         -virtfs \"local,path=$0,mount_tag=target,security_model=none\" < /dev/null | tee console"
    );
    cmd!(shell, "sh -c {script} {target}").quiet().run()?;
    let console = shell.read_file("console")?;
    if console.contains(PASSED) { Ok(()) } else { Err(format!("tests have failed on Linux {release}").into()) }
}
