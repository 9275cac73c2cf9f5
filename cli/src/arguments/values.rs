//! Parsers for the values of options. The parsers tolerate stray spaces, upper case and unit suffixes.

use std::{path::PathBuf, time::Duration};

use rprofd_proto::v1::PointPair;

/// Parses a duration such as `500ms` into nanoseconds. A bare number means seconds.
pub fn time(text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let duration = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|error| error.to_string())?,
        Err(_) => humantime::parse_duration(&text)
            .map_err(|error| format!("{error}; write a time such as 500ms, 20s or 5m"))?,
    };
    u64::try_from(duration.as_nanos()).map_err(|_| "that is too long".to_owned())
}

pub fn positive_time(text: &str) -> Result<u64, String> {
    time(text).and_then(|ns| if ns == 0 { Err("the time must be more than zero".to_owned()) } else { Ok(ns) })
}

fn percent<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.trim().trim_end_matches('%').trim_end().parse().ok()
}

/// Parses a virtual speedup in percent. Zero is accepted and changes nothing, because baselines are always run.
pub fn speedup(text: &str) -> Result<u32, &'static str> {
    percent(text).filter(|&speedup| speedup <= 100).ok_or("a speedup is a whole percentage up to 100")
}

pub fn slowdown(text: &str) -> Result<f64, &'static str> {
    percent(text)
        .filter(|&slowdown| slowdown > 0.0 && slowdown <= 100.0)
        .ok_or("the slowdown is a percentage above 0, up to 100")
}

pub fn budget(text: &str) -> Result<f64, &'static str> {
    percent(text)
        .filter(|budget| (0.0..=10_000.0).contains(budget))
        .ok_or("the budget is a percentage, or 0 for no limit")
}

pub fn tolerance(text: &str) -> Result<f64, &'static str> {
    percent(text).filter(|limit| (0.0..f64::INFINITY).contains(limit)).ok_or("give a percentage, such as 5")
}

pub fn frequency(text: &str) -> Result<u32, &'static str> {
    let number = text.to_lowercase().trim().trim_end_matches("hz").trim_end().parse().ok();
    number.filter(|hertz| (1..=10_000).contains(hertz)).ok_or("the frequency is a whole number of Hz from 1 to 10000")
}

/// Parses `BEGIN..END` into two points. The two dots of a relative path and the three dots of a variadic function are
/// not separators.
pub fn pair(text: &str) -> Result<PointPair, &'static str> {
    let is_separator = |&(at, _): &(usize, &str)| {
        at > 0 && !text[at + 2..].starts_with(['/', ')']) && !text[at..].starts_with("...)") && at + 2 < text.len()
    };
    let (at, _) = text.match_indices("..").find(is_separator).ok_or("give two points with .. between them")?;
    Ok(PointPair { begin: text[..at].trim().to_owned(), end: text[at + 2..].trim().to_owned() })
}

/// Parses `BEGIN..END`, or a function, which gives a pair with no end.
pub fn latency(text: &str) -> Result<PointPair, &'static str> {
    let function = text.trim();
    let is_half_a_pair = function.is_empty() || function.starts_with("..") || function.ends_with("..");
    match pair(function) {
        Err(_) if !is_half_a_pair => Ok(PointPair { begin: function.to_owned(), end: String::new() }),
        result => result,
    }
}

/// Parses `NAME=VALUE`, and trims both sides. A bare number is the id of a Slurm job.
pub fn variable(text: &str) -> Result<String, &'static str> {
    let slurm_job = || text.trim().parse::<u32>().is_ok().then_some(("SLURM_JOB_ID", text));
    let (name, value) = text.split_once('=').or_else(slurm_job).ok_or("write it as in SLURM_JOB_ID=7")?;
    Ok(format!("{}={}", name.trim(), value.trim()))
}

/// Trims a name, which must not be empty.
pub fn name(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("it is empty")
}

/// Refuses `-` as the path of a profile to write.
pub fn profile_path(path: PathBuf) -> Result<PathBuf, &'static str> {
    match path.as_os_str() == "-" {
        true => Err("standard output is for the summary, so the profile needs a file; /dev/null discards it"),
        false => Ok(path),
    }
}

/// Returns the absolute path of a folder, after checking that the folder can be read.
pub fn folder(text: &str) -> Result<String, String> {
    let path = std::fs::canonicalize(text)
        .and_then(|path| path.read_dir().map(|_| path))
        .map_err(|error| error.to_string())?;
    path.into_os_string().into_string().map_err(|_| "its path is not valid UTF-8".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_may_be_typed_loosely() {
        assert_eq!([" 1.5 ", "1500MS", "1s 500ms"].map(time), [const { Ok(1_500_000_000) }; 3]);
        assert_eq!(speedup(" 20 %"), Ok(20));
        assert!(speedup("101").is_err() && slowdown("nan").is_err() && time("-1").is_err());
    }

    #[test]
    fn a_pair_splits_between_its_points() {
        let split = |text| pair(text).map(|pair| [pair.begin, pair.end]).unwrap();
        assert_eq!(split("begin .. end"), ["begin", "end"]);
        assert_eq!(split("../a.c:3..../b.c:9"), ["../a.c:3", "../b.c:9"]);
        assert_eq!(split("log(char*, ...)..flush"), ["log(char*, ...)", "flush"]);
        assert!(pair("begin..").is_err() && latency("begin.. ").is_err() && latency("..end").is_err());
        assert_eq!(latency("log(char*, ...)").map(|pair| pair.end), Ok(String::new()));
    }
}
