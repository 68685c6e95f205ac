//! Works out a version change as plain data. A dry run reports it, and a real run refuses it or carries it out.

use super::report::{Blocker, UpgradeOptions, VersionChange};
use super::{keys, pending, steps, unfinalized};
use crate::error::{Error, ErrorKind, Result};
use crate::format::definition::{Definition, TableType};
use crate::format::merge_rule::MergeRule;
use crate::format::version::TableVersion;
use crate::lock::Scope;
use crate::snapshot::Snapshot;
use crate::timeline::Timeline;
use crate::timeline::history::History;

pub struct Plan {
    /// The properties to switch to.
    pub target: Definition,
    /// Whether Java has left the timeline half-moved.
    pub repairs: bool,
    /// Whether the version changes.
    pub switches: bool,
    /// Whether logs must be compacted first: versions from 6 differ in how they name and merge them.
    pub compacts: bool,
    /// Whether the timeline's layout changes.
    pub converts: bool,
    to: TableVersion,
    dry_run: bool,
    pub steps: Vec<String>,
    bytes_to_rewrite: u64,
    blockers: Vec<Blocker>,
    warnings: Vec<String>,
}

/// Refuses a table whose version we cannot change at all.
pub fn check_table(scope: &Scope) -> Result<()> {
    scope.check_changeable()?;
    MergeRule::of(&scope.definition).map(drop)
}

impl Plan {
    pub fn make(
        scope: &Scope,
        timeline: Timeline,
        to: TableVersion,
        options: &UpgradeOptions,
    ) -> Result<Self> {
        let from = scope.definition.version;
        let mut plan = Self {
            target: Definition::clone(&scope.definition),
            repairs: timeline.is_half_moved(scope),
            switches: from != to,
            compacts: from.max(to) > TableVersion::V6
                && scope.definition.table_type == TableType::MergeOnRead,
            converts: from.layout() != to.layout(),
            to,
            dry_run: options.dry_run,
            steps: Vec::new(),
            bytes_to_rewrite: 0,
            blockers: Vec::new(),
            warnings: Vec::new(),
        };
        if plan.repairs {
            let moved = timeline.strays(scope).count();
            plan.steps.push(format!("take back the {moved} instants that Java moved before it was stopped"));
        }
        if plan.repairs || plan.switches {
            plan.note_refusal(check_table(scope))?;
        }
        if plan.switches {
            plan.add_pending_work(scope, &timeline)?;
            let planned = plan.add_switch(scope, timeline);
            plan.note_refusal(planned)?;
        }
        if plan.rebuilds_metadata_table(scope) {
            plan.steps.insert(0, "take the metadata table out of use".into());
            plan.steps.push("build the metadata table again, in the new version".into());
        }
        if options.finalize && (plan.converts || unfinalized(scope)?.is_some()) {
            plan.steps.push("finalize: delete the second timeline and its savepoint".into());
        }
        Ok(plan)
    }

    /// Also after a repair, since Java changes the metadata table's version before the data table's.
    pub fn rebuilds_metadata_table(&self, scope: &Scope) -> bool {
        (self.switches || self.repairs) && scope.definition.has_metadata_table()
    }

    pub fn check_unblocked(&self) -> Result<()> {
        let messages: Vec<_> = self.blockers.iter().map(|blocker| blocker.message.as_str()).collect();
        self.blockers.first().map_or(Ok(()), |first| Err(Error::new(first.kind, messages.join("; also, "))))
    }

    pub fn report(&self, scope: &Scope) -> Result<VersionChange> {
        Ok(VersionChange {
            from: scope.definition.version,
            to: self.to,
            dry_run: self.dry_run,
            steps: self.steps.clone(),
            bytes_to_rewrite: self.bytes_to_rewrite,
            blockers: self.blockers.clone(),
            warnings: self.warnings.clone(),
            readable_by: steps::readable_by(self.to),
            verified_rows: None,
            unfinalized: unfinalized(scope)?,
        })
    }

    /// Keeps a refusal as a blocker, so that a dry run shows them all. Failing storage is no refusal.
    fn note_refusal<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::Busy
                ) =>
            {
                let blocker = Blocker { kind: error.kind(), message: error.to_string() };
                if !self.blockers.contains(&blocker) {
                    self.blockers.push(blocker);
                    self.blockers.sort_by_key(|blocker| blocker.kind == ErrorKind::Busy);
                }
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    fn add_pending_work(&mut self, scope: &Scope, timeline: &Timeline) -> Result<()> {
        for instant in timeline.pending() {
            let step = self.note_refusal(pending::step_for(scope, timeline, instant))?;
            self.steps.extend(step.flatten());
        }
        Ok(())
    }

    fn add_switch(&mut self, scope: &Scope, timeline: Timeline) -> Result<()> {
        let snapshot = Snapshot::of(scope, timeline)?;
        if self.compacts {
            let (slices, bytes) = pending::logged_slices(&snapshot)?;
            self.steps.extend((slices > 0).then(|| format!("compact the logs of {slices} file groups")));
            self.bytes_to_rewrite += bytes;
        }
        if self.converts {
            let timeline = scope.storage.list(&scope.definition.timeline_folder())?;
            let history = History::of(&scope.storage, &scope.definition).files()?;
            self.bytes_to_rewrite +=
                timeline.iter().filter(|file| !file.is_folder).map(|file| file.size).sum::<u64>();
            self.bytes_to_rewrite += history.iter().map(|(_, size)| size).sum::<u64>();
            if scope.settings.archival.beyond_savepoint {
                self.warnings.push(
                    "Java writers with hoodie.archive.beyond.savepoint=true archive past the savepoint that \
                     protects the second timeline; finalize before Java changes the version again"
                        .into(),
                );
            }
        }
        let versions = steps::between(scope.definition.version, self.to);
        self.steps.extend(versions.map(|step| format!("{} to {}: {}", step.from, step.to, step.about)));
        self.steps.push("switch: replace hoodie.properties".into());
        let (mut target, warnings) = steps::apply(&snapshot, self.to)?;
        self.warnings.extend(warnings);
        self.warnings.extend(keys::settle_spelling(&snapshot, &mut target)?);
        keys::check_buckets(&snapshot, &target)?;
        self.target = target;
        if self.blockers.is_empty() { pending::rehearse(&snapshot, self.compacts) } else { Ok(()) }
    }
}
