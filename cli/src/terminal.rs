//! Writes output, diagnostics and errors. Names come from targets and from files, so their control characters must be
//! escaped before they reach the terminal.

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

use tonic::{Code, Status};

const WRONG_USAGE_EXIT_CODE: u8 = 2;

/// Returns `text` with its control characters written as escapes.
pub fn escape_controls(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Prints one line on standard error, after the program's name.
pub fn print_diagnostic(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "rprofctl: {}", escape_controls(&message.to_string()));
}

/// Writes to standard output. A broken pipe is not an error, since a reader such as `head` may stop early.
pub fn print(bytes: impl AsRef<[u8]>) -> io::Result<()> {
    match io::stdout().write_all(bytes.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Returns an error that [`report_error`] maps to the exit status for wrong usage.
pub fn wrong_usage(message: &str) -> anyhow::Error {
    Status::invalid_argument(message).into()
}

/// Returns the daemon's message for a gRPC error, or a readable explanation if the transport failed.
pub fn describe_status(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    match causes.last().map(ToString::to_string) {
        None => status.message().to_owned(),
        Some(cause) if cause.contains("alert") => {
            format!("rprofd has refused the connection, as it does a certificate of another authority ({cause})")
        }
        Some(_) => "the connection to rprofd was lost; the daemon may have been killed".to_owned(),
    }
}

/// Prints an error, and returns the status to exit with.
pub fn report_error(error: &anyhow::Error) -> ExitCode {
    let status = error.downcast_ref::<Status>();
    print_diagnostic(status.map_or_else(|| format!("{error:#}"), describe_status));
    if status.is_some_and(|status| status.code() == Code::InvalidArgument) {
        WRONG_USAGE_EXIT_CODE.into()
    } else {
        ExitCode::FAILURE
    }
}
