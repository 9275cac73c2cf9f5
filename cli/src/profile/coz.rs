//! Imports profiles written by Coz. Each line is either a record type followed by tab-separated `key=value` fields, or
//! a JSON object.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use rprofd_proto::v1::{Activity, Candidate, Point, Process, Started, Warning, finished::Reason, point, record::Kind};
use serde_json::Value;

use super::Profile;

const MAX_LINE_BYTES: u64 = 1 << 20;
/// How many lines are examined to recognise a Coz profile, since the first line may be damaged.
const DETECTION_LINES: usize = 4;
/// Coz's sampling period, in CPU time of a thread.
const SAMPLE_PERIOD_NS: u64 = 1_000_000;

struct Line {
    kind: String,
    fields: HashMap<String, String>,
}

impl Line {
    /// Parses a line of either syntax. Types and keys are normalised, because releases of Coz differ in whether they
    /// write a hyphen or an underscore.
    fn parse(text: &str) -> Option<Self> {
        let normalise = |text: &str| text.trim().to_lowercase().replace('_', "-");
        if text.starts_with('{') {
            let as_text = |(key, value): (String, Value)| {
                (normalise(&key), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
            };
            let fields: HashMap<_, _> =
                serde_json::from_str::<serde_json::Map<_, _>>(text).ok()?.into_iter().map(as_text).collect();
            return Some(Self { kind: normalise(fields.get("type")?), fields });
        }
        let mut parts = text.split('\t');
        let kind = normalise(parts.next()?);
        let fields =
            parts.map(|part| part.split_once('=').map(|(key, value)| (normalise(key), value.trim().to_owned())));
        Some(Self { kind, fields: fields.collect::<Option<HashMap<_, _>>>().filter(|fields| !fields.is_empty())? })
    }

    /// Returns a numeric field. A 64-bit integer is read as signed: Coz subtracts unsigned numbers, so the duration of
    /// an experiment that was shorter than its delays has wrapped around.
    fn number(&self, key: &str) -> Option<f64> {
        let text = self.fields.get(key)?;
        let whole = text.parse::<u64>().map(|number| number.cast_signed() as f64);
        whole.or_else(|_| text.parse()).ok().filter(|number: &f64| number.is_finite())
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Reads up to and with the next line end, or at most [`MAX_LINE_BYTES`]. Returns the number of bytes.
fn read_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    for byte in reader.take(MAX_LINE_BYTES).bytes() {
        line.push(byte?);
        if line.last().is_some_and(is_line_end) {
            break;
        }
    }
    Ok(line.len())
}

/// Returns the non-empty lines of a file, each with whether it ended in a line feed or a carriage return.
fn lines(path: &Path) -> io::Result<impl Iterator<Item = io::Result<(String, bool)>>> {
    let mut reader = BufReader::new(File::open(path)?);
    let next = move || {
        let mut bytes = Vec::new();
        let len = read_line(&mut reader, &mut bytes);
        let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim().to_owned();
        len.map(|len| (len > 0).then_some((text, bytes.last().is_some_and(is_line_end)))).transpose()
    };
    Ok(std::iter::from_fn(next).filter(|line| !line.as_ref().is_ok_and(|(text, _)| text.is_empty())))
}

/// Whether the file begins like a Coz profile.
pub fn is_coz(path: &Path) -> bool {
    let is_known = |line: Line| ["startup", "experiment"].contains(&line.kind.as_str());
    lines(path)
        .into_iter()
        .flatten()
        .take(DETECTION_LINES)
        .flatten()
        .filter_map(|(text, _)| Line::parse(&text))
        .any(is_known)
}

/// The state of the import of one Coz profile.
struct Importer<'a> {
    profile: &'a mut Profile,
    /// The candidate id, speedup and duration of the latest experiment, to which the following point lines belong.
    experiment: Option<(u32, u32, f64)>,
    visits: BTreeMap<u32, u64>,
    activity: Activity,
}

impl Importer<'_> {
    /// Returns the id of the named candidate, and defines the candidate if it is new.
    fn candidate(&mut self, name: &str) -> u32 {
        let mut candidate = Candidate { name: name.to_owned(), ..Candidate::default() };
        if self.profile.candidate_ids.define(&mut candidate.id, (name.to_owned(), false)) {
            self.profile.analysis.add(&Kind::Candidate(candidate.clone()));
        }
        candidate.id
    }

    /// Adds a point line to the latest experiment. `count_field` names the field with the number of visits. `in_flight`
    /// is the number of requests in flight at a latency point, and one at a throughput point.
    fn add_measurement(&mut self, line: &Line, kind: point::Kind, count_field: &str, in_flight: f64) -> Option<()> {
        let mut point = Point { name: line.fields.get("name")?.clone(), kind: kind.into(), ..Point::default() };
        let units = line.number(count_field)?;
        if self.profile.point_ids.define(&mut point.id, (point.name.clone(), point.kind)) {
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

    /// Imports one line. Returns `None` if the line lacks a field that it needs, or the experiment that it belongs to.
    fn add(&mut self, line: &Line) -> Option<()> {
        match line.kind.as_str() {
            "experiment" => {
                self.experiment = None;
                let speedup = line.number("speedup").filter(|speedup| (0.0..=1.0).contains(speedup))?;
                let (duration, speedup) = (line.number("duration")?, (100.0 * speedup).round() as u32);
                self.experiment = Some((self.candidate(line.fields.get("selected")?), speedup, duration));
                self.profile.analysis.count_unpaired((speedup > 0).into());
            }
            "throughput-point" | "progress-point" => {
                self.add_measurement(line, point::Kind::Throughput, "delta", 1.0)?
            }
            "latency-point" => {
                self.add_measurement(line, point::Kind::Latency, "arrivals", line.number("difference")?)?
            }
            "runtime" => {
                self.activity.elapsed_ns = self.activity.elapsed_ns.saturating_add(line.number("time")? as u64)
            }
            "samples" => {
                let (candidate, count) = (self.candidate(line.fields.get("location")?), line.number("count")? as u64);
                let Activity { candidate_cpu_ns, cpu_ns, .. } = &mut self.activity;
                for sum in [candidate_cpu_ns.entry(candidate).or_default(), cpu_ns] {
                    *sum = sum.saturating_add(count.saturating_mul(SAMPLE_PERIOD_NS));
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
        let mut importer =
            Importer { profile: self, experiment: None, visits: BTreeMap::new(), activity: Activity::default() };
        let mut damaged = 0;
        for line in lines(path)? {
            // Two kinds of damage still parse: a last line without a newline may have lost digits, and a later run may
            // have appended its `startup` record to half a line.
            let (text, has_newline) = line?;
            let is_intact = (has_newline || text.ends_with('}')) && text.find("startup\t").is_none_or(|at| at == 0);
            if Line::parse(&text).filter(|_| is_intact).and_then(|line| importer.add(&line)).is_none() {
                damaged += 1;
                importer.experiment = None;
            }
        }
        let activity = Activity { point_visits: importer.visits, ..importer.activity };
        self.elapsed_ns = self.elapsed_ns.saturating_add(activity.elapsed_ns);
        self.ending = Some(Reason::TargetsExited);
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
