//! What savepoints and restores mean to readers.
//!
//! From the moment that a restore's plan is stored, no new snapshot has the commits that it undoes, and every
//! snapshot that had one of them has expired.

use std::collections::BTreeSet;

use super::SnapshotId;
use crate::error::{Result, Within};
use crate::format::instant::{Action, InstantTime, State};
use crate::format::plans::restore::RestorePlan;
use crate::format::plans::savepoint::Savepoint;
use crate::lock::Scope;
use crate::storage::if_present;
use crate::timeline::{Instant, Timeline};

/// Our savepoints give this as their author, followed by the name of their snapshot.
const AUTHOR: &str = "lakewright ";

impl SnapshotId {
    /// The latest snapshot that a reader may see.
    pub fn readable(scope: &Scope, timeline: &Timeline) -> Result<Self> {
        Self::among(scope, timeline, timeline.writes().map(|write| (write.time, write.is_completed())))
    }

    /// The completed commits that were requested up to `time`: what Hudi means by a savepoint of that commit.
    pub fn up_to(scope: &Scope, timeline: &Timeline, time: InstantTime) -> Result<Self> {
        let writes = timeline.writes().map(|write| (write.time, write.is_completed() && write.time <= time));
        Self::among(scope, timeline, writes)
    }

    /// The snapshot whose files a completed savepoint protects.
    pub fn saved_by(scope: &Scope, timeline: &Timeline, savepoint: &Instant) -> Result<Self> {
        let excluded = excluded_by(&read_savepoint(scope, savepoint)?);
        let is_saved = |write: &Instant| {
            write.is_completed() && write.time <= savepoint.time && !excluded.contains(&write.time)
        };
        let writes = timeline.writes().map(|write| (write.time, is_saved(write)));
        Self::among(scope, timeline, writes.chain(excluded.iter().map(|&time| (time, false))))
    }

    /// How a savepoint of this snapshot names its author.
    pub fn as_author(&self) -> String {
        format!("{AUTHOR}{self}")
    }

    /// Like [`Self::of`], less what restores undo. That stays excluded by name, so that the snapshot cannot be
    /// mistaken for one from before the restore.
    pub(super) fn among(
        scope: &Scope,
        timeline: &Timeline,
        writes: impl Iterator<Item = (InstantTime, bool)>,
    ) -> Result<Self> {
        let withdrawn = being_withdrawn(scope, timeline)?;
        let mut id =
            Self::of(writes.map(|(time, is_in)| (time, is_in && !withdrawn.contains(&time))).collect());
        let undone = undone_since(scope, timeline, id.newest)?;
        id.excluded.extend(undone.into_iter().filter(|&time| Some(time) < id.newest));
        id.excluded.sort_unstable();
        id.excluded.dedup();
        Ok(id)
    }

    /// A commit of this snapshot that a restore has undone or is undoing, or that the table never had.
    pub(super) fn lost_commit(&self, scope: &Scope, timeline: &Timeline) -> Result<Option<InstantTime>> {
        let undone =
            undone_since(scope, timeline, self.newest)?.into_iter().rfind(|&time| self.contains(time));
        Ok(undone.or(self.newest.filter(|&newest| !timeline.is_committed(newest))))
    }
}

/// The commits that the restores after `time` have undone or are undoing.
pub(super) fn undone_since(
    scope: &Scope,
    timeline: &Timeline,
    time: Option<InstantTime>,
) -> Result<BTreeSet<InstantTime>> {
    let mut undone = BTreeSet::new();
    for restore in timeline.of(Action::Restore).filter(|restore| Some(restore.time) > time) {
        let times = plan_of(scope, restore)?.0.into_iter();
        undone.extend(times.filter(|&time| !restore.is_completed() || timeline.find(time).is_none()));
    }
    Ok(undone)
}

/// A savepoint can be deleted and made again under the same name, so its content is not remembered.
pub fn read_savepoint(scope: &Scope, savepoint: &Instant) -> Result<Savepoint> {
    Savepoint::decode(&savepoint.read(scope, State::Completed)?)
        .within(format_args!("savepoint {}", savepoint.time))
}

/// Whether we made the savepoint. Java's may also list log files that belong to later commits, or to none.
pub fn is_our_savepoint(savepoint: &Savepoint) -> bool {
    savepoint.savepointed_by.starts_with(AUTHOR)
}

/// The writes that were pending when we made the savepoint.
fn excluded_by(savepoint: &Savepoint) -> Vec<InstantTime> {
    let id = savepoint.savepointed_by.strip_prefix(AUTHOR).and_then(|id| id.parse::<SnapshotId>().ok());
    id.unwrap_or_default().excluded
}

/// The instants whose files a pending restore may delete at any moment.
fn being_withdrawn(scope: &Scope, timeline: &Timeline) -> Result<Vec<InstantTime>> {
    let Some(restore) = timeline.pending_restore() else { return Ok(Vec::new()) };
    let (mut times, target) = plan_of(scope, restore)?;
    let is_target = |savepoint: &&Instant| Some(savepoint.time) == target && savepoint.is_completed();
    if let Some(savepoint) = timeline.of(Action::Savepoint).find(is_target) {
        times.extend(if_present(read_savepoint(scope, savepoint))?.iter().flat_map(excluded_by));
    }
    Ok(times)
}

/// The instants that a restore undoes, and its savepoint.
fn plan_of(scope: &Scope, restore: &Instant) -> Result<(Vec<InstantTime>, Option<InstantTime>)> {
    // Some jobs make an empty plan just to keep writers out.
    let decode =
        |bytes: &[u8]| if bytes.is_empty() { Ok(RestorePlan::default()) } else { RestorePlan::decode(bytes) };
    let plan = if_present(restore.parsed(scope, State::Requested, decode))?.unwrap_or_default();
    let times = plan.instants_to_rollback.iter().map(|instant| instant.time()).collect::<Result<_>>()?;
    Ok((times, plan.savepoint_to_restore_timestamp.as_deref().and_then(|time| time.parse().ok())))
}
