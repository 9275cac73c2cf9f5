//! Profiles on disk, and the client's ways of ending.

use std::{fs, process::Command};

use nix::sys::signal::Signal;
use rprofd_tests::*;

fn pair() -> Running {
    Running::start(compile("code/pair.c", ""), "")
}

fn record(target: &Running, options: &str) -> Outcome {
    rprofctl(&format!("attach {} --causal {options}", target.pid()), &[])
}

#[test]
fn a_profile_of_format_version_1_still_opens() {
    let report = Report::of(&workspace().join("tests/profiles/version-1.rprof"));
    report.expect_best("slow_core");
    assert_eq!((report.ended.as_str(), report.point("round").kind.as_str()), ("duration", "throughput"));
}

#[test]
fn a_stored_profile_with_every_collector_still_opens_whole() {
    let profile = workspace().join("tests/profiles/version-1-every-collector.rprof");
    let report = Report::of(&profile);
    assert_eq!((report.causal.experiments, report.samples.total, report.memory.samples), (18, 1817, 1817));
    assert_eq!(report.off_cpu.total_ns, 3_122_514_316);
    report.trace.expect_counts(&[("look_up", 296), ("relax", 297)]);
    assert_eq!(report.opencl.commands.iter().map(|command| command.count).sum::<u64>(), 296);
    for resource in ["cpu", "wait", "device", "data"] {
        assert!(report.causal.curves.iter().any(|curve| curve.resource == resource), "{resource}");
    }
    for format in ["text", "html", "pprof", "folded", "perfetto"] {
        let output = tempfile::NamedTempFile::new().unwrap();
        rprofctl(&format!("report --format {format} {} -o", profile.display()), &[output.path().to_str().unwrap()])
            .succeeded();
    }
}

#[test]
fn a_damaged_profile_gives_all_its_intact_records() {
    let (original, file) =
        (workspace().join("tests/profiles/version-1.rprof"), tempfile::NamedTempFile::new().unwrap());
    let (intact, whole) = (fs::read(&original).unwrap(), Report::of(&original).causal.experiments);
    for at in [13, intact.len() / 2, intact.len() - 1] {
        let mut bytes = intact.clone();
        bytes[at] ^= 1;
        fs::write(&file, bytes).unwrap();
        let report = Report::of(file.path());
        assert!(report.warns("damaged") && report.causal.experiments + 1 >= whole, "byte {at}: {report:#?}");
    }
}

#[test]
fn an_earlier_profile_is_kept() {
    let (target, folder) = (pair(), tempfile::tempdir().unwrap());
    let path = folder.path().join("mine.rprof");
    fs::write(&path, "earlier").unwrap();
    let outcome = record(&target, &format!("-d 200ms -o {}", path.display())).succeeded();
    assert!(outcome.stderr.contains("mine.rprof.1"));
    assert_eq!(fs::read_to_string(folder.path().join("mine.rprof.1")).unwrap(), "earlier");
    assert_eq!(Report::of(&path).ended, "duration");
    record(&target, "-d 200ms -o no/such/folder").expect_error("cannot write no/such/folder");
}

#[test]
fn control_characters_in_names_stay_text() {
    let target = Running::ready(std::os::unix::process::CommandExt::arg0(
        &mut Command::new(compile("code/pair.c", "")),
        "evil\x1b[2J\nname",
    ));
    let text = record(&target, "-d 200ms").succeeded().stdout;
    assert!(text.contains(r"evil\u{1b}[2J\nname") && !text.contains('\x1b'), "{text}");
}

#[test]
fn colour_is_for_a_terminal_that_wants_it() {
    let profile = workspace().join("tests/profiles/version-1.rprof");
    let report = format!("{} report {}", binary("rprofctl").display(), profile.display());
    let is_coloured = |variables: &str, pipe: &str| {
        let line = format!("env -u NO_COLOR -u CLICOLOR_FORCE TERM=xterm {variables} {report} {pipe}");
        let printed =
            Session::with(Command::new("script").args(["-qec", &line, "/dev/null"])).finish().succeeded().stdout;
        assert!(printed.contains("slow_core"), "{printed}");
        printed.contains('\x1b')
    };
    assert_eq!([is_coloured("", ""), is_coloured("NO_COLOR=1", ""), is_coloured("", "| cat")], [true, false, false]);
}

mod timing {
    use super::*;

    #[test]
    fn a_saved_profile_gives_the_same_report_and_survives_being_cut() {
        let target = pair();
        let session = Session::causal(target.pid(), "--format json");
        session.until("there are enough experiments", |report| report.is_sure() && report.causal.experiments >= 30);
        let outcome = session.stop();
        let path = outcome.profile();
        let report = |format: &str| rprofctl(&format!("report --format {format}"), &[path.to_str().unwrap()]);
        assert_eq!(report("JSON").succeeded().stdout, outcome.stdout);
        let (whole, mut bytes) = (outcome.report().causal.experiments, fs::read(&path).unwrap());
        let pooled = Report::parse(&rprofctl("report --format json", &[path.to_str().unwrap(); 2]).succeeded().stdout);
        assert_eq!((pooled.causal.experiments, pooled.causal.progress.len()), (2 * whole, 1));

        fs::write(&path, &bytes[..bytes.len() * 3 / 4]).unwrap();
        let cut = outcome.report();
        assert!(
            cut.warns("cut_short") && (1..whole).contains(&cut.causal.experiments) && cut.best().code == "slow_core",
            "{cut:#?}"
        );

        bytes[300] ^= 0x10;
        fs::write(&path, &bytes).unwrap();
        assert!(outcome.report().warns("damaged"));
        bytes[8] = 9;
        fs::write(&path, &bytes).unwrap();
        report("text").expect_error("format version 9");
        fs::write(&path, "hello").unwrap();
        report("text").expect_error("not an rprofd profile");
    }

    #[test]
    fn a_full_disk_still_gives_the_report() {
        // With no profile to watch and no duration, the recording goes on until its ranking has settled.
        let outcome = record(&pair(), "--speedups 50 --select slow_core --format json -o /dev/full");
        assert!(outcome.status == Some(1) && outcome.stderr.contains("No space left"), "{outcome:?}");
        Report::parse(&outcome.stdout).expect_best("slow_core");
    }

    #[test]
    fn ctrl_c_gives_the_report() {
        let target = pair();
        let session = Session::causal(target.pid(), "--format json");
        session.until("there is an answer", Report::is_sure);
        session.client.signal(Signal::SIGINT);
        let report = Report::parse(&session.finish().succeeded().stdout);
        assert_eq!(
            (report.ended.as_str(), report.best().code.as_str(), target.is_traced()),
            ("stopped", "slow_core", false)
        );
    }

    #[test]
    fn progress_shows_on_a_terminal_and_only_there() {
        let target = pair();
        let line =
            format!("stty cols 120 rows 24; {} attach {} --causal -d 2s", binary("rprofctl").display(), target.pid());
        let on_terminal = Session::with(Command::new("script").args(["-qec", &line, "/dev/null"]).env("TERM", "xterm"))
            .finish()
            .succeeded();
        let (live, _) = on_terminal.stdout.split_once("Causal profile").unwrap();
        assert!(["best so far at round", "  1. ", "  2. "].iter().all(|words| live.contains(words)), "{live}");
        assert_eq!(record(&target, "-d 1s").succeeded().stderr, "");
    }
}
