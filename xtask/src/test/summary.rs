//! Prints each result as it comes, and the summary at the end.

use std::{collections::BTreeSet, fmt, time::Duration};

use super::{process::Attempt, suite::DocTests};

/// How many of the slowest tests the summary lists.
const SLOWEST: usize = 10;
/// How many characters of a failed test's panic message the summary repeats.
const PANIC_CHARACTERS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Passed,
    Failed,
    /// A timing test that failed on a disturbed host, and never got a fair run.
    Inconclusive,
}

#[derive(Default)]
pub struct Summary {
    results: Vec<(String, Verdict, Duration)>,
    repeated: BTreeSet<String>,
    skipped: Vec<String>,
    /// The start of each failed test's panic message.
    panics: Vec<String>,
    /// How long each group of tests took.
    durations: Vec<(String, Duration)>,
}

impl Summary {
    pub fn new(DocTests { passed, failed }: DocTests, skipped: Vec<String>) -> Self {
        let passed = passed.into_iter().map(|name| (name, Verdict::Passed, Duration::ZERO));
        let failed = failed.into_iter().map(|name| (name, Verdict::Failed, Duration::ZERO));
        Self { results: passed.chain(failed).collect(), skipped, ..Self::default() }
    }

    /// Prints and keeps the verdict of a test, whose last run was `attempt`.
    pub fn record(&mut self, label: String, verdict: Verdict, attempt: Attempt) {
        let word = match verdict {
            Verdict::Passed => "ok",
            Verdict::Failed => "FAILED",
            Verdict::Inconclusive => "inconclusive",
        };
        print_attempt(word, &label, &attempt);
        if verdict == Verdict::Failed {
            self.panics.extend(start_of_panic(&attempt.output));
        }
        self.results.push((label, verdict, attempt.duration));
    }

    /// Says that a test will run again, because the host was disturbed during `attempt`.
    pub fn note_repeat(&mut self, label: &str, attempt: &Attempt) {
        print_attempt("disturbed", &format!("{label}, which will run again"), attempt);
        self.repeated.insert(label.to_owned());
    }

    pub fn note_duration(&mut self, group: String, duration: Duration) {
        self.durations.push((group, duration));
    }

    pub fn is_empty(&self) -> bool {
        self.results.is_empty() && self.skipped.is_empty()
    }

    /// Whether no test has failed. An inconclusive test says nothing about the code, so it is no failure.
    pub fn is_success(&self) -> bool {
        self.labels(Verdict::Failed).is_empty()
    }

    fn labels(&self, wanted: Verdict) -> Vec<&String> {
        self.results.iter().filter(|(_, verdict, _)| *verdict == wanted).map(|(label, ..)| label).collect()
    }
}

/// The first panic in a test's output, on one line and cut short.
fn start_of_panic(output: &str) -> Option<String> {
    let lines = output.lines().skip_while(|line| !line.contains("panicked at"));
    let words: Vec<&str> = lines.flat_map(str::split_whitespace).collect();
    (!words.is_empty()).then(|| words.join(" ").chars().take(PANIC_CHARACTERS).collect())
}

fn print_attempt(word: &str, label: &str, attempt: &Attempt) {
    let stolen =
        if attempt.stolen_percent >= 1.0 { format!(" ({:.1}% stolen)", attempt.stolen_percent) } else { String::new() };
    println!("{word:<12} {:>6.1} s  {label}{stolen}", attempt.duration.as_secs_f64());
    if !attempt.has_passed {
        // The test program's own count is left out, so that the run has only one line that counts the tests.
        for line in attempt.output.lines().filter(|line| !line.is_empty() && !line.starts_with("test result:")) {
            println!("    {line}");
        }
    }
}

fn write_list(
    out: &mut fmt::Formatter,
    title: &str,
    items: impl IntoIterator<Item = impl fmt::Display>,
) -> fmt::Result {
    let lines: String = items.into_iter().map(|item| format!("  {item}\n")).collect();
    if lines.is_empty() { Ok(()) } else { write!(out, "\n{title}:\n{lines}") }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let timed = |label: &str, duration: &Duration| format!("{:>6.1} s  {label}", duration.as_secs_f64());
        let mut slowest: Vec<_> = self.results.iter().collect();
        slowest.sort_by_key(|(.., duration)| std::cmp::Reverse(*duration));
        write_list(out, "Slowest", slowest.iter().take(SLOWEST).map(|(label, _, duration)| timed(label, duration)))?;
        write_list(out, "Time", self.durations.iter().map(|(group, duration)| timed(group, duration)))?;
        write_list(out, "Skipped", &self.skipped)?;
        write_list(out, "Run again, because the hypervisor stole CPU time", &self.repeated)?;
        write_list(out, "Inconclusive, because no run was undisturbed", self.labels(Verdict::Inconclusive))?;
        write_list(out, "Panics", &self.panics)?;
        write_list(out, "Failed", self.labels(Verdict::Failed))?;

        write!(out, "\n{} passed, {} failed", self.labels(Verdict::Passed).len(), self.labels(Verdict::Failed).len())?;
        if !self.skipped.is_empty() {
            write!(out, ", {} skipped", self.skipped.len())?;
        }
        writeln!(out)
    }
}
