//! Why a request fails. Each message names the cause and, where there is one, the remedy.

use std::fmt::Write;

use tonic::{Code, Status};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error("{0}")]
    NotFound(String),
    #[error("you may not profile process {pid}: {reason}; ask root to do it")]
    Denied { pid: u32, reason: &'static str },
    #[error("cannot profile process {pid}: {reason}")]
    Unsuitable { pid: u32, reason: String },
    /// The host or the recording lacks something that the request needs.
    #[error("{0}")]
    Lacking(String),
    #[error("{0}")]
    Limit(String),
    #[error("cannot {action}: {cause}; `rprofctl doctor` shows what this host lacks")]
    Host { action: &'static str, cause: String },
}

/// Turns any error into an [`Error::Host`] with all its causes: `result.to("open a file")` reads "cannot open a file: ...".
pub trait Attempt<T> {
    fn to(self, action: &'static str) -> Result<T>;
}

impl<T, E: std::error::Error> Attempt<T> for Result<T, E> {
    fn to(self, action: &'static str) -> Result<T> {
        self.map_err(|error| {
            let mut cause = error.to_string();
            for source in std::iter::successors(error.source(), |source| source.source()).map(ToString::to_string) {
                if !cause.contains(&source) {
                    let _ = write!(cause, ": {source}");
                }
            }
            Error::Host { action, cause }
        })
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Invalid(_) => Code::InvalidArgument,
            Error::NoProcess(_) | Error::NotFound(_) => Code::NotFound,
            Error::Denied { .. } => Code::PermissionDenied,
            Error::Unsuitable { .. } | Error::Lacking(_) | Error::Host { .. } => Code::FailedPrecondition,
            Error::Limit(_) => Code::ResourceExhausted,
        };
        // A status travels in a header, and clients limit the size of those.
        let message = error.to_string();
        let (head, tail) =
            (message.floor_char_boundary(1000), message.ceil_char_boundary(message.len().saturating_sub(1000)));
        Self::new(code, if head < tail { format!("{} ... {}", &message[..head], &message[tail..]) } else { message })
    }
}
