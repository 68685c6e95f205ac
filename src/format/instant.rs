//! Instants: their times, actions and states, and the names of their timeline files.

use std::fmt::{self, Debug, Display};
use std::str::FromStr;

use chrono::{NaiveDate, NaiveDateTime};
use serde::{Deserialize, Serialize};

use super::version::Layout;
use crate::error::{Error, Result, bail};

const MAX_DIGITS: usize = 24;

/// The time at which an action was requested, which is also its name: `yyyyMMddHHmmssSSS`.
///
/// As in Hudi, times compare as text, so the 14-digit times of old tables sort among the others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct InstantTime([u8; MAX_DIGITS]);

/// The time at which an action completed. Commits become visible in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CompletionTime(pub InstantTime);

impl InstantTime {
    /// The digits, as they stand in file names.
    pub fn as_str(&self) -> &str {
        let length = self.0.iter().position(|&byte| byte == 0).unwrap_or(MAX_DIGITS);
        str::from_utf8(&self.0[..length]).unwrap_or_default()
    }

    /// The instant of a wall-clock time in the table's zone.
    pub(crate) fn from_wall_clock(time: NaiveDateTime) -> Result<Self> {
        time.format("%Y%m%d%H%M%S%3f").to_string().parse()
    }

    /// The wall-clock time in the table's zone. Hudi's reserved instants, such as all zeros, have none.
    pub fn wall_clock(&self) -> Option<NaiveDateTime> {
        let field = |from: usize, to: usize| self.as_str().get(from..to)?.parse::<u32>().ok();
        let date = NaiveDate::from_ymd_opt(field(0, 4)? as i32, field(4, 6)?, field(6, 8)?)?;
        date.and_hms_milli_opt(field(8, 10)?, field(10, 12)?, field(12, 14)?, field(14, 17).unwrap_or(0))
    }
}

impl FromStr for InstantTime {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if !(1..=MAX_DIGITS).contains(&text.len()) || !text.bytes().all(|byte| byte.is_ascii_digit()) {
            bail!(InvalidInput, "{text:?} is no instant time, which looks like 20240102030405678");
        }
        let mut digits = [0; MAX_DIGITS];
        digits[..text.len()].copy_from_slice(text.as_bytes());
        Ok(Self(digits))
    }
}

impl TryFrom<String> for InstantTime {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<InstantTime> for String {
    fn from(time: InstantTime) -> Self {
        time.as_str().to_owned()
    }
}

impl Display for InstantTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Debug for InstantTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl Display for CompletionTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

/// What an instant does, by the name that it has in timeline files.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// A write to a copy-on-write table, or a completed compaction.
    Commit,
    /// A write to a merge-on-read table.
    DeltaCommit,
    /// An overwrite or a completed clustering; up to version 6 a pending clustering too.
    ReplaceCommit,
    /// A pending clustering.
    Clustering,
    /// A pending compaction.
    Compaction,
    /// A pending merge of log blocks.
    LogCompaction,
    /// The deletion of file versions that are no longer retained.
    Clean,
    /// The removal of a failed write.
    Rollback,
    /// A return to a savepoint.
    Restore,
    /// A mark that protects the commit of the same time from cleaning.
    Savepoint,
    /// The building of an index in the metadata table.
    Indexing,
}

impl Action {
    const ALL: [Self; 11] = [
        Self::Commit,
        Self::DeltaCommit,
        Self::ReplaceCommit,
        Self::Clustering,
        Self::Compaction,
        Self::LogCompaction,
        Self::Clean,
        Self::Rollback,
        Self::Restore,
        Self::Savepoint,
        Self::Indexing,
    ];

    /// Hudi's name for the action.
    pub fn name(self) -> &'static str {
        match self {
            Self::Commit => "commit",
            Self::DeltaCommit => "deltacommit",
            Self::ReplaceCommit => "replacecommit",
            Self::Clustering => "clustering",
            Self::Compaction => "compaction",
            Self::LogCompaction => "logcompaction",
            Self::Clean => "clean",
            Self::Rollback => "rollback",
            Self::Restore => "restore",
            Self::Savepoint => "savepoint",
            Self::Indexing => "indexing",
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|action| action.name() == name)
    }

    /// The action that this one is called once it has completed.
    pub(crate) fn when_completed(self) -> Self {
        match self {
            Self::Compaction => Self::Commit,
            Self::LogCompaction => Self::DeltaCommit,
            Self::Clustering => Self::ReplaceCommit,
            other => other,
        }
    }

    /// Whether the action writes data files.
    pub(crate) fn writes_data(self) -> bool {
        matches!(self.when_completed(), Self::Commit | Self::DeltaCommit | Self::ReplaceCommit)
    }
}

impl Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How far an instant has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Planned.
    Requested,
    /// Being carried out.
    Inflight,
    /// Done, and visible to readers.
    Completed,
}

/// One file of the timeline: an instant in one of its states.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InstantFile {
    pub time: InstantTime,
    pub action: Action,
    pub state: State,
    /// Only the names of completed files in [`Layout::V2`] hold it.
    pub completed: Option<CompletionTime>,
}

impl InstantFile {
    /// Parses a name of either layout. Anything else in the folder gives `None`.
    pub fn parse(name: &str) -> Option<Self> {
        let (times, extension) = name.split_once('.')?;
        let (time, completed) = match times.split_once('_') {
            Some((time, completed)) => (time, Some(CompletionTime(completed.parse().ok()?))),
            None => (times, None),
        };
        let (action, state) = match extension.split_once('.') {
            Some((action, "requested")) => (action, State::Requested),
            Some((action, "inflight")) => (action, State::Inflight),
            Some(_) => return None,
            None if extension == "inflight" => ("commit", State::Inflight),
            None => (extension, State::Completed),
        };
        Some(Self { time: time.parse().ok()?, action: Action::from_name(action)?, state, completed })
    }

    pub fn name(&self, layout: Layout) -> String {
        let Self { time, action, .. } = self;
        match (self.state, self.completed) {
            (State::Requested, _) => format!("{time}.{action}.requested"),
            (State::Inflight, _) if *action == Action::Commit => format!("{time}.inflight"),
            (State::Inflight, _) => format!("{time}.{action}.inflight"),
            (State::Completed, Some(completed)) if layout == Layout::V2 => {
                format!("{time}_{completed}.{action}")
            }
            (State::Completed, _) => format!("{time}.{action}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_both_layouts_round_trip() {
        for (name, layout) in [
            ("20240102030405678.commit.requested", Layout::V1),
            ("20240102030405678.inflight", Layout::V2),
            ("20240102030405.deltacommit", Layout::V1),
            ("20240102030405678_20240102030405999.replacecommit", Layout::V2),
            ("20240102030405678.clustering.inflight", Layout::V2),
        ] {
            assert_eq!(InstantFile::parse(name).unwrap().name(layout), name);
        }
    }

    #[test]
    fn other_files_are_no_instants() {
        for name in ["hoodie.properties", ".2024.commit.crc", "2024.commit.tmp", "2024_x.commit", "2024"] {
            assert_eq!(InstantFile::parse(name), None, "{name}");
        }
    }

    #[test]
    fn times_compare_as_text() {
        let time = |text: &str| text.parse::<InstantTime>().unwrap();
        assert!(time("20240102030405") < time("20240102030405000"));
        assert!(time("20240102030405999") < time("20240102030406"));
    }
}
