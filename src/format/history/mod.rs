//! Archived instants as they are stored: Avro entries in log files up to version 6, Parquet rows from version 8.

pub mod entry;
pub mod manifest;
pub mod rows;

use bytes::Bytes;

use super::instant::{Action, CompletionTime, InstantTime};

/// A completed instant that has left the active timeline.
#[derive(Debug, Clone, PartialEq)]
pub struct ArchivedInstant {
    pub time: InstantTime,
    pub completed: CompletionTime,
    /// As its completed file names it.
    pub action: Action,
    /// What its completed file would hold, in either layout. Empty if that file was.
    pub metadata: Bytes,
    /// What its requested file held, for the services that make a plan. Otherwise empty.
    pub plan: Bytes,
}

/// What tells one instant from another: a savepoint shares its time with a commit.
pub type InstantKey = (InstantTime, Action);

impl ArchivedInstant {
    pub fn key(&self) -> InstantKey {
        (self.time, self.action)
    }
}

#[cfg(test)]
mod tests;
