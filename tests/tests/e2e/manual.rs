//! The README's commands run, and the manual's links lead somewhere.

use std::{fs, path::PathBuf};

use rprofd_tests::*;

fn pages() -> Vec<(PathBuf, String)> {
    let docs = fs::read_dir(workspace().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"))
        .chain([workspace().join("README.md")]);
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    for (path, text) in pages() {
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let linked = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                let text = fs::read_to_string(&linked).unwrap().to_lowercase();
                text.lines()
                    .filter_map(|line| line.split_once("# "))
                    .any(|(_, words)| words.replace(' ', "-") == heading)
            };
            assert!(linked.exists() && (heading.is_empty() || has_heading()), "{link} in {}", path.display());
        }
    }
}

mod timing {
    use super::*;

    #[test]
    fn the_commands_of_the_readme_run() {
        let readme = fs::read_to_string(workspace().join("README.md")).unwrap();
        let script: String = readme.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
        let (target, folder) = (Running::start(compile("code/pair.c", ""), ""), tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(binary("rprofctl").with_file_name(".."), folder.path().join("target")).unwrap();
        // Everything is built by now and this test runs as root. The test command must not run itself again.
        let xtask = format!("{} --prepared", binary("xtask").display());
        let script =
            script.replace("xtask test", "xtask test --help").replace("cargo xtask", &xtask).replace("sudo ", "");
        // The demo ends by itself, and the other recordings are shortened.
        let printed = sh(folder.path(), &script.replace("PID", &target.pid().to_string()).replace("-d 10s", "-d 3s"));
        for words in
            ["Shorten the wait in look_up_price", "Run all tests", "1. slow_core", "Time for each unit of progress"]
        {
            assert!(printed.contains(words), "no `{words}` in: {printed}");
        }
        assert!(fs::read_to_string(folder.path().join("report.html")).unwrap().contains("slow_core"));
    }
}
