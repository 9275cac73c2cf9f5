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

/// Says what went wrong, and returns the status to exit with.
pub fn fail(error: &anyhow::Error) -> ExitCode {
    match error.downcast_ref::<Status>() {
        Some(status) if status.code() == Code::InvalidArgument => {
            say(status.message());
            return WRONG_USAGE.into();
        }
        Some(status) if std::error::Error::source(status).is_some() => {
            say("the connection to rprofd was lost; the daemon may have been killed")
        }
        Some(status) => say(status.message()),
        None => say(format_args!("{error:#}")),
    }
    ExitCode::FAILURE
}
