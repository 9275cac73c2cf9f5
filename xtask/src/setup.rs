//! Installs what is missing: Debian packages, the source of Rust's standard library, and Perfetto's trace processor.

use rprofd_tests::perfetto;
use xshell::{Shell, cmd};

use crate::{Result, cross};

/// Each includes those before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Needs {
    Build,
    Demo,
    Test,
    Bench,
}

const PACKAGES: [(Needs, &str); 3] = [
    (Needs::Demo, "g++ systemtap-sdt-dev"),
    (
        Needs::Test,
        "binutils bsdutils clpeak coz-profiler dwz gdb golang-go hwloc-nox libjemalloc2 libmemcached-tools \
         libopenmpi-dev libtrilinos-kokkos-dev memcached nodejs ocl-icd-opencl-dev openmpi-bin pigz \
         pocl-opencl-icd postgresql python3-pip redis-server redis-tools strace util-linux",
    ),
    (Needs::Bench, "bpftrace linux-perf"),
];

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

pub fn install(shell: &Shell, needs: Needs) -> Result {
    library_source(shell)?;
    debian_packages(shell, needs)?;
    let (folder, package) = (perfetto::folder(), perfetto::PACKAGE);
    if needs >= Needs::Test && !folder.exists() {
        cmd!(shell, "python3 -m pip install --quiet --no-deps --no-compile --target {folder} {package}").run()?;
    }
    Ok(())
}

fn debian_packages(shell: &Shell, needs: Needs) -> Result {
    let is_installed = |package: &str| {
        let status = cmd!(shell, "dpkg-query --show --showformat").args(["${db:Status-Status}", package]);
        status.quiet().ignore_stderr().read().is_ok_and(|status| status == "installed")
    };
    let wanted = PACKAGES.iter().filter(|(by, _)| *by <= needs).flat_map(|(_, names)| names.split_whitespace());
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

/// From rustup, or where that can download nothing, from conda-forge.
fn library_source(shell: &Shell) -> Result {
    if cross::library_source().is_err() && cmd!(shell, "rustup component add rust-src").ignore_stderr().run().is_err() {
        let (folder, package) = (cross::source_cache(), concat!("rust-src=", env!("CARGO_PKG_RUST_VERSION"), ".0"));
        cmd!(shell, "micromamba create --yes --quiet --prefix {folder} --channel conda-forge --no-deps {package}")
            .run()?;
    }
    cross::library_source().map(drop)
}
