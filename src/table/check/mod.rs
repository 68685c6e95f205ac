//! Verifies a table from end to end: its timeline, its files and its keys. It repairs nothing.

mod files;
mod keys;

use std::fmt::{self, Display};

use serde::Serialize;

use super::Table;
use crate::error::{ErrorKind, Result};
use crate::format::instant::{Action, State};
use crate::format::plans::{RollbackPlan, clean_horizon};
use crate::lock::Scope;
use crate::metadata;
use crate::slice::FileSlice;
use crate::snapshot::{Lease, Snapshot, planned_groups};
use crate::timeline::{Instant, Timeline};

/// The most problems, and the most stray files, that a report lists.
const MAX_LISTED: usize = 1000;

/// What [`Table::check`] found.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Checked {
    /// The instants on the active timeline.
    pub instants: usize,
    /// The base and log files of the latest snapshot.
    pub files: usize,
    /// The rows that could be read.
    pub rows: u64,
    /// Damage, and keys that occur twice: at most 1,000 of them.
    pub problems: Vec<String>,
    /// Data files that belong to no commit, finished or pending, and that no reader sees yet: at most 1,000.
    pub stray_files: Vec<String>,
}

impl Table {
    /// Reads the whole timeline and every row of the latest snapshot, and reports what is wrong.
    ///
    /// It takes no lock and may run beside writers. An error means that the check itself could not finish.
    pub fn check(&self) -> Result<Checked> {
        let scope = self.scope()?;
        let timeline = Timeline::load(&scope)?;
        let mut checked = Checked { instants: timeline.instants().len(), ..Checked::default() };
        for instant in timeline.instants() {
            checked.unless_damaged(parse(&scope, instant))?;
        }
        let Some(snapshot) = checked.unless_damaged(Snapshot::of(&scope, timeline))? else {
            return Ok(checked);
        };
        let lease = Lease::take(&scope, &snapshot.id, scope.random.uuid().as_u64_pair().0);
        let Some(groups) = checked.unless_damaged(snapshot.groups_where(|_| true))? else {
            return Ok(checked);
        };
        let slices: Vec<FileSlice> = groups.iter().filter_map(|group| group.current()).collect();
        checked.files = slices.iter().flat_map(FileSlice::files).count();
        files::check(&snapshot, &slices, &mut checked)?;
        keys::check(&snapshot, &slices, &lease, &mut checked)?;
        let differences = checked.unless_damaged(metadata::differences(&scope))?;
        differences.into_iter().flatten().for_each(|difference| checked.report(difference));
        Ok(checked)
    }
}

/// Parses the file of `instant` that readers and writers depend on.
fn parse(scope: &Scope, instant: &Instant) -> Result<()> {
    let parsed = match (instant.action, instant.is_completed()) {
        (action, true) if action.writes_data() => instant.commit(scope).map(drop),
        (Action::Clean, completed) => {
            let state = if completed { State::Completed } else { State::Requested };
            instant.parsed(scope, state, |bytes| clean_horizon(bytes, state)).map(drop)
        }
        (Action::Rollback, false) => instant.parsed(scope, State::Requested, RollbackPlan::decode).map(drop),
        (_, false) => planned_groups(scope, instant).map(drop),
        (_, true) => Ok(()),
    };
    // Archival may have taken the instant since it was listed.
    crate::storage::if_present(parsed).map(drop)
}

impl Checked {
    /// Whether no problem was found. Stray files alone change no read, until archival passes their instant.
    pub fn is_sound(&self) -> bool {
        self.problems.is_empty()
    }

    fn report(&mut self, problem: String) {
        if self.problems.len() < MAX_LISTED && !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    /// Damage becomes a problem in the report, where any other error ends the check.
    fn unless_damaged<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::NotFound) => {
                self.report(error.to_string());
                Ok(None)
            }
            other => other.map(Some),
        }
    }
}

impl Display for Checked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for problem in &self.problems {
            writeln!(f, "problem: {problem}")?;
        }
        for path in &self.stray_files {
            writeln!(f, "stray file: {path}")?;
        }
        let verdict = if self.is_sound() { "the table is sound" } else { "the table has problems" };
        write!(
            f,
            "checked {} instants, {} files and {} rows: {verdict}",
            self.instants, self.files, self.rows
        )
    }
}
