//! The commands of `rprofctl`, with one module for each command or group of related commands.

pub mod bench;
pub mod compare;
pub mod doctor;
pub mod list;
pub mod manual;
pub mod record;
pub mod report;
pub mod spool;
