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

mod slow {
    use super::*;

    #[test]
    fn names_like_markup_stay_text() {
        let markup = r#""'></code></title></style></script></svg><img src=x onerror=alert(1)><blink>&amp;"#;
        let (page, _folder) = synthetic_page("markup", markup, 1);
        let shown = format!(
            "[...document.querySelectorAll('section')].every(one => one.textContent.includes({}))",
            json!(markup)
        );
        let scripts = ["document.querySelectorAll('img, blink').length", &shown, SECTIONS, FITS];
        let sections = "answer causal source waits flame calls ranks opencl memory";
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
        assert_eq!(view.values[0], "answer causal source flame calls opencl memory");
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
        ];
        let [light, dark] = [(1280, "light"), (380, "dark")]
            .map(|window| browser::open(&page(&outcome.profile(), "pair"), window, &scripts).values);
        let text = |index: usize| light[index].as_str().unwrap();
        let report = outcome.report();
        assert_eq!(text(0), format!("Optimise {}", report.best().code));
        let gain: f64 = text(1).trim_end_matches('%').parse().unwrap();
        assert!(report.best().points.iter().any(|point| (point.gain - gain).abs() < 0.06), "{gain}");
        assert!(text(2).contains("the slow line") && text(2).contains(text(1)), "{light:?}");
        assert_ne!(light[3], dark[3]);
        assert_eq!((text(4), &light[5], &dark[5]), ("answer causal source flame", &json!(true), &json!(true)));
    }

    #[test]
    fn a_million_events_give_a_small_page_that_can_be_searched_and_sorted() {
        let (page, _folder) = synthetic_page("million", "a_namespace::of_some_length::function_", 1_000_000);
        let shown = "[...document.querySelectorAll('#curves article:not([hidden])')].map(card => +card.dataset.name.split('_').pop())";
        let set = |id: &str, value: &str, event: &str| {
            format!(
                "(field => {{ field.value = '{value}'; field.dispatchEvent(new Event('{event}')); return {shown} }})(document.querySelector('#{id}'))"
            )
        };
        let zoom =
            "(box => [box.offsetWidth, (box.click(), box.offsetWidth)])(document.querySelectorAll('.flame b')[2])";
        let view = browser::open(
            &page,
            (1280, "dark"),
            &[&set("order", "rank", "change"), &set("search", " N_29 ", "input"), &set("order", "cpu", "change"), zoom],
        );
        let order = |index: usize| serde_json::from_value::<Vec<u32>>(view.values[index].clone()).unwrap();
        let best_first: Vec<u32> = [29].into_iter().chain(290..300).collect();
        assert_eq!((order(1), order(2)), (best_first.clone(), best_first.into_iter().rev().collect()));
        assert_eq!(order(0), (1..=12).collect::<Vec<_>>());
        assert!(order(3)[0] < order(3)[1], "{:?}", order(3));
        // This bound catches only a page that hangs the browser. `cargo xtask bench report` measures the time.
        let bytes = page.metadata().unwrap().len();
        assert!(bytes < 10_000_000 && view.seconds < 10.0, "{bytes} bytes in {} s", view.seconds);
    }
}
