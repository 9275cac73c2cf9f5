//! Finds and builds the programs to profile.

use std::{
    env,
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    process::Command,
    time::SystemTime,
};

/// The command that starts an MPI job which communicates only through shared memory and loopback.
pub const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo";

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate lies in the workspace")
}

/// Cargo's target folder.
pub fn target_folder() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// The path of a program that `cargo xtask build` has built.
pub fn binary(name: &str) -> PathBuf {
    let path = target_folder().join("release").join(name);
    assert!(path.exists(), "{} is missing; run `cargo xtask build`", path.display());
    path
}

/// The path of a file in `workloads/`.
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

/// When any file under `folder` was last changed.
fn last_change(folder: &Path) -> SystemTime {
    let changed_at = |path: PathBuf| match path.is_dir() {
        true => last_change(&path),
        false => path.metadata().unwrap().modified().unwrap(),
    };
    fs::read_dir(folder).unwrap().map(|entry| changed_at(entry.unwrap().path())).max().unwrap_or(SystemTime::UNIX_EPOCH)
}

/// Builds a C, C++, Go or Java workload, at -O2 with debug info unless `flags` say otherwise, and returns its path.
///
/// Each pair of `name` and `flags` is built once and kept in `target/workloads`, until a file in `workloads/` changes.
/// Tests that run at the same time share the result, so a test must not change it.
pub fn compile(name: &str, flags: &str) -> PathBuf {
    let path = source(name);
    let mut hasher = DefaultHasher::new();
    (name, flags).hash(&mut hasher);
    let folder = target_folder().join("workloads").join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let program = path.file_stem().unwrap().to_str().unwrap();

    // A second test that needs the same build waits here until the first has made it.
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    let built_at = folder.join(program).metadata().and_then(|file| file.modified());
    if !built_at.is_ok_and(|time| time >= last_change(&source(""))) {
        let gcc_arguments = format!(
            r#"-O2 -g -pthread -Wall -Wno-return-type -Werror -I"$WORKLOADS/include" "$WORKLOADS/{name}" {flags} -o {program}.new"#
        );
        let command = match path.extension().and_then(|extension| extension.to_str()) {
            Some("go") => {
                format!(r#"GOCACHE="$PWD/../go-cache" go build {flags} -o {program}.new "$WORKLOADS/{name}""#)
            }
            Some("java") => {
                format!(r#"javac -d classes "$WORKLOADS/{name}"; jar cfe {program}.new {program} -C classes ."#)
            }
            Some("cpp") => format!("g++ {gcc_arguments}"),
            _ => format!("gcc {gcc_arguments}"),
        };
        // With the rename, a build that is interrupted never leaves a file that looks complete.
        sh(&folder, &format!("{command}; mv {program}.new {program}"));
    }
    folder.join(program)
}

/// Builds a workload with Kokkos, OpenMP and Open MPI. The Kokkos is the one that is installed under the prefix
/// `$RPROFD_KOKKOS`, or else Debian's.
pub fn compile_with_kokkos(name: &str, flags: &str) -> PathBuf {
    let kokkos = match env::var("RPROFD_KOKKOS").ok().filter(|prefix| !prefix.is_empty()) {
        Some(prefix) => {
            let has_header = Path::new(&prefix).join("include/Kokkos_Core.hpp").exists();
            assert!(
                has_header,
                "RPROFD_KOKKOS must be the absolute prefix of an installed Kokkos, and {prefix} is not"
            );
            let folders =
                ["lib", "lib64"].map(|folder| format!("-L'{prefix}/{folder}' -Wl,-rpath,'{prefix}/{folder}'"));
            format!("-std=c++20 -isystem '{prefix}/include' {} -lkokkoscore -ldl", folders.join(" "))
        }
        None => "-isystem /usr/include/trilinos -ltrilinos_kokkoscore".to_owned(),
    };
    compile(name, &format!("{kokkos} -fopenmp $(mpicc --showme:compile) $(mpicc --showme:link) {flags}"))
}
