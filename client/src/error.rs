//! The error of a query, the same in the engine, on the wire and in the client.

use std::fmt::Display;

use arrow::error::ArrowError;
use serde::{Deserialize, Serialize};

/// The result of anything in this crate that can fail.
pub type Result<T, E = QueryError> = std::result::Result<T, E>;

/// A message may quote the request, which can be far longer than anyone wants to read.
const MAX_MESSAGE_CHARS: usize = 2000;

/// Why a query failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueryErrorKind {
    /// Correct the SQL, the request or the setting.
    Invalid,
    /// The request is over a stated limit of size or nesting.
    TooLarge,
    /// There is no such query, table or path.
    NotFound,
    /// The token is missing or wrong.
    Unauthorized,
    /// The request looks as if a web page sent it.
    Forbidden,
    /// Too many queries are waiting. Try again later.
    QueueFull,
    /// The server cannot be reached, or is shutting down. Try another.
    Unavailable,
    /// The cursor or its snapshot is too old. Run the query again.
    Expired,
    /// The server that held the result is gone. Run the query again.
    Lost,
    /// The query was killed or closed.
    Cancelled,
    /// The query passed its deadline.
    Timeout,
    /// The query needs more memory than the limit, even with spilling.
    OutOfMemory,
    /// Storage or the engine failed.
    #[serde(other)]
    Failed,
}

/// A failure, with its [kind](QueryErrorKind) and a message that names the cause.
#[derive(Debug, Clone, thiserror::Error, Serialize, Deserialize)]
#[error("{message}")]
pub struct QueryError {
    kind: QueryErrorKind,
    message: String,
}

impl QueryError {
    /// A very long message is cut short.
    pub fn new(kind: QueryErrorKind, message: impl Display) -> Self {
        let mut message = message.to_string();
        if let Some((end, _)) = message.char_indices().nth(MAX_MESSAGE_CHARS) {
            message.replace_range(end.., "...");
        }
        Self { kind, message }
    }

    /// Why the query failed.
    pub fn kind(&self) -> QueryErrorKind {
        self.kind
    }

    /// Whether the same query may succeed if it is run again.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, QueryErrorKind::QueueFull | QueryErrorKind::Unavailable | QueryErrorKind::Lost)
    }
}

/// Makes an error: `error!(Invalid, "no table {name}")`.
macro_rules! make_error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::QueryError::new($crate::error::QueryErrorKind::$kind, format_args!($($message)+))
    };
}

/// Returns early with an error.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error::error!($kind, $($message)+))
    };
}
pub(crate) use {bail, make_error as error};

impl From<ArrowError> for QueryError {
    /// Recovers the error that a reader of rows has wrapped.
    fn from(cause: ArrowError) -> Self {
        match &cause {
            ArrowError::ExternalError(inner) if let Some(error) = inner.downcast_ref::<Self>() => {
                error.clone()
            }
            _ => error!(Failed, "{cause}"),
        }
    }
}

impl From<QueryError> for ArrowError {
    fn from(error: QueryError) -> Self {
        Self::ExternalError(Box::new(error))
    }
}
