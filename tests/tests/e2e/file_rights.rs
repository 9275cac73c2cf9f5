//! A target's binary cannot make root read files that the target's owner could not.

use std::{path::Path, process::Command};

use rprofd_proto::v1::record::Kind;
use rprofd_tests::*;

/// Builds `pair` from a copy of its source in the service's folder, and runs `script` there.
fn build(service: &Service, script: &str) {
    let compile = r#"cp "$WORKLOADS/code/pair.c" .; gcc -O2 -g -pthread -I"$WORKLOADS/include" pair.c -o pair"#;
    sh(service.folder.path(), &format!("{compile}; {script}"));
}

fn start(service: &Service, uid: u32) -> Running {
    Running::ready(&mut as_user(uid, &service.folder.path().join("pair")))
}

fn has_source(profile: &Path) -> bool {
    let is_source = |kind| matches!(kind, Kind::Attachment(file) if file.path.ends_with("/pair.c"));
    read_records(profile).into_iter().filter_map(|record| record.kind).any(is_source)
}

/// Records `targets` as root, and returns whether the profile holds their source file.
fn root_gets_source(service: &Service, targets: &[&Running]) -> bool {
    let pids: Vec<String> = targets.iter().map(|target| target.pid().to_string()).collect();
    let session = service.client(0, &format!("attach {}", pids.join(" ")));
    session.until("there are samples", |report| report.samples.total > 20);
    has_source(&session.stop().profile())
}

#[test]
fn root_reads_source_files_with_the_rights_of_the_targets_owner() {
    let service = Service::start(&[]);
    build(&service, &format!("chown {BOB} pair.c; chmod 600 pair.c"));
    let alices = start(&service, ALICE);
    assert!(!root_gets_source(&service, &[&alices]));
    {
        let roots = start(&service, 0);
        assert!(root_gets_source(&service, &[&roots]) && !root_gets_source(&service, &[&roots, &alices]));
    }
    {
        let mut command = Command::new("setpriv");
        let powerless =
            Running::ready(command.args(["--bounding-set", "-all"]).arg(service.folder.path().join("pair")));
        assert!(!root_gets_source(&service, &[&powerless]));
    }
    sh(service.folder.path(), &format!("chown {ALICE} pair.c"));
    assert!(root_gets_source(&service, &[&alices]));
    for replacement in ["cp $WORKLOADS/code/pair.c notes.txt; ln -s notes.txt pair.c", "mkfifo pair.c"] {
        sh(service.folder.path(), &format!("rm pair.c; {replacement}"));
        assert!(!root_gets_source(&service, &[&alices]), "{replacement}");
    }
}

#[test]
fn the_owner_is_remembered_for_a_recording_that_is_fetched_after_its_target_has_gone() {
    let service = Service::start(&[]);
    build(&service, "chmod 600 pair.c");
    let target = start(&service, ALICE);
    let id = service.detach(0, &target, "");
    let fetch = || service.client(0, &format!("fetch {id}")).finish().succeeded();
    eventually("there are samples", || fetch().report().samples.total > 20);
    service.client(0, &format!("stop {id}")).finish().succeeded();
    drop(target);
    assert!(!has_source(&fetch().profile()));
    sh(service.folder.path(), &format!("chown {ALICE} pair.c"));
    assert!(has_source(&fetch().profile()));
}

#[test]
fn root_reads_debug_files_with_its_own_rights_only_inside_a_folder_that_it_names() {
    let service = Service::start(&[]);
    build(&service, "mkdir symbols; objcopy --only-keep-debug pair pair.debug; strip pair; chmod 600 pair.debug");
    let (folder, target) = (service.folder.path(), start(&service, ALICE));
    let named = format!("--debug-dir {}/symbols", folder.display());
    let lists_symbols = |uid, options: &str| {
        let outcome = service.client(uid, &format!("list {} {options}", target.pid())).finish().succeeded();
        outcome.stdout.contains("slow_side")
    };
    assert!(!lists_symbols(0, ""));
    sh(folder, "ln -s ../pair.debug symbols/pair.debug");
    assert!(!lists_symbols(0, &named));
    sh(folder, "mv pair.debug symbols/");
    assert!(lists_symbols(0, &named) && !lists_symbols(ALICE, &named));
}

#[test]
fn a_reply_of_the_parser_that_is_over_the_limit_costs_one_file() {
    let service = Service::configured(&[], "[parser]\nreply_mb = 1\n");
    let functions = r#"for i in $(seq 20000); do echo ".type f$i,@function; f$i: ret; .size f$i,1"; done > many.s"#;
    build(
        &service,
        &format!(r#"{functions}; gcc -pthread -I"$WORKLOADS/include" pair.c many.s -z noexecstack -o pair"#),
    );
    let target = start(&service, ALICE);
    let outcome = service.client(ALICE, &format!("list {} *", target.pid())).finish().succeeded();
    assert!(outcome.stderr.contains("pair: what is read from it is larger than the limit of 1 MB"), "{outcome:?}");
    assert!(outcome.stdout.contains("malloc"));
}
