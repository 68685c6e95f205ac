//! Timeline files that lie in the other layout's folder but belong to the table.
//!
//! Java changes the layout by moving files one by one, and writes the new version last. Killed in between, it
//! leaves the only copy of some instants where no reader looks, and the table reads as empty or gets replaced
//! rows back. A writer without the lock can likewise start in the old folder just as we switch.
//!
//! Most files in the other folder are no strays, though. They are copies that one of our version changes has
//! left for its readers, and the table may since have archived or undone their instants.

use std::collections::{BTreeSet, HashSet};
use std::sync::Mutex;

use super::history::{History, InstantKey};
use super::load::Listed;
use super::{Instant, Timeline};
use crate::error::Result;
use crate::format::instant::{Action, InstantTime, State};
use crate::format::plans::RollbackPlan;
use crate::format::plans::restore::RestorePlan;
use crate::format::plans::rollback::RollbackResult;
use crate::lock::Scope;
use crate::workers::locked;

/// Instants that the history is known to hold. They never leave it, so a handle reads it only once for each.
#[derive(Default)]
struct KnownArchived(Mutex<HashSet<InstantKey>>);

impl Timeline {
    /// The instants whose furthest file lies in the other layout's folder.
    pub fn strays<'a>(&'a self, scope: &Scope) -> impl Iterator<Item = &'a Instant> + use<'a> {
        let home = scope.definition.timeline_folder();
        let is_away = move |path: &str| path.rsplit_once('/').is_some_and(|(folder, _)| folder != home);
        self.instants
            .iter()
            .filter(move |instant| instant.files.last().is_some_and(|(_, path)| is_away(path)))
    }

    /// Whether Java's readers, which look in one folder only, miss a completed instant.
    pub fn is_half_moved(&self, scope: &Scope) -> bool {
        self.strays(scope).any(Instant::is_completed)
    }
}

/// Those of the `other` folder's files that the table's `own` folder should have and does not.
pub(super) fn among(scope: &Scope, own: &[Listed], mut other: Vec<Listed>) -> Result<Vec<Listed>> {
    let at_home: HashSet<_> = own.iter().map(|listed| (listed.key(), listed.file.state)).collect();
    let is_done_at_home = |key| at_home.contains(&(key, State::Completed));
    other.retain(|listed| !at_home.contains(&(listed.key(), listed.file.state)));
    if other.iter().all(|listed| is_done_at_home(listed.key())) {
        return Ok(other);
    }
    let completed = other.iter().filter(|listed| listed.file.state == State::Completed);
    let mut gone = archived(scope, completed.map(Listed::key).collect())?;
    let both = Timeline::from_files(own.iter().chain(&other).cloned(), scope.settings.zone);
    let undone = undone(scope, &both)?;
    gone.extend(other.iter().map(Listed::key).filter(|(time, _)| undone.contains(time)));
    other.retain(|listed| !gone.contains(&listed.key()));
    // Java moves a savepoint after its commit. One whose commit has not moved was deleted on purpose.
    let commits = other.iter().filter(|listed| listed.file.action.writes_data());
    let moved: HashSet<_> = commits.map(|listed| listed.file.time).collect();
    other.retain(|listed| listed.file.action != Action::Savepoint || moved.contains(&listed.file.time));
    Ok(other)
}

/// Those of `wanted` that are in the table's history.
fn archived(scope: &Scope, wanted: BTreeSet<InstantKey>) -> Result<HashSet<InstantKey>> {
    let known = scope.memo.get("", || Ok((KnownArchived::default(), 0)))?;
    let mut known = locked(&known.0);
    let unknown = wanted.iter().find(|key| key.1 != Action::Savepoint && !known.contains(key));
    if let Some(&(since, _)) = unknown {
        History::of(&scope.storage, &scope.definition).visit(Some(since), &mut |instant| {
            known.extend(wanted.get(&instant.key()));
            Ok(())
        })?;
    }
    Ok(wanted.into_iter().filter(|key| known.contains(key)).collect())
}

/// The instants that a rollback or a restore has removed, or is removing.
fn undone(scope: &Scope, timeline: &Timeline) -> Result<HashSet<InstantTime>> {
    let mut undone = HashSet::new();
    for restore in timeline.of(Action::Restore) {
        let plan = restore.parsed(scope, State::Requested, |plan| Ok(RestorePlan::decode(plan).ok()))?;
        undone.extend(plan.iter().flat_map(|plan| &plan.instants_to_rollback).flat_map(|gone| gone.time()));
    }
    for rollback in timeline.of(Action::Rollback) {
        if rollback.is_completed() {
            let done =
                rollback.parsed(scope, State::Completed, |done| Ok(RollbackResult::decode(done).ok()))?;
            let times = done.iter().flat_map(|done| &done.commits_rollback);
            undone.extend(times.filter_map(|time| time.parse::<InstantTime>().ok()));
        } else {
            undone.extend(rollback_target(scope, rollback)?.filter(|target| !timeline.is_buried(*target)));
        }
    }
    Ok(undone)
}

/// The instant that a pending rollback names, if its plan can be parsed.
pub fn rollback_target(scope: &Scope, rollback: &Instant) -> Result<Option<InstantTime>> {
    let plan = rollback.read(scope, State::Requested)?;
    Ok(RollbackPlan::decode(&plan).and_then(|plan| plan.target()).ok())
}

impl Timeline {
    /// Whether `time` is a completed commit with others after it. When Java retries a killed upgrade, it can take
    /// a half-moved commit for a failed one and plan its rollback. It then refuses to run that plan.
    pub fn is_buried(&self, time: InstantTime) -> bool {
        self.find(time).is_some_and(Instant::is_completed) && self.commits().any(|later| later.time > time)
    }
}
