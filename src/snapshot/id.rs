//! The name of a snapshot.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, error};
use crate::format::instant::InstantTime;
use crate::timeline::{Instant, Timeline};

/// Says what kind of position the text holds, and in which version of its spelling.
pub(super) const PREFIX: &str = "snapshot1:";

/// A set of commits: those up to the newest, less the writes that were then pending.
///
/// One instant alone would not do, since an earlier write may complete later. Requested times survive
/// upgrades and copies, so this does too.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotId {
    pub newest: Option<InstantTime>,
    pub excluded: Vec<InstantTime>,
}

impl SnapshotId {
    pub fn latest(timeline: &Timeline) -> Self {
        Self::of(timeline.writes().map(|write| (write.time, Instant::is_completed(write))).collect())
    }

    /// From each write's time, and whether it is in the set.
    pub(super) fn of(writes: Vec<(InstantTime, bool)>) -> Self {
        let newest = writes.iter().filter(|(_, included)| *included).map(|(time, _)| *time).max();
        let excluded = writes.into_iter().filter(|(time, included)| !included && Some(*time) < newest);
        Self { newest, excluded: excluded.map(|(time, _)| time).collect() }
    }

    pub fn contains(&self, time: InstantTime) -> bool {
        Some(time) <= self.newest && !self.excluded.contains(&time)
    }

    /// A cleaner that retains this instant, and all after it, leaves the snapshot whole.
    pub fn floor(&self) -> Option<InstantTime> {
        self.excluded.iter().copied().chain(self.newest).min()
    }
}

impl Display for SnapshotId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let times: Vec<_> = self.newest.iter().chain(&self.excluded).map(InstantTime::as_str).collect();
        // The closing mark shows that no excluded instant has been cut off.
        write!(f, "{PREFIX}{}:end", times.join("-"))
    }
}

impl FromStr for SnapshotId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let times = text.strip_prefix(PREFIX)?.strip_suffix(":end")?.split_terminator('-');
            let times: Vec<InstantTime> = times.map(|time| time.parse().ok()).collect::<Option<_>>()?;
            Some(Self { newest: times.first().copied(), excluded: times.into_iter().skip(1).collect() })
        };
        parse().ok_or_else(|| error!(InvalidInput, "the checkpoint {text:?} is cut or damaged"))
    }
}
