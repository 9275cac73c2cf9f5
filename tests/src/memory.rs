//! The key of the JSON report that memory sampling fills.

use serde::Deserialize;

#[derive(Debug, Default, Deserialize)]
pub struct Memory {
    pub source: String,
    pub samples: u64,
    pub unresolved: u64,
    pub without_access: u64,
    pub objects: Vec<Object>,
    pub lines: Vec<Line>,
    pub threads: Vec<serde_json::Value>,
    pub sharing: Vec<Sharing>,
}

#[derive(Debug, Deserialize)]
pub struct Object {
    pub name: String,
    pub kind: String,
    pub site: String,
    pub element: String,
    pub dimensions: Vec<u64>,
    pub samples: u64,
    #[serde(default)]
    pub in_page_faults: u64,
    pub lines: Vec<Line>,
    pub mean_latency_cycles: Option<f64>,
}

#[derive(Debug, Deserialize)]
pub struct Line {
    pub file: String,
    pub line: u32,
    pub samples: u64,
}

#[derive(Debug, Deserialize)]
pub struct Sharing {
    pub kind: String,
    pub object: String,
}

impl Line {
    /// `FILE:LINE`, in the form that [`crate::line_of`] returns.
    pub fn file_and_line(&self) -> String {
        format!("{}:{}", self.file.rsplit('/').next().unwrap(), self.line)
    }
}

impl Memory {
    #[track_caller]
    pub fn object(&self, name: &str) -> &Object {
        self.objects.iter().find(|object| object.name == name).unwrap_or_else(|| panic!("no {name} in {self:#?}"))
    }

    /// The fraction that has an object, of the samples that may have waited for an access.
    pub fn resolved_share_of_accesses(&self) -> f64 {
        (self.samples - self.unresolved) as f64 / (self.samples - self.without_access) as f64
    }

    /// The fraction of all samples that fell in objects called `name`.
    pub fn share(&self, name: &str) -> f64 {
        let counts = self.objects.iter().filter(|object| object.name == name).map(|object| object.samples);
        counts.sum::<u64>() as f64 / self.samples as f64
    }
}

/// Exports a recording for MemAxes, and returns the rows of its table of samples, each as a map from column to value.
pub fn mitos_rows(outcome: &crate::Outcome) -> Vec<std::collections::BTreeMap<String, String>> {
    let script =
        format!("{} report --format mitos -o out; cat out/data/samples.csv", crate::binary("rprofctl").display());
    let table = crate::sh(outcome.folder.path(), &script);
    let mut rows = table.lines().map(|row| row.split(',').map(str::to_owned).collect::<Vec<_>>());
    let columns = rows.next().unwrap();
    rows.inspect(|row| assert_eq!(row.len(), columns.len()))
        .map(|row| columns.iter().cloned().zip(row).collect())
        .collect()
}
