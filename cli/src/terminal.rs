//! What the user sees. Names come from targets and files, so none may carry a control character to the terminal.

use std::{
    fmt,
    io::{self, Write},
    process::ExitCode,
};

use tonic::{Code, Status};

const WRONG_USAGE: u8 = 2;

/// `text`, with control characters written as escapes.
pub fn plain(text: &str) -> String {
    text.chars().fold(String::new(), |mut plain, letter| {
        if letter.is_control() {
            plain.extend(letter.escape_default())
        } else {
            plain.push(letter)
        }
        plain
    })
}

/// One line on standard error.
pub fn say(message: impl fmt::Display) {
    let _ = writeln!(io::stderr(), "rprofctl: {}", plain(&message.to_string()));
}

/// Writes to standard output. A reader that has had enough, such as `head`, is no error.
pub fn print(bytes: impl AsRef<[u8]>) -> io::Result<()> {
    match io::stdout().write_all(bytes.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// An error that ends the program with the status for wrong usage.
pub fn wrong_usage(message: &str) -> anyhow::Error {
    Status::invalid_argument(message).into()
}

pub fn explain(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |cause| cause.source());
    match causes.last().map(ToString::to_string) {
        None => status.message().to_owned(),
        Some(cause) if cause.contains("alert") => {
            format!("rprofd has refused the connection, as it does a certificate of another authority ({cause})")
        }
        Some(_) => "the connection to rprofd was lost; the daemon may have been killed".to_owned(),
    }
}

/// Says what went wrong, and returns the status to exit with.
pub fn fail(error: &anyhow::Error) -> ExitCode {
    let status = error.downcast_ref::<Status>();
    say(status.map_or_else(|| format!("{error:#}"), explain));
    if status.is_some_and(|status| status.code() == Code::InvalidArgument) {
        WRONG_USAGE.into()
    } else {
        ExitCode::FAILURE
    }
}
