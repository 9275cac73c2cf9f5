//! The size of the HTML page and the time to write and open it, for a small and a large profile.

use std::time::Instant;

use rprofd_tests::{browser, rprofctl, synthetic_profile};

use super::{heading, median};

pub fn run() {
    heading(&["Events of each kind", "Written in", "Size", "Opens in"]);
    for events in [10_000, 1_000_000] {
        let folder = tempfile::tempdir().unwrap();
        let (profile, page) = (folder.path().join("profile"), folder.path().join("bench.html"));
        synthetic_profile::write(&profile, "a_namespace::of_some_length::function_", events);
        let began = Instant::now();
        rprofctl("report --format html -o", &[page.to_str().unwrap(), profile.to_str().unwrap()]).succeeded();
        let (written, megabytes) = (began.elapsed().as_secs_f64(), page.metadata().unwrap().len() as f64 / 1e6);
        let opened = median([(); 5].map(|()| browser::open(&page, (1280, "light"), &[]).seconds));
        println!("| {events} | {written:.1} s | {megabytes:.1} MB | {opened:.2} s |");
    }
}
