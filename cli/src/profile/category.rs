//! The groups into which the reports of `bench` and `compare` sort what was timed.

/// A group of timed things, such as loops. Categories sort by key.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub struct Category {
    /// The value of `kind` in JSON. Scripts rely on it.
    pub key: &'static str,
    /// The heading of the group's table in a text report.
    pub heading: &'static str,
}
