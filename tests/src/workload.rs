//! Finds and builds the programs to profile.

use std::{
    env, fs,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
};

/// It keeps to shared memory and loopback.
pub const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo";

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate lies in the workspace")
}

pub(crate) fn target() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// A program that `cargo xtask build` has built.
pub fn binary(name: &str) -> PathBuf {
    let path = target().join("release").join(name);
    assert!(path.exists(), "{} is missing; run `cargo xtask build`", path.display());
    path
}

pub fn source(name: &str) -> PathBuf {
    workspace().join("workloads").join(name)
}

/// `FILE:LINE` for the line of a workload that contains `text`.
pub fn line_of(name: &str, text: &str) -> String {
    let index = fs::read_to_string(source(name)).unwrap().lines().position(|line| line.contains(text));
    format!("{}:{}", source(name).file_name().unwrap().display(), index.expect("the line exists") + 1)
}

/// Runs a shell script in `folder`, with `$WORKLOADS` set, and returns what it printed.
pub fn sh(folder: &Path, script: &str) -> String {
    let output = Command::new("bash")
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(folder)
        .env("WORKLOADS", source(""))
        .output()
        .unwrap();
    assert!(output.status.success(), "`{script}` failed:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// Builds a C, C++ or Go workload, at -O2 with debug info unless `flags` say otherwise, in a folder of its own.
pub fn compile(name: &str, flags: &str) -> PathBuf {
    let path = source(name);
    let mut hasher = DefaultHasher::new();
    (name, flags).hash(&mut hasher);
    let folder = target().join("workloads").join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();

    let program = path.file_stem().unwrap().display();
    let common = format!(
        r#"-O2 -g -pthread -Wall -Wno-return-type -Werror -I"$WORKLOADS/include" "$WORKLOADS/{name}" {flags} -o {program}.new"#
    );
    let command = match path.extension().and_then(|extension| extension.to_str()) {
        Some("go") => format!(r#"GOCACHE="$PWD/cache" go build {flags} -o {program}.new "$WORKLOADS/{name}""#),
        Some("cpp") => format!("g++ {common}"),
        _ => format!("gcc {common}"),
    };
    sh(
        &folder,
        &format!(
            r#"[ -e {program} ] && [ -z "$(find "$WORKLOADS" -newer {program} -type f)" ] || {{ {command}; mv {program}.new {program}; }}"#
        ),
    );
    folder.join(program.to_string())
}

/// Builds a workload with Debian's Kokkos, OpenMP and Open MPI.
pub fn compile_with_kokkos(name: &str, flags: &str) -> PathBuf {
    let kokkos = "-isystem /usr/include/trilinos -fopenmp -ltrilinos_kokkoscore";
    compile(name, &format!("{kokkos} $(mpicc --showme:compile) $(mpicc --showme:link) {flags}"))
}
