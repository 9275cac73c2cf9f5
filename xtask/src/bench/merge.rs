//! The time and memory that `report` takes to merge the profiles of a job, as the job grows to 1,000 ranks.

use std::{process::Command, time::Instant};

use rprofd_tests::{Report, binary, synthetic_job::Job};

use super::heading;

const RANKS: [usize; 3] = [100, 300, 1000];
/// Prints the peak resident memory of a command, in KiB, on standard error.
const PEAK_MEMORY: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)";

pub fn run() {
    let job = Job { ranks: 1000, ranks_per_host: 8, seconds: 10, events_per_second: 1000 };
    let folder = tempfile::tempdir().unwrap();
    let paths = job.write(folder.path());
    println!("\nEach rank has {} samples, and as many spans.", job.seconds * job.events_per_second);
    heading(&["Format", "Ranks", "Files", "Time", "For each rank", "Peak RSS"]);
    for (format, ranks) in ["text", "json"].into_iter().flat_map(|format| RANKS.map(|ranks| (format, ranks))) {
        let (files, began) = (&paths[..ranks], Instant::now());
        let mut command = Command::new("python3");
        command.args(["-c", PEAK_MEMORY]).arg(binary("rprofctl")).args(["report", "--format", format]).args(files);
        let (output, seconds) = (command.output().unwrap(), began.elapsed().as_secs_f64());
        let [report, errors] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let peak_kib: u64 = errors.trim().parse().unwrap_or_else(|_| panic!("{errors}"));
        match format {
            "json" => {
                assert_eq!(Report::parse(&report).samples.total, ranks as u64 * job.seconds * job.events_per_second)
            }
            _ => assert!(report.contains(&format!("{ranks} ranks")), "{report}"),
        }
        let megabytes = files.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>() / 1_000_000;
        let (each_ms, peak_mb) = (1000.0 * seconds / ranks as f64, peak_kib * 1024 / 1_000_000);
        println!("| {format} | {ranks} | {megabytes} MB | {seconds:.2} s | {each_ms:.1} ms | {peak_mb} MB |");
    }
}
