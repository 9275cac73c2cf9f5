//! `cargo xtask dist`: a Debian package, an RPM package, and a tarball of the same files.

mod glibc;

use std::path::{Path, PathBuf};

use clap::Args;
use rprofd_tests::{binary, target_folder, tools::OLDEST_GLIBC, workspace};
use xshell::{Shell, cmd};

use self::glibc::Release;
use crate::Result;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const SETTINGS: &str = "etc/rprofd/rprofd.toml";
/// Each packaged file's path in the workspace, and its path in the package.
const FILES: [(&str, &str); 10] = [
    ("xtask/dist/rprofd.toml", SETTINGS),
    ("xtask/dist/rprofd.service", "usr/lib/systemd/system/rprofd.service"),
    ("xtask/dist/rprofd.socket", "usr/lib/systemd/system/rprofd.socket"),
    ("xtask/dist/rprofd.sysusers", "usr/lib/sysusers.d/rprofd.conf"),
    ("README.md", "usr/share/doc/rprofd/README.md"),
    ("LICENSE-MIT", "usr/share/doc/rprofd/copyright"),
    ("docs", "usr/share/doc/rprofd/docs"),
    ("xtask/dist/Containerfile", "usr/share/doc/rprofd/Containerfile"),
    ("xtask/dist/daemonset.yaml", "usr/share/doc/rprofd/daemonset.yaml"),
    ("proto/rprofd", "usr/share/doc/rprofd/proto/rprofd"),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/rprofctl"),
    ("zsh", "usr/share/zsh/vendor-completions/_rprofctl"),
    ("fish", "usr/share/fish/vendor_completions.d/rprofctl.fish"),
];

#[derive(Args)]
pub struct Options {
    /// Fail if the programs need a later glibc than this
    #[arg(long, default_value = OLDEST_GLIBC, value_name = "RELEASE")]
    glibc: Release,
}

impl Default for Options {
    fn default() -> Self {
        Self { glibc: OLDEST_GLIBC.parse().expect("the constant is a release") }
    }
}

/// The release of glibc that the programs need. Fails if that is later than `allowed`.
fn needed_glibc(shell: &Shell, allowed: &Release) -> Result<Release> {
    let needed = glibc::needed_by(shell, &binary("rprofd"))?.max(glibc::needed_by(shell, &binary("rprofctl"))?);
    if needed > *allowed {
        return Err(format!(
            "the programs need glibc {needed}, and would not start on {allowed}; install micromamba, with which \
             `cargo xtask dist` links them against glibc {OLDEST_GLIBC}, or accept this with `--glibc {needed}`"
        )
        .into());
    }
    Ok(needed)
}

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

/// Packs the files in the shell's current folder, to which it adds the folder `DEBIAN`.
fn pack_deb(shell: &Shell, package: &Path, glibc: &Release) -> Result {
    let control = format!(
        "Package: rprofd\nVersion: {VERSION}\nArchitecture: amd64\nMaintainer: The rprofd project\nSection: devel\nPriority: optional\n\
         Depends: libc6 (>= {glibc}), libgcc-s1 | libgcc1, passwd\nRecommends: hwloc-nox\n\
         Description: causal profiler for running processes\n \
         It tells how much faster a program would be if one piece of its code were.\n"
    );
    shell.write_file("DEBIAN/control", control)?;
    shell.write_file("DEBIAN/conffiles", format!("/{SETTINGS}\n"))?;
    let scripts = ["postinst", "prerm", "postrm"].map(|name| workspace().join("xtask/dist").join(name));
    cmd!(shell, "install -t DEBIAN {scripts...}").quiet().run()?;
    Ok(cmd!(shell, "dpkg-deb --root-owner-group -Zgzip -z6 --build . {package}").quiet().ignore_stdout().run()?)
}

/// Packs the files in the shell's current folder. `rpmbuild` reads from the programs which libraries they need.
fn pack_rpm(shell: &Shell, package: &Path) -> Result {
    let (scratch, spec) = (shell.create_temp_dir()?, workspace().join("xtask/dist/rprofd.spec"));
    let macros = [
        format!("_topdir {}", scratch.path().display()),
        format!("_dbpath {}/database", scratch.path().display()),
        "_rpmfilename built.rpm".to_owned(),
        "_buildhost localhost".to_owned(),
        format!("staged {}", shell.current_dir().display()),
        format!("rprofd_version {VERSION}"),
    ];
    let definitions = macros.iter().flat_map(|definition| ["--define", definition]);
    cmd!(shell, "rpmbuild --quiet -bb {definitions...} {spec}").quiet().ignore_stdout().run()?;
    Ok(shell.copy_file(scratch.path().join("RPMS/built.rpm"), package)?)
}

/// Builds the packages and the tarball into `target/dist`, in place of earlier ones, and prints their paths.
pub fn run(shell: &Shell, options: &Options) -> Result {
    let (glibc, folder) = (needed_glibc(shell, &options.glibc)?, target_folder().join("dist"));
    shell.remove_path(&folder)?;
    let (folder, root) = (shell.create_dir(folder)?.canonicalize()?, shell.create_temp_dir()?);
    let [deb, tarball, rpm] =
        [format!("_{VERSION}_amd64.deb"), format!("-{VERSION}-x86_64.tar.gz"), format!("-{VERSION}-1.x86_64.rpm")]
            .map(|ending| folder.join(format!("rprofd{ending}")));
    let _inside = shell.push_dir(root.path());
    stage(shell)?;
    cmd!(shell, "chmod -R u=rwX,go=rX .").quiet().run()?;
    // Unpacking a later release must not replace the operator's settings.
    cmd!(shell, "tar --owner=0 --group=0 -czf {tarball} --transform s/[.]toml$/.toml.example/ etc usr")
        .quiet()
        .run()?;
    pack_rpm(shell, &rpm)?;
    pack_deb(shell, &deb, &glibc)?;
    println!("{}\n{}\n{}", deb.display(), tarball.display(), rpm.display());
    Ok(())
}
