//! The files of Coz, read and written. Coz's own viewer, run in a browser, is the reference for their gains.

use std::{collections::BTreeMap, fs, path::Path};

use rprofd_tests::*;
use serde_json::{Map, Value, json};

const VIEWER: &str = "/usr/share/coz-profiler/viewer";

/// Gains in percent, by code, point and speedup.
type Gains = BTreeMap<(String, String, u32), f64>;

/// Loads each file into Coz's viewer, and returns the gains that the viewer draws. A warning of the viewer is a failure.
fn gains_in_viewer(files: &[&Path]) -> Vec<Gains> {
    let load = |file: &&Path| {
        let script = tempfile::Builder::new().suffix(".js").tempfile().unwrap();
        fs::write(&script, format!("var text = {};", json!(fs::read_to_string(file).unwrap()))).unwrap();
        let code = format!(
            "new Promise(onload => document.head.append(Object.assign(document.createElement('script'), {{src: {}, onload}}))).then(() => {{
                current_profile = new Profile(text, d3.select('#plot-area'), d3.select('#legend'), () => 2, title => {{ throw title }});
                update();
                if (!document.querySelector('#plot-area circle')) throw 'nothing is drawn';
                return current_profile.getSpeedupData(2).flatMap(code => code.progress_points.flatMap(point =>
                    point.measurements.map(one => [[code.name, point.name, Math.round(100 * one.speedup)], 100 * one.progress_speedup])));
            }})",
            json!(script.path())
        );
        (code, script)
    };
    let (scripts, _files): (Vec<_>, Vec<_>) = files.iter().map(load).unzip();
    let scripts: Vec<&str> = scripts.iter().map(String::as_str).collect();
    let gains = |value| {
        serde_json::from_value::<Vec<((_, _, u32), _)>>(value)
            .unwrap()
            .into_iter()
            .filter(|(key, _)| key.2 > 0)
            .collect()
    };
    browser::open(&Path::new(VIEWER).join("index.htm"), (1280, "light"), &scripts)
        .values
        .into_iter()
        .map(gains)
        .collect()
}

fn gains(report: &Report) -> Gains {
    let curves = report.causal.curves.iter();
    let points = curves.flat_map(|curve| curve.points.iter().map(move |point| (curve, point)));
    let points = points.inspect(|(_, point)| assert!(point.low <= point.gain && point.gain <= point.high, "{point:?}"));
    points.map(|(curve, point)| ((curve.code.clone(), curve.point.clone(), point.speedup), point.gain)).collect()
}

fn read(text: &str) -> Report {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    Report::of(file.path())
}

fn expect_the_viewers_gains(folder: &Path, names: &[&str]) {
    let files: Vec<_> = names.iter().map(|name| folder.join(name)).collect();
    for (file, theirs) in files.iter().zip(gains_in_viewer(&files.iter().map(AsRef::as_ref).collect::<Vec<_>>())) {
        let ours = gains(&Report::of(file));
        assert!(ours.len() >= 20 && ours.keys().eq(theirs.keys()), "{file:?}: {} and {}", ours.len(), theirs.len());
        assert!(ours.iter().all(|(key, gain)| (gain - theirs[key]).abs() < 0.01), "{ours:?} {theirs:?}");
    }
}

/// A profile of Coz in which, at a speedup of 50%, `a.c:1` gains 25% in throughput and 50% in latency.
fn one_run() -> String {
    let experiment = |(speedup, duration, in_flight)| {
        format!(
            "experiment\tselected=a.c:1\tspeedup={speedup}\tduration={duration}\tselected-samples=9\n\
             throughput-point\tname=done\tdelta=100\nlatency-point\tname=wait\tarrivals=100\tdepartures=100\tdifference={in_flight}\n"
        )
    };
    let trials = [("0.00", 1010, 3), ("0.50", 760, 2), ("0.00", 990, 3), ("0.50", 740, 2), ("0.50", 750, 2)];
    format!(
        "startup\ttime=1\n{}samples\tlocation=a.c:1\tcount=7\nruntime\ttime=5000\n",
        trials.map(experiment).concat()
    )
}

/// Converts a tab-separated line of a profile to Coz's JSON form.
fn as_json(line: &str) -> String {
    let (kind, fields) = line.split_once('\t').unwrap();
    let field = |field: &str| {
        let (key, value) = field.split_once('=').unwrap();
        (key.replace('-', "_"), serde_json::from_str(value).unwrap_or(json!(value)))
    };
    let object: Map<_, _> =
        [("type".to_owned(), json!(kind))].into_iter().chain(fields.split('\t').map(field)).collect();
    format!("{}\n", Value::from(object))
}

#[test]
fn every_way_of_saving_a_profile_gives_the_same_gains() {
    let tabs = one_run();
    let clean = gains(&read(&tabs));
    assert_eq!(clean.values().collect::<Vec<_>>(), [&25.0, &50.0]);
    for form in [tabs.clone(), tabs.lines().map(as_json).collect()] {
        let (cut, whole) = (&form[..form.rfind("100").unwrap() + 2], read(&form.repeat(2)));
        assert_eq!((gains(&whole), whole.causal.experiments, whole.warns("cut_short")), (clean.clone(), 6, false));
        assert_eq!(gains(&read(&format!("\u{feff}\r\n{}", form.replace('\n', "\r\n\r\n")))), clean);
        assert_eq!(gains(&read(&form.replace('\n', "\r"))), clean);
        for damaged in [cut.to_owned(), format!("{cut}{form}")].map(|text| read(&text)) {
            assert!(damaged.warns("cut_short") && gains(&damaged) == clean, "{damaged:#?}");
        }
    }
    let wrapped = tabs.replace("=760", "=1510").replace("=740", &format!("={}", -10i64 as u64));
    assert_eq!(gains(&read(&wrapped)), clean);
}

#[test]
fn a_profile_in_which_every_speedup_loses_says_so() {
    for (slowdown, words) in [(1500, "would make things worse"), (3000, "more than twice as slow")] {
        let experiment = |step: u32| {
            let (speedup, duration) =
                (f64::from(step % 6) / 10.0, if step.is_multiple_of(6) { 1000 } else { slowdown } + step);
            format!(
                "experiment\tselected=a.c:1\tspeedup={speedup}\tduration={duration}\nthroughput-point\tname=p\tdelta=9\n"
            )
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, (0..7).map(experiment).collect::<String>()).unwrap();
        let text = rprofctl("report", &[file.path().to_str().unwrap()]).succeeded().stdout;
        assert!(text.contains(words) && !text.contains("too little data"), "{text}");
    }
}

mod slow {
    use super::*;

    #[test]
    fn the_profiles_that_come_with_coz_give_its_estimates() {
        expect_the_viewers_gains(&Path::new(VIEWER).join("profiles"), &["blackscholes.coz", "swaptions.coz"]);
    }

    #[test]
    #[ignore = "needs ferret.coz and dedup.coz of Coz's authors in the folder $RPROFD_PUBLIC_DATA"]
    fn published_profiles_give_the_estimates_of_coz() {
        expect_the_viewers_gains(
            Path::new(&std::env::var("RPROFD_PUBLIC_DATA").unwrap()),
            &["ferret.coz", "dedup.coz"],
        );
    }
}

mod timing {
    use super::*;

    #[test]
    fn our_export_loads_in_the_viewer_with_our_gains() {
        let target = Running::start(compile("code/pair.c", ""), "");
        let end = line_of("code/pair.c", "once a round");
        let options =
            format!("--select slow_side --speedups 30 --progress round --latency slow_side..{end} --format coz");
        let session = Session::causal(target.pid(), &options);
        session.until("both curves are measured", |report| {
            report.causal.curves.iter().filter(|curve| curve.experiments() >= 15).count() == 2
        });
        let outcome = session.stop();
        drop(target);
        let (export, report) = (outcome.folder.path().join("profile.coz"), outcome.report());
        fs::write(&export, &outcome.stdout).unwrap();
        let (theirs, read_back) = (gains_in_viewer(&[&export]).remove(0), gains(&Report::of(&export)));
        assert_eq!(theirs.len(), 2, "{theirs:?}");
        for (key, gain) in theirs {
            // The viewer draws a latency that falls as a loss.
            let gain = if key.1 == "round" { gain } else { -gain };
            assert!((read_back[&key] - gain).abs() < 0.01, "{read_back:?}");
            report.curve(&key.0, &key.1).expect(30, gain - 15.0..=gain + 15.0);
        }
    }
}
