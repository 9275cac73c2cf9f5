//! `cargo xtask dist`: a Debian package, and a tarball of the same files.

use std::path::PathBuf;

use rprofd_tests::{binary, workspace};
use xshell::{Shell, cmd};

use crate::Result;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SETTINGS: &str = "etc/rprofd/rprofd.toml";
/// Each packaged file's path in the workspace, and its path in the package.
const FILES: [(&str, &str); 8] = [
    ("xtask/dist/rprofd.toml", SETTINGS),
    ("xtask/dist/rprofd.service", "usr/lib/systemd/system/rprofd.service"),
    ("xtask/dist/rprofd.socket", "usr/lib/systemd/system/rprofd.socket"),
    ("xtask/dist/rprofd.sysusers", "usr/lib/sysusers.d/rprofd.conf"),
    ("README.md", "usr/share/doc/rprofd/README.md"),
    ("LICENSE-MIT", "usr/share/doc/rprofd/copyright"),
    ("docs", "usr/share/doc/rprofd/docs"),
    ("proto/rprofd", "usr/share/doc/rprofd/proto/rprofd"),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/rprofctl"),
    ("zsh", "usr/share/zsh/vendor-completions/_rprofctl"),
    ("fish", "usr/share/fish/vendor_completions.d/rprofctl.fish"),
];

/// Copies the files of the package into the shell's current folder.
fn stage(shell: &Shell) -> Result {
    let (daemon, client) = (binary("rprofd"), binary("rprofctl"));
    cmd!(shell, "install -D --strip -t usr/bin {daemon} {client}").quiet().run()?;
    for (from, to) in FILES.map(|(from, to)| (workspace().join(from), PathBuf::from(to))) {
        if let Some(folder) = to.parent() {
            shell.create_dir(folder)?;
        }
        cmd!(shell, "cp -r {from} {to}").quiet().run()?;
    }
    for (name, path) in COMPLETIONS {
        shell.write_file(path, cmd!(shell, "{client} completions {name}").read()?)?;
    }
    shell.write_file("usr/share/man/man8/rprofd.8", cmd!(shell, "{daemon} --manual").read()?)?;
    let pages = shell.create_dir("usr/share/man/man1")?;
    cmd!(shell, "{client} manual {pages}").quiet().run()?;
    Ok(cmd!(shell, "gzip -9nr usr/share/man").quiet().run()?)
}

/// Builds the package and the tarball, and prints their paths.
pub fn run(shell: &Shell) -> Result {
    let (folder, root) =
        (shell.create_dir(binary("rprofd").with_file_name("../dist"))?.canonicalize()?, shell.create_temp_dir()?);
    let (tarball, package) =
        (folder.join(format!("rprofd-{VERSION}-x86_64.tar.gz")), folder.join(format!("rprofd_{VERSION}_amd64.deb")));
    let _inside = shell.push_dir(root.path());
    stage(shell)?;
    cmd!(shell, "chmod -R u=rwX,go=rX .").quiet().run()?;
    // Unpacking a later release must not replace the operator's settings.
    cmd!(shell, "tar --owner=0 --group=0 -czf {tarball} --transform s/[.]toml$/.toml.example/ etc usr")
        .quiet()
        .run()?;

    // The binaries need the version of the C library that they were built on, or a later one.
    let library = cmd!(shell, "getconf GNU_LIBC_VERSION").read()?.replace("glibc ", "");
    let control = format!(
        "Package: rprofd\nVersion: {VERSION}\nArchitecture: amd64\nMaintainer: The rprofd project\nSection: devel\nPriority: optional\n\
         Depends: libc6 (>= {library}), libgcc-s1, passwd\nRecommends: hwloc-nox\n\
         Description: causal profiler for running processes\n \
         It tells how much faster a program would be if one piece of its code were.\n"
    );
    shell.write_file("DEBIAN/control", control)?;
    shell.write_file("DEBIAN/conffiles", format!("/{SETTINGS}\n"))?;
    let scripts = ["postinst", "prerm"].map(|name| workspace().join("xtask/dist").join(name));
    cmd!(shell, "install -t DEBIAN {scripts...}").quiet().run()?;
    cmd!(shell, "dpkg-deb --root-owner-group -Zgzip --build . {package}").quiet().ignore_stdout().run()?;
    println!("{}\n{}", package.display(), tarball.display());
    Ok(())
}
