//! Installs what is missing: Debian packages, the source of Rust's standard library, and the tools that tests use.

use std::path::Path;

use rprofd_tests::{opencl, perfetto, runtimes, tools};
use xshell::{Shell, cmd};

use crate::{Result, cross};

/// What a command needs installed. Each level includes the levels before it, but `Dist` only from `Test` on.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Needs {
    Build,
    Dist,
    Demo,
    Fuzz,
    Lint,
    Test,
    Bench,
    Vm,
}

impl Needs {
    fn includes(self, other: Self) -> bool {
        other == self || (other < self && (other != Self::Dist || self >= Self::Test))
    }
}

const PACKAGES: [(Needs, &str); 8] = [
    (Needs::Dist, "binutils rpm"),
    (Needs::Demo, "g++ systemtap-sdt-dev"),
    (Needs::Fuzz, "binutils coz-profiler"),
    (Needs::Lint, "python3-pip"),
    (
        Needs::Test,
        "binutils bsdutils chromium clpeak coz-profiler debuginfod default-jdk-headless dwz gdb golang-go hwloc-nox \
         iproute2 libjemalloc2 libmemcached-tools libopenmpi-dev libtrilinos-kokkos-dev memcached musl-tools nodejs \
         ocl-icd-opencl-dev openmpi-bin openssl pigz pocl-opencl-icd postgresql redis-server redis-tools strace \
         stress-ng systemd util-linux wrk xz-utils \
         crun podman slurm-client slurmctld slurmd",
    ),
    (Needs::Bench, "bpftrace linux-perf nginx-light"),
    (Needs::Test, "fuse3 squashfs-tools squashfuse"),
    (Needs::Vm, "busybox-static kmod libwrap0 libxml2 qemu-system-x86"),
];

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn install(shell: &Shell, needs: Needs) -> Result {
    library_source(shell)?;
    debian_packages(shell, needs)?;
    if needs.includes(Needs::Dist) && !tools::sysroot().exists() && has_micromamba(shell) {
        let packages = format!("sysroot_linux-64={} libgcc", tools::OLDEST_GLIBC);
        conda_package(shell, &tools::old_libraries(), &packages)?;
    }
    if needs >= Needs::Lint {
        python_packages(shell, &tools::python_folder(), tools::PYTHON_PACKAGES)?;
        let (generated, schemas) = (shell.create_dir(tools::generated())?, shell.read_dir("proto/rprofd/v1")?);
        let outputs = ["python", "pyi", "grpc_python"].map(|kind| format!("--{kind}_out={}", generated.display()));
        let include = shell.current_dir().join("proto");
        cmd!(shell, "python3 -m grpc_tools.protoc -I {include} {outputs...} {schemas...}")
            .env("PYTHONPATH", tools::python_path())
            .quiet()
            .run()?;
    }
    if needs >= Needs::Test {
        python_packages(shell, &perfetto::folder(), &format!("--no-deps {}", perfetto::PACKAGE))?;
        for release in runtimes::CONDA_PYTHONS {
            let folder = runtimes::conda_python_folder(release);
            if !folder.join("bin/python3").exists() && has_micromamba(shell) {
                conda_package(shell, &folder, &format!("python={release}"))?;
            }
        }
        let (folder, packages) = (opencl::conda_folder(), opencl::CONDA_PACKAGES);
        if !folder.join("lib/libOpenCL.so.1").exists() && has_micromamba(shell) {
            cmd!(shell, "micromamba create --yes --quiet --prefix {folder} --channel conda-forge {packages...}")
                .run()?;
        }
    }
    Ok(())
}

/// Runs `pip install` with `arguments` into `folder`, unless the folder was made with the same arguments.
fn python_packages(shell: &Shell, folder: &Path, arguments: &str) -> Result {
    let receipt = folder.join("pip-arguments");
    if shell.read_file(&receipt).is_ok_and(|installed| installed == arguments) {
        return Ok(());
    }
    shell.remove_path(folder)?;
    let words = arguments.split(' ');
    cmd!(shell, "python3 -m pip install --quiet --no-compile --target {folder} {words...}").run()?;
    Ok(shell.write_file(receipt, arguments)?)
}

fn has_micromamba(shell: &Shell) -> bool {
    cmd!(shell, "micromamba --version").quiet().read().is_ok()
}

/// Installs one package, or several with spaces between them, without their dependencies.
fn conda_package(shell: &Shell, folder: &Path, package: &str) -> Result {
    let package = package.split(' ');
    Ok(cmd!(shell, "micromamba create --yes --quiet --prefix {folder} --channel conda-forge --no-deps {package...}")
        .run()?)
}

fn debian_packages(shell: &Shell, needs: Needs) -> Result {
    let is_installed = |package: &str| {
        let status = cmd!(shell, "dpkg-query --show --showformat").args(["${db:Status-Status}", package]);
        status.quiet().ignore_stderr().read().is_ok_and(|status| status == "installed")
    };
    let wanted = PACKAGES.iter().filter(|(by, _)| needs.includes(*by)).flat_map(|(_, names)| names.split_whitespace());
    let missing: Vec<&str> = wanted.filter(|package| !is_installed(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    if cmd!(shell, "apt-get --version").quiet().read().is_err() {
        eprintln!(
            "xtask: there is no apt here; make sure that the equivalents of these are installed: {}",
            missing.join(" ")
        );
        return Ok(());
    }
    let as_root = if is_root() { "env" } else { "sudo" };
    cmd!(shell, "{as_root} apt-get update -q").run()?;
    Ok(cmd!(shell, "{as_root} DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends {missing...}")
        .run()?)
}

/// Installs the source of the standard library from rustup, or from conda-forge where rustup can download nothing.
fn library_source(shell: &Shell) -> Result {
    if cross::library_source().is_err() && cmd!(shell, "rustup component add rust-src").ignore_stderr().run().is_err() {
        conda_package(shell, &cross::source_cache(), concat!("rust-src=", env!("CARGO_PKG_RUST_VERSION"), ".0"))?;
    }
    cross::library_source().map(drop)
}
