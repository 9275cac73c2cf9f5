//! The HTML report, in a real browser.

use std::path::{Path, PathBuf};

use rprofd_tests::*;
use serde_json::json;

const SECTIONS: &str = "[...document.querySelectorAll('section')].map(section => section.id).join(' ')";
const FITS: &str = "document.documentElement.scrollWidth <= innerWidth";

fn page(profile: &Path, name: &str) -> PathBuf {
    let page = profile.with_file_name(name).with_extension("html");
    rprofctl("report --format html -o", &[page.to_str().unwrap(), profile.to_str().unwrap()]).succeeded();
    page
}

fn synthetic_page(name: &str, text: &str, events: u64) -> (PathBuf, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    synthetic_profile::write(&folder.path().join("profile"), text, events);
    (page(&folder.path().join("profile"), name), folder)
}

fn known_page(collectors: &str) -> (PathBuf, tempfile::TempDir) {
    let folder = tempfile::tempdir().unwrap();
    known_profile::write(&folder.path().join("profile"), collectors);
    (page(&folder.path().join("profile"), "known"), folder)
}

#[test]
fn the_page_opens_on_its_strongest_finding() {
    let text = |collectors: &str| std::fs::read_to_string(known_page(collectors).0).unwrap();
    let with_kernels = text("sample opencl memory");
    assert!(with_kernels.contains("<h1><code>blur</code> keeps the device busiest"));
    let position = |text: &str| with_kernels.find(text).unwrap();
    assert!(position("has the most CPU samples") < position("has 21 of only 21 memory samples"));
    assert!(position("<section id=\"opencl\"") < position("<section id=\"flame\""));
    assert!(text("sample memory").contains("<h1>Threads <b>falsely share</b>"));
}

mod slow {
    use super::*;

    fn check(module: &str) {
        let (page, _folder) = known_page("causal sample kokkos opencl off_cpu memory bench");
        browser::check(&page, module);
    }

    #[test]
    fn curves_give_their_figures_and_lead_to_their_code() {
        check("curves");
    }

    #[test]
    fn the_flame_graph_can_be_zoomed_searched_and_walked() {
        check("flame_graph");
    }

    #[test]
    fn the_timeline_zooms_to_a_single_event() {
        check("timeline");
    }

    #[test]
    fn tables_sort_and_filter_and_their_charts_give_figures() {
        check("tables");
    }

    #[test]
    fn a_latency_has_its_percentiles_and_its_gain_in_p99() {
        let (page, _folder) = known_page("latency");
        browser::check(&page, "latency");
    }

    #[test]
    fn nothing_is_cut_on_a_phone_or_lost_in_print() {
        check("layout");
    }

    #[test]
    fn names_like_markup_stay_text() {
        let markup = r#""'></code></title></style></script></svg><!--<script><img src=x onerror=alert(1)><blink>&amp;"#;
        let (page, _folder) = synthetic_page("markup", markup, 1);
        let shown = format!(
            "[...document.querySelectorAll('section')].every(one => one.textContent.includes({}))",
            json!(markup)
        );
        let scripts = ["document.querySelectorAll('img, blink').length", &shown, SECTIONS, FITS];
        let sections = "answer causal opencl memory calls ranks waits timeline flame source";
        assert_eq!(
            browser::open(&page, (380, "light"), &scripts).values,
            [json!(0), json!(true), json!(sections), json!(true)]
        );
    }

    #[test]
    fn all_collectors_share_one_recording_and_one_page() {
        let mut target = Running::start(compile("opencl/queues.c", "-lOpenCL"), "");
        let options = "--causal --progress opencl:light --sample --trace host_work --kokkos --opencl --memory -d 1h";
        let outcome = record_answers(&mut target, options, &["host 600"]);
        let report = outcome.report();
        assert!(report.causal.experiments > 0 && report.samples.total > 0 && report.memory.samples > 0, "{report:#?}");
        assert_eq!((report.trace.spans[0].count, report.point("opencl:light").kind.as_str()), (600, "throughput"));
        let view = browser::open(&page(&outcome.profile(), "all"), (1280, "light"), &[SECTIONS]);
        // The order depends on how many samples the recording has.
        let mut sections: Vec<&str> = view.values[0].as_str().unwrap().split(' ').collect();
        sections.sort_unstable();
        assert_eq!(sections.join(" "), "answer calls causal flame memory opencl source timeline");
    }
}

mod timing {
    use super::*;

    #[test]
    fn the_page_opens_on_the_answer_and_shows_the_gain_beside_its_line() {
        let target = Running::start(compile("code/pair.c", ""), "");
        let session = Session::causal(target.pid(), "--mode line --sample");
        session.until("a gain is sure", Report::is_sure);
        let outcome = session.stop();
        drop(target);
        let scripts = [
            "document.querySelector('h1').innerText",
            "document.querySelector('.figure').innerText",
            "document.querySelector('.source .gain').closest('tr').innerText",
            "getComputedStyle(document.body).backgroundColor",
            SECTIONS,
            FITS,
            "document.querySelector(document.querySelector('#answer .to-source').hash).innerText",
        ];
        let [light, dark] = [(1280, "light"), (380, "dark")]
            .map(|window| browser::open(&page(&outcome.profile(), "pair"), window, &scripts).values);
        let text = |index: usize| light[index].as_str().unwrap();
        let report = outcome.report();
        assert_eq!(text(0), format!("Optimise {}", report.best().code));
        let gain: f64 = text(1).trim_end_matches('%').parse().unwrap();
        assert!(report.best().points.iter().any(|point| (point.gain - gain).abs() < 0.06), "{gain}");
        assert!(text(2).contains("the slow line") && text(2).contains(text(1)), "{light:?}");
        assert_eq!(text(6), text(2));
        assert_ne!(light[3], dark[3]);
        assert_eq!((text(4), &light[5], &dark[5]), ("answer causal flame source", &json!(true), &json!(true)));
    }

    #[test]
    fn a_million_events_give_a_small_page_that_has_each_of_them() {
        let (page, _folder) = synthetic_page("million", "a_namespace::of_some_length::function_", 1_000_000);
        let scripts = [
            "document.querySelectorAll('#curves article').length",
            "document.querySelector('#timeline-longest').click(), document.querySelector('#timeline-selection').innerText",
            "document.querySelectorAll('#timeline .warning').length",
        ];
        let view = browser::open(&page, (1280, "dark"), &scripts);
        assert!(view.values[1].as_str().unwrap().contains("9.00 us"), "{:?}", view.values);
        // The only warning is that the profile has no single waits. No command is merged or left out.
        assert_eq!((&view.values[0], &view.values[2]), (&json!(12), &json!(1)));
        // This bound catches only a page that hangs the browser. `cargo xtask bench report` measures the time.
        let bytes = page.metadata().unwrap().len();
        assert!(bytes < 10_000_000 && view.seconds < 10.0, "{bytes} bytes in {} s", view.seconds);
    }
}
