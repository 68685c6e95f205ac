//! How a command can fail, what is then printed, and the exit status.

use std::io;
use std::process::ExitCode;

use arrow::error::ArrowError;
use lakewright::{Error, ErrorKind};
use serde_json::json;

use crate::console;

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
/// `EX_TEMPFAIL` of sysexits.h.
const WORTH_RETRYING: u8 = 75;
/// What a shell reports for a command that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

/// How a command, or a step of one, ended.
pub type Outcome<T = ()> = Result<T, Failure>;

/// Why a command stopped.
pub enum Failure {
    /// The arguments do not make sense together.
    Usage(String),
    Error(Error),
    /// The query layer has kinds of its own.
    #[cfg(feature = "sql")]
    Query {
        kind: serde_json::Value,
        message: String,
        is_retryable: bool,
    },
    /// Ctrl-C was pressed.
    Interrupted,
    /// Whoever read our output has had enough, as `head` does. That is no error.
    ClosedPipe,
}

impl Failure {
    /// Tells the user, on stderr, and returns the exit status.
    pub fn report(self, as_json: bool) -> ExitCode {
        let (kind, message, status) = match self {
            Self::ClosedPipe => return ExitCode::SUCCESS,
            Self::Usage(message) => (json!("usage"), message, WRONG_USAGE),
            Self::Interrupted => (
                json!("interrupted"),
                "interrupted; what had not been committed is undone, or left for the next run".into(),
                INTERRUPTED,
            ),
            Self::Error(error) => {
                let status = if error.is_retryable() { WORTH_RETRYING } else { FAILED };
                (json!(error.kind()), error.to_string(), status)
            }
            #[cfg(feature = "sql")]
            Self::Query { kind, message, is_retryable } => {
                (kind, message, if is_retryable { WORTH_RETRYING } else { FAILED })
            }
        };
        if as_json {
            let retryable = status == WORTH_RETRYING;
            console::note(json!({"error": {"kind": kind, "message": message, "retryable": retryable}}));
        } else {
            console::note(format_args!("error: {message}"));
        }
        ExitCode::from(status)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        if error.kind() == ErrorKind::Interrupted { Self::Interrupted } else { Self::Error(error) }
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, cause) => cause.into(),
            other => Self::Error(other.into()),
        }
    }
}

/// Input files are named where they are read, so what is left is a failure to write the output.
impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => {
                Self::Error(Error::new(ErrorKind::Storage, format_args!("cannot write the output: {cause}")))
            }
        }
    }
}
