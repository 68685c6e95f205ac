//! Snapshots of the past: which commits a time stands for, and whether their files are still there.

use std::str::FromStr;
use std::time::SystemTime;

use chrono::{DateTime, Utc};

use super::id::{self, SnapshotId};
use super::restores::undone_since;
use crate::error::{Error, Result, bail, error};
use crate::format::instant::{Action, CompletionTime, InstantTime, State};
use crate::format::plans::clean_horizon;
use crate::lock::Scope;
use crate::storage::if_present;
use crate::timeline::Timeline;
use crate::timeline::history::read_history;

/// A point in a table's history: the commits that had completed by then.
///
/// It parses from an instant such as `20240102030405678`, from an ISO 8601 time, which is UTC unless it gives an
/// offset, or from a [checkpoint](crate::Scan::checkpoint). A commit's own instant stands for its completion.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Time(Point);

#[derive(Debug, Clone, PartialEq, Eq)]
enum Point {
    Instant(InstantTime),
    Clock(SystemTime),
    Checkpoint(SnapshotId),
}

impl FromStr for Time {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.starts_with(id::PREFIX) {
            return text.parse().map(|id| Self(Point::Checkpoint(id)));
        }
        // Shorter instants are as Hudi takes them: `20240102` is that day's start, and `0` the beginning.
        let instant =
            format!("{text:0<0$}", if text.len() == 8 { 17 } else { 0 }).parse::<InstantTime>().ok();
        let is_beginning = |_: &InstantTime| text.bytes().all(|digit| digit == b'0');
        if let Some(instant) =
            instant.filter(|instant| instant.wall_clock().is_some() || is_beginning(instant))
        {
            return Ok(instant.into());
        }
        let time: DateTime<Utc> = arrow::compute::kernels::cast_utils::string_to_datetime(&Utc, text).map_err(|_| {
            error!(InvalidInput, "{text:?} is no time: give an instant such as 20240102030405678, an ISO 8601 time such as 2024-01-02T03:04:05Z, or a checkpoint")
        })?;
        Ok(SystemTime::from(time).into())
    }
}

impl From<InstantTime> for Time {
    fn from(instant: InstantTime) -> Self {
        Self(Point::Instant(instant))
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(Point::Clock(time))
    }
}

impl Time {
    pub(crate) fn is_checkpoint(&self) -> bool {
        matches!(self.0, Point::Checkpoint(_))
    }

    /// The commits that had completed by this time.
    pub(crate) fn resolve(&self, scope: &Scope, timeline: &Timeline) -> Result<SnapshotId> {
        let time = match &self.0 {
            Point::Instant(instant) => *instant,
            Point::Clock(time) => scope.settings.zone.instant_at(*time)?,
            Point::Checkpoint(id) => {
                return match id.lost_commit(scope, timeline)? {
                    Some(lost) => bail!(
                        Expired,
                        "the checkpoint has expired: its commit {lost} was undone, or is another table's"
                    ),
                    None => Ok(id.clone()),
                };
            }
        };
        let mut writes: Vec<_> = timeline.writes().map(|write| (write.time, write.completed)).collect();
        let newest = writes.iter().filter_map(|(_, completed)| *completed).max();
        if time > scope.settings.zone.instant_at(scope.clock.now())? && Some(CompletionTime(time)) > newest {
            bail!(InvalidInput, "the time {time} lies in the future");
        }
        let is_active = |(requested, completed): &(_, Option<CompletionTime>)| {
            *requested == time || completed.is_some_and(|done| done.0 <= time)
        };
        if !writes.iter().any(is_active) {
            let history = read_history(&scope.storage, &scope.definition, None)?;
            let archived =
                history.iter().filter(|old| old.action.writes_data() && timeline.find(old.time).is_none());
            writes.extend(archived.map(|old| (old.time, Some(old.completed))));
        }
        let own_commit =
            writes.iter().find(|(requested, _)| *requested == time && matches!(self.0, Point::Instant(_)));
        // The table as it stood between an undone commit and its restore is gone.
        let was_in = |lost: &InstantTime| *lost == time || (*lost < time && own_commit.is_none());
        if let Some(lost) = undone_since(scope, timeline, Some(time))?.into_iter().rfind(was_in) {
            return Err(expired(scope, timeline, &SnapshotId { newest: Some(lost), excluded: Vec::new() }));
        }
        let cut = own_commit.and_then(|(_, completed)| *completed).unwrap_or(CompletionTime(time));
        // Modification times, which stand for completion up to version 6, can tie.
        let last = (Some(cut), own_commit.map(|(requested, _)| *requested));
        let had_completed = |requested, completed: Option<_>| {
            completed.is_some()
                && (completed < last.0 || (completed == last.0 && last.1.is_none_or(|own| requested <= own)))
        };
        let writes =
            writes.iter().map(|&(requested, completed)| (requested, had_completed(requested, completed)));
        SnapshotId::among(scope, timeline, writes)
    }
}

/// The oldest commit whose snapshot no clean, finished or planned, has touched.
fn clean_limit(scope: &Scope, timeline: &Timeline) -> Result<Option<InstantTime>> {
    let mut limit = None;
    for clean in timeline.of(Action::Clean).rev() {
        let state = if clean.is_completed() { State::Completed } else { State::Requested };
        let horizon = if_present(clean.parsed(scope, state, |bytes| clean_horizon(bytes, state)))?;
        // If it has been archived since the listing, so has every commit before it.
        let horizon = horizon.map_or(clean.is_completed().then_some(clean.time), |found| *found);
        limit = limit.max(horizon);
        // A clean retains no less than the one before it, unless the retention has been raised.
        if limit.is_some_and(|limit| clean.time < limit) {
            break;
        }
    }
    // If a restore has undone that commit, the savepoint that it returned to is whole.
    let standing = timeline.commits().rfind(|commit| Some(commit.time) <= limit);
    let was_restored = timeline.of(Action::Restore).any(|restore| Some(restore.time) > limit);
    Ok(standing.filter(|_| was_restored).map(|commit| commit.time).or(limit))
}

/// The oldest commit whose snapshot can still be read, savepoints aside.
pub fn earliest_readable(scope: &Scope, timeline: &Timeline) -> Result<Option<InstantTime>> {
    let (latest, limit) = (SnapshotId::readable(scope, timeline)?, clean_limit(scope, timeline)?);
    // Oldest first by completion, which is the order of their snapshots.
    for commit in timeline.latest_commits().into_iter().rev().filter(|commit| latest.contains(commit.time)) {
        let id = Time::from(commit.time).resolve(scope, timeline)?;
        if id == latest || is_retained(timeline, &id, limit) {
            return Ok(Some(commit.time));
        }
    }
    Ok(latest.newest)
}

/// Fails with [`expired`] unless every file of the snapshot is known to be there still. The latest always passes.
pub fn check_whole(scope: &Scope, timeline: &Timeline, id: &SnapshotId) -> Result<()> {
    if id.newest.is_none() || *id == SnapshotId::readable(scope, timeline)? {
        return Ok(());
    }
    // A restore makes a compaction pending again if its savepoint lacks the output.
    let is_rewound = timeline.of(Action::Compaction).any(|pending| id.contains(pending.time));
    if !is_rewound
        && id.lost_commit(scope, timeline)?.is_none()
        && (is_retained(timeline, id, clean_limit(scope, timeline)?) || is_saved(scope, timeline, id)?)
    {
        return Ok(());
    }
    Err(expired(scope, timeline, id))
}

/// `limit` is the [`clean_limit`].
fn is_retained(timeline: &Timeline, id: &SnapshotId, limit: Option<InstantTime>) -> bool {
    let mut superseding = id.excluded.iter().filter(|time| timeline.is_committed(**time));
    // An excluded commit was overtaken. Where version 6's coarse times hid that, the cleaner did not allow for it.
    let is_spared =
        |time: &InstantTime| Some(*time) > limit || (Some(*time) == limit && timeline.was_overtaken(*time));
    id.newest >= limit.max(timeline.start()) && superseding.all(is_spared)
}

fn is_saved(scope: &Scope, timeline: &Timeline, id: &SnapshotId) -> Result<bool> {
    let mut savepoints = timeline.of(Action::Savepoint);
    let Some(savepoint) = savepoints.find(|it| Some(it.time) == id.newest && it.is_completed()) else {
        return Ok(false);
    };
    // A write that was pending and has failed since is in neither, whether they name it or not.
    let lacks = |id: &SnapshotId| -> Vec<_> {
        id.excluded.iter().copied().filter(|&time| timeline.find(time).is_some()).collect()
    };
    Ok(if_present(SnapshotId::saved_by(scope, timeline, savepoint))?
        .is_some_and(|saved| lacks(&saved) == lacks(id)))
}

/// The error for a snapshot whose files are gone. It gives the earliest instant that can be read instead.
pub fn expired(scope: &Scope, timeline: &Timeline, id: &SnapshotId) -> Error {
    let snapshot = id.newest.map_or("the snapshot".to_owned(), |newest| format!("the snapshot of {newest}"));
    let instead = match earliest_readable(scope, timeline) {
        Ok(Some(earliest)) => format!("; the earliest usable instant is {earliest}"),
        _ => String::new(),
    };
    error!(
        Expired,
        "{snapshot} has expired: its files or commits have been cleaned, archived or undone{instead}"
    )
}
