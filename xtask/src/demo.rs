//! `cargo xtask demo`: profiles a small workload, as a user would.

use std::process::Command;

use rprofd_tests::{Running, binary, compile};
use xshell::{Shell, cmd};

use crate::Result;

pub fn run() -> Result {
    let target = Running::start(compile("servers/shop.c", ""), "");
    let profile = binary("rprofctl").with_file_name("demo.rprof");
    let _ = std::fs::remove_file(&profile);
    eprintln!("\nA small service spends nearly all its CPU time in render_page. Is that what limits it? Running:\n");
    eprintln!("  rprofctl attach {} --causal\n", target.pid());
    let mut attach = Command::new(binary("rprofctl"));
    attach.args(["attach", &target.pid().to_string(), "--causal", "-o"]).arg(&profile);
    if !attach.status()?.success() {
        return Err("the demo failed; `rprofctl doctor` shows what this host lacks".into());
    }
    let (shell, rprofctl, page) = (Shell::new()?, binary("rprofctl"), profile.with_extension("html"));
    cmd!(shell, "{rprofctl} report {profile} --format html -o {page}").quiet().run()?;
    eprintln!("\nFor the same in a browser, open {}", page.display());
    Ok(())
}
