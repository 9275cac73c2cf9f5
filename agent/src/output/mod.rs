//! What collectors write to: the stream of records, and the two things that several of them build together.

mod runs;
mod sink;
pub mod spans;

pub use self::{
    runs::Runs,
    sink::{RecordStream, Sink},
};
