//! One module for each command, or for a few that belong together.

pub mod bench;
pub mod compare;
pub mod doctor;
pub mod list;
pub mod manual;
pub mod record;
pub mod report;
pub mod spool;
