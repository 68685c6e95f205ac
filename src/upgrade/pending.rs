//! Pending work, which a version change finishes in the old version or is blocked by.
//!
//! Everything here runs the ordinary services. In the scope of the held lock, they cannot wait for it.

use std::sync::Arc;

use crate::error::{Result, bail};
use crate::format::instant::Action;
use crate::lock::Scope;
use crate::services::{Initiative, Mode, check_free, clean, cluster, compaction, rollback};
use crate::slice::{SliceReader, TableContext};
use crate::snapshot::Snapshot;
use crate::timeline::{Instant, Timeline};
use crate::txn::{Standing, is_write, standing};

/// Whether a writer or a service is known to be running.
pub fn has_live_work(scope: &Scope) -> Result<bool> {
    for pending in Timeline::list(scope)?.pending().filter(|pending| pending.action != Action::Savepoint) {
        if standing(scope, pending)? == Standing::Live {
            return Ok(true);
        }
    }
    Ok(false)
}

/// What will become of a pending instant, for people. It fails if the instant blocks the change.
pub fn step_for(scope: &Scope, timeline: &Timeline, pending: &Instant) -> Result<Option<String>> {
    let Instant { action, time, .. } = pending;
    match action {
        Action::Savepoint => return Ok(None),
        Action::Restore => bail!(Busy, "restore {time} has not finished; run `lakewright restore` again"),
        Action::Indexing | Action::LogCompaction => {
            bail!(Unsupported, "{action} {time} is pending, and only Java Hudi can finish it")
        }
        _ if timeline.rollback_of(scope, *time)?.is_some() => {}
        _ => check_free(scope, pending, Initiative::Asked)?,
    }
    let verb = if is_write(scope, pending)? { "roll back failed" } else { "finish pending" };
    Ok(Some(format!("{verb} {action} {time}")))
}

/// Rolls back failed writes, and executes pending plans.
pub fn finish(scope: &Scope) -> Result<()> {
    rollback::run(scope, None, Mode::Run)?;
    let timeline = Timeline::list(scope)?;
    clean::finish_pending(scope, &timeline, Initiative::Asked, Mode::Run)?;
    compaction::finish_pending(scope, &timeline, Initiative::Asked, Mode::Run)?;
    cluster::finish_pending(scope, &timeline, Initiative::Asked, Mode::Run)?;
    Ok(())
}

/// How many file slices have logs, and the bytes that compacting them reads.
pub fn logged_slices(snapshot: &Snapshot) -> Result<(usize, u64)> {
    let mut slices = snapshot.slices()?;
    slices.retain(|slice| !slice.logs.is_empty());
    Ok((slices.len(), slices.iter().flat_map(|slice| slice.files()).map(|(_, size)| size).sum()))
}

/// Reads the logs and the pending plans, so that what we cannot execute is refused before the first change.
pub fn rehearse(snapshot: &Snapshot, compacts: bool) -> Result<()> {
    let Snapshot { scope, timeline, .. } = snapshot;
    cluster::finish_pending(scope, timeline, Initiative::Asked, Mode::DryRun)?;
    let planned = compaction::finish_pending(scope, timeline, Initiative::Asked, Mode::DryRun)?;
    if !compacts && planned.instants.is_empty() {
        return Ok(());
    }
    compaction::run(scope, Mode::DryRun)?;
    let Some(schema) = snapshot.schema()? else { return Ok(()) };
    let context = Arc::new(TableContext::new(scope, schema)?);
    let logged = snapshot.slices()?.into_iter().filter(|slice| !slice.logs.is_empty());
    let read_logs = |slice| SliceReader::open(&context, &slice, &[], None).map(drop);
    scope.file_workers().map(logged.collect::<Vec<_>>(), read_logs).map(drop)
}

/// Compacts every log. One that stayed would be sliced or merged by another rule after the switch.
pub fn compact_all(scope: &Scope) -> Result<()> {
    compaction::run(scope, Mode::Run)?;
    match logged_slices(&Snapshot::of(scope, Timeline::list(scope)?)?)? {
        (0, _) => Ok(()),
        (left, _) => bail!(
            Busy,
            "{left} file groups got new logs while we held the lock, so a writer that takes no lock is at work; \
             the version is unchanged: stop that writer and run this again"
        ),
    }
}
