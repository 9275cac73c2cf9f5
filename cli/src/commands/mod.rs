//! One module for each command, or for a pair that differ only in how they begin.

pub mod bench;
pub mod doctor;
pub mod list;
pub mod record;
pub mod report;
