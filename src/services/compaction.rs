//! Compaction: merges a slice's log files into a new base file of the same group.
//!
//! Writers go on meanwhile. The plan opens a new slice in each of its groups, and their logs join that one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Mode;
use super::executor::Initiative;
use super::rewrite::{self, Job, Plan, Rewritten, Until, partitions_of};
use crate::config::services::{CompactionTrigger, Inline};
use crate::error::{Result, bail, error};
use crate::format::commit::{CommitMetadata, WriteStat};
use crate::format::definition::TableType;
use crate::format::instant::{Action, InstantTime};
use crate::format::plans::compaction::CompactionOperation;
use crate::format::plans::{CompactionPlan, file_name_of};
use crate::format::schema::TableSchema;
use crate::lock::Scope;
use crate::slice::{FileSlice, TableContext};
use crate::snapshot::{FileGroup, Snapshot};
use crate::storage::if_present;
use crate::timeline::{Instant, Timeline};
use crate::txn::Pass;
use crate::write::Output;

const OPERATION: &str = "COMPACT";

/// Executes the pending plans, then compacts every slice that has logs.
pub fn run(scope: &Scope, mode: Mode) -> Result<Rewritten> {
    let mut report = finish_pending(scope, &Timeline::load(scope)?, Initiative::Asked, mode)?;
    start_everywhere(scope, mode.into(), &mut report)?;
    Ok(report)
}

/// Stores a plan for somebody else to execute. `None` if there is nothing to compact.
pub fn schedule(scope: &Scope) -> Result<Option<InstantTime>> {
    let mut report = Rewritten::nothing::<Compaction>(Mode::Run);
    start_everywhere(scope, Until::Stored, &mut report)?;
    Ok(report.instants.pop())
}

/// Executes the pending compactions on `timeline`.
pub fn finish_pending(
    scope: &Scope,
    timeline: &Timeline,
    initiative: Initiative,
    mode: Mode,
) -> Result<Rewritten> {
    rewrite::finish_pending::<Compaction>(scope, timeline, initiative, mode)
}

/// Compacts the partitions that have been given logs, if the trigger has fired.
pub fn compact_if_due(scope: &Scope, timeline: &Timeline) -> Result<()> {
    let until = match scope.settings.services.compaction.inline {
        Inline::Off => return Ok(()),
        Inline::Schedule => Until::Stored,
        Inline::Run => Until::Executed,
    };
    if until == Until::Executed
        && !finish_pending(scope, timeline, Initiative::Automatic, Mode::Run)?.instants.is_empty()
    {
        return Ok(());
    }
    let last = timeline.writes().rfind(|write| matches!(write.action, Action::Compaction | Action::Commit));
    let is_new = |commit: &&Instant| commit.completed.map(|done| done.0) > last.map(|last| last.time);
    let uncompacted: Vec<_> = timeline.of(Action::DeltaCommit).filter(is_new).collect();
    if !is_triggered(scope, last, &uncompacted) {
        return Ok(());
    }
    let mut partitions = BTreeSet::new();
    for commit in uncompacted {
        let Some(commit) = if_present(commit.commit(scope))? else { continue };
        let logged = commit.write_stats.iter().filter(|(_, stats)| stats.iter().any(WriteStat::is_log));
        partitions.extend(logged.map(|(partition, _)| partition.clone()));
    }
    if partitions.is_empty() {
        return Ok(());
    }
    let snapshot = Snapshot::of(scope, timeline.clone())?;
    let slices = snapshot.slices_in(&Vec::from_iter(partitions))?;
    let mut report = Rewritten::nothing::<Compaction>(Mode::Run);
    rewrite::start(&snapshot, slices, |slices| Compaction::of(scope, slices), until, &mut report)
}

fn is_triggered(scope: &Scope, last: Option<&Instant>, uncompacted: &[&Instant]) -> bool {
    let settings = &scope.settings.services.compaction;
    let by_commits = uncompacted.len() >= settings.delta_commits;
    let by_time = || {
        let since =
            last.or(uncompacted.first().copied()).and_then(|since| scope.settings.zone.time_of(since.time));
        since.is_some_and(|since| scope.clock.since(since) >= settings.delta_time)
    };
    match settings.trigger {
        CompactionTrigger::Commits => by_commits,
        CompactionTrigger::Time => by_time(),
        CompactionTrigger::Both => by_commits && by_time(),
        CompactionTrigger::Either => by_commits || by_time(),
    }
}

fn start_everywhere(scope: &Scope, until: Until, report: &mut Rewritten) -> Result<()> {
    if scope.definition.table_type == TableType::CopyOnWrite {
        return Ok(());
    }
    let snapshot = Snapshot::latest(scope)?;
    rewrite::start(&snapshot, snapshot.slices()?, |slices| Compaction::of(scope, slices), until, report)
}

/// One slice of a compaction, for another process.
#[derive(Serialize, Deserialize)]
struct Task {
    pass: Pass,
    schema: TableSchema,
    slice: FileSlice,
}

/// Compacts the slice of a [`Task`], and describes the new file.
pub fn run_task(scope: &Scope, task: &str) -> Result<String> {
    let Task { pass, schema, slice } =
        serde_json::from_str(task).map_err(|cause| error!(InvalidInput, "this is no task: {cause}"))?;
    let output = Output::of_task(&Arc::new(TableContext::new(scope, schema)?), pass)?;
    Ok(serde_json::to_string(&output.rewrite(&slice, scope.workers())?)?)
}

struct Compaction(Vec<FileSlice>);

impl Compaction {
    fn of(scope: &Scope, mut slices: Vec<FileSlice>) -> Self {
        let settings = &scope.settings.services.compaction;
        slices.retain(|slice| {
            slice.logs.len() >= settings.min_log_files.max(1) && slice.log_bytes() >= settings.min_log_bytes
        });
        Self(slices)
    }
}

impl Plan for Compaction {
    const SERVICE: Action = Action::Compaction;

    fn load(snapshot: &Snapshot, time: InstantTime, stored: &[u8]) -> Result<Self> {
        let plan = CompactionPlan::decode(stored)?;
        let groups = snapshot.groups_in(&partitions_of(plan.groups()))?;
        let groups: BTreeMap<_, _> =
            groups.iter().map(|group| ((&group.partition, &group.file_id), group)).collect();
        let input = |operation: &CompactionOperation| {
            let group = groups.get(&(&operation.partition_path, &operation.file_id));
            input_of(snapshot, time, operation, group.copied()).transpose()
        };
        plan.operations.iter().filter_map(input).collect::<Result<_>>().map(Self)
    }

    fn encode(&self, _: &Scope) -> Result<Vec<u8>> {
        CompactionPlan::new(self.0.iter().map(operation).collect()).encode()
    }

    fn slices(&self) -> impl Iterator<Item = &FileSlice> {
        self.0.iter()
    }

    fn write(&self, job: &Job) -> Result<CommitMetadata> {
        let write_stats = match &job.context.scope.host().executors {
            Some(executors) => job.delegate(|pass| {
                let task = |slice: &FileSlice| {
                    serde_json::to_string(&Task {
                        pass,
                        schema: job.context.schema.clone(),
                        slice: slice.clone(),
                    })
                };
                let answers = executors.run(self.0.iter().map(task).collect::<Result<_, _>>()?)?;
                let stats: Vec<WriteStat> = answers
                    .iter()
                    .flat_map(|answer| serde_json::from_str::<Vec<_>>(answer))
                    .flatten()
                    .collect();
                let written = stats.iter().map(|stat| (&*stat.partition_path, &*stat.file_id));
                if !written.eq(self.0.iter().map(rewrite::group_of)) {
                    bail!(InvalidInput, "the executors did not answer each task of the compaction, in order");
                }
                Ok(stats)
            })?,
            None => {
                let tasks = self.0.iter().map(|slice| (slice, slice.bytes())).collect();
                job.run(tasks, |slice, share| job.output.rewrite(slice, share.workers))?
            }
        };
        Ok(CommitMetadata {
            write_stats,
            operation: OPERATION.to_owned(),
            compacted: true,
            ..Default::default()
        })
    }
}

/// The group as it stood when the compaction at `time` was planned. `None` if nobody reads that any more.
fn input_of(
    snapshot: &Snapshot,
    time: InstantTime,
    operation: &CompactionOperation,
    group: Option<&FileGroup>,
) -> Result<Option<FileSlice>> {
    if operation.bootstrap_file_path.as_ref().is_some_and(|path| !path.is_empty()) {
        bail!(Unsupported, "the plan merges bootstrapped files, which Lakewright cannot read");
    }
    let was_rewritten =
        |group: &FileGroup| group.slices.iter().any(|slice| slice.base.is_some() && slice.instant > time);
    if snapshot.is_replaced(&operation.partition_path, &operation.file_id) || group.is_some_and(was_rewritten)
    {
        return Ok(None);
    }
    let mut group = group.cloned();
    group.iter_mut().for_each(|group| group.slices.retain(|slice| slice.instant < time));
    // Up to version 6 a plan may list the logs of failed writes, which a rollback is free to delete.
    let logs =
        operation.delta_file_paths.iter().filter(|_| snapshot.scope.definition.logs_are_named_for_commits());
    let stored: BTreeSet<_> = group
        .iter()
        .flat_map(|group| &group.slices)
        .flat_map(FileSlice::files)
        .map(|(name, _)| name)
        .collect();
    let mut needed = operation.data_file_path.iter().chain(logs).map(|path| file_name_of(path));
    if let Some(name) = needed.find(|name| !name.is_empty() && !stored.contains(name)) {
        bail!(Corrupt, "the plan needs the file {name} in {:?}, which is missing", operation.partition_path);
    }
    Ok(group.and_then(|group| group.current()))
}

fn operation(slice: &FileSlice) -> CompactionOperation {
    // Java's executor needs the size of the logs, and its strategies the rest.
    let megabytes = |bytes: u64| (bytes >> 20) as f64;
    let written = slice.base.as_ref().map_or(slice.bytes(), |base| base.size);
    let metrics = [
        ("TOTAL_LOG_FILES", slice.logs.len() as f64),
        ("TOTAL_LOG_FILES_SIZE", slice.log_bytes() as f64),
        ("TOTAL_IO_READ_MB", megabytes(slice.bytes())),
        ("TOTAL_IO_WRITE_MB", megabytes(written)),
        ("TOTAL_IO_MB", megabytes(slice.bytes() + written)),
    ];
    let metrics = metrics.map(|(name, value)| (name.to_owned(), value)).into();
    CompactionOperation { metrics, ..slice.compaction_operation() }
}
