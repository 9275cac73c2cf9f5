//! Reads the profiles of Coz: a kind and then `key=value` between tabs on each line, or else JSON Lines.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use rprofd_proto::v1::{Activity, Candidate, Point, Process, Started, Warning, finished::Reason, point, record::Kind};
use serde_json::Value;

use super::Profile;

const MAX_LINE: u64 = 1 << 20;
/// The lines that are tried to tell a file of Coz, in case the first is damaged.
const HEAD: usize = 4;
/// Coz samples each thread once in this much of its time.
const SAMPLE_NS: u64 = 1_000_000;

struct Line {
    kind: String,
    fields: HashMap<String, String>,
}

impl Line {
    /// Releases differ in whether they write a hyphen or an underscore.
    fn parse(text: &str) -> Option<Self> {
        let word = |text: &str| text.trim().to_lowercase().replace('_', "-");
        if text.starts_with('{') {
            let plain = |(key, value): (String, Value)| {
                (word(&key), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            };
            let fields: HashMap<_, _> =
                serde_json::from_str::<serde_json::Map<_, _>>(text).ok()?.into_iter().map(plain).collect();
            return Some(Self { kind: word(fields.get("type")?), fields });
        }
        let mut parts = text.split('\t');
        let kind = word(parts.next()?);
        let fields = parts.map(|part| part.split_once('=').map(|(key, value)| (word(key), value.trim().to_owned())));
        Some(Self { kind, fields: fields.collect::<Option<HashMap<_, _>>>().filter(|fields| !fields.is_empty())? })
    }

    /// Coz subtracts unsigned numbers, so a duration that is less than its delays has wrapped around.
    fn number(&self, key: &str) -> Option<f64> {
        let text = self.fields.get(key)?;
        let whole = text.parse::<u64>().map(|number| number.cast_signed() as f64);
        whole.or_else(|_| text.parse()).ok().filter(|number: &f64| number.is_finite())
    }
}

/// Each with whether it has its end. Empty ones are left out.
fn lines(path: &Path) -> io::Result<impl Iterator<Item = io::Result<(String, bool)>>> {
    let mut reader = BufReader::new(File::open(path)?);
    let next = move || {
        let mut bytes = Vec::new();
        let len = reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut bytes);
        let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned();
        len.map(|len| (len > 0).then_some((text, bytes.ends_with(b"\n")))).transpose()
    };
    Ok(std::iter::from_fn(next).filter(|line| !line.as_ref().is_ok_and(|(text, _)| text.is_empty())))
}

pub fn is_coz(path: &Path) -> bool {
    let is_known = |line: Line| ["startup", "experiment"].contains(&line.kind.as_str());
    lines(path).into_iter().flatten().take(HEAD).flatten().filter_map(|(text, _)| Line::parse(&text)).any(is_known)
}

struct Import<'a> {
    profile: &'a mut Profile,
    /// The candidate, speedup and duration that the next points belong to.
    experiment: Option<(u32, u32, f64)>,
    visits: BTreeMap<u32, u64>,
    activity: Activity,
}

impl Import<'_> {
    fn candidate(&mut self, name: &str) -> u32 {
        let mut candidate = Candidate { name: name.to_owned(), ..Candidate::default() };
        if self.profile.candidates.define(&mut candidate.id, (name.to_owned(), false)) {
            self.profile.analysis.add(&Kind::Candidate(candidate.clone()));
        }
        candidate.id
    }

    fn measure(&mut self, line: &Line, kind: point::Kind, (units, in_flight): (&str, f64)) -> Option<()> {
        let (mut point, units) = (
            Point { name: line.fields.get("name")?.clone(), kind: kind.into(), ..Point::default() },
            line.number(units)?,
        );
        if self.profile.points.define(&mut point.id, (point.name.clone(), point.kind)) {
            self.profile.analysis.add(&Kind::Point(point.clone()));
        }
        let (candidate, speedup, duration) = self.experiment?;
        self.profile.analysis.add_unpaired(point.id, candidate, speedup, in_flight * duration, units);
        self.visits
            .entry(point.id)
            .and_modify(|visits| *visits = visits.saturating_add(units as u64))
            .or_insert(units as u64);
        Some(())
    }

    /// `None` if the line lacks something.
    fn add(&mut self, line: &Line) -> Option<()> {
        match line.kind.as_str() {
            "experiment" => {
                self.experiment = None;
                let speedup = line.number("speedup").filter(|speedup| (0.0..=1.0).contains(speedup))?;
                let (duration, speedup) = (line.number("duration")?, (100.0 * speedup).round() as u32);
                self.experiment = Some((self.candidate(line.fields.get("selected")?), speedup, duration));
                self.profile.analysis.count_unpaired((speedup > 0).into());
            }
            "throughput-point" | "progress-point" => self.measure(line, point::Kind::Throughput, ("delta", 1.0))?,
            "latency-point" => self.measure(line, point::Kind::Latency, ("arrivals", line.number("difference")?))?,
            "runtime" => {
                self.activity.elapsed_ns = self.activity.elapsed_ns.saturating_add(line.number("time")? as u64)
            }
            "samples" => {
                let (candidate, count) = (self.candidate(line.fields.get("location")?), line.number("count")? as u64);
                let Activity { candidate_cpu_ns, cpu_ns, .. } = &mut self.activity;
                for sum in [candidate_cpu_ns.entry(candidate).or_default(), cpu_ns] {
                    *sum = sum.saturating_add(count.saturating_mul(SAMPLE_NS));
                }
            }
            _ => {}
        }
        Some(())
    }
}

impl Profile {
    pub(super) fn read_coz(&mut self, path: &Path) -> io::Result<()> {
        self.add(Kind::Started(Started { collectors: vec!["causal".into()], ..Started::default() }));
        self.add(Kind::Process(Process { command: format!("{} (from Coz)", path.display()), ..Process::default() }));
        self.analysis.count_unpaired(0);
        let mut import =
            Import { profile: self, experiment: None, visits: BTreeMap::new(), activity: Activity::default() };
        let mut damaged = 0;
        for line in lines(path)? {
            // A number at the very end may have lost digits, and a run may have been appended to half a line.
            let (text, is_whole) = line?;
            let is_sound = (is_whole || text.ends_with('}')) && text.find("startup\t").is_none_or(|at| at == 0);
            if Line::parse(&text).filter(|_| is_sound).and_then(|line| import.add(&line)).is_none() {
                (damaged, import.experiment) = (damaged + 1, None);
            }
        }
        let activity = Activity { point_visits: import.visits, ..import.activity };
        (self.elapsed_ns, self.ending) =
            (self.elapsed_ns.saturating_add(activity.elapsed_ns), Some(Reason::TargetsExited));
        self.analysis.add(&Kind::Activity(activity));
        if damaged > 0 {
            self.warnings.push(Warning::new(
                "cut_short",
                format!("{damaged} lines of {} are cut off or damaged, and are left out", path.display()),
            ));
        }
        self.close(path);
        Ok(())
    }
}
