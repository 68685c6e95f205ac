//! What a reader asks for, and the same with its times settled.

use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};
use crate::expr::Filter;
use crate::format::definition::{TableType, keys};
use crate::lock::Scope;
use crate::snapshot::{SnapshotId, Time, earliest_readable};
use crate::timeline::Timeline;

/// What to read. The default is every row and column of the latest snapshot.
#[derive(Debug, Clone, Default)]
pub struct ScanOptions {
    /// The columns, in this order. Names match in any letter case.
    pub columns: Option<Vec<String>>,
    /// Only the rows for which this is true.
    pub filter: Option<Filter>,
    /// The table as it stood at this time. With `since`, the end of the range.
    pub as_of: Option<Time>,
    /// Only the rows last written by a commit that completed after this time.
    pub since: Option<Time>,
    /// With `since`: also the rows deleted in the range, as they were, marked in `_hoodie_is_deleted`.
    pub with_deletes: bool,
    /// Base files alone. On a merge-on-read table, this leaves out what has not been compacted.
    pub read_optimized: bool,
    /// Puts the five `_hoodie_*` columns first.
    pub meta_columns: bool,
    /// At most this many rows.
    pub limit: Option<u64>,
}

/// A read whose answer can no longer change.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Query {
    pub snapshot: SnapshotId,
    pub since: Option<SnapshotId>,
    pub columns: Option<Vec<String>>,
    pub filter: Option<Filter>,
    pub with_deletes: bool,
    pub read_optimized: bool,
    pub meta_columns: bool,
    /// Whether a limit, or skipping the logs, may leave out rows of the snapshot.
    pub is_partial: bool,
}

impl Query {
    /// A partial read has none, since reading on from it would skip what it left out for good.
    pub fn checkpoint(&self) -> Option<String> {
        (!self.is_partial).then(|| self.snapshot.to_string())
    }
}

impl ScanOptions {
    /// `latest` is the snapshot of all of `timeline`.
    pub(super) fn settle(&self, scope: &Scope, timeline: &Timeline, latest: SnapshotId) -> Result<Query> {
        if self.with_deletes && self.since.is_none() {
            bail!(InvalidInput, "deleted rows can be read only since a time");
        }
        let skips_logs = self.read_optimized && scope.definition.table_type == TableType::MergeOnRead;
        if skips_logs && self.since.is_some() {
            bail!(
                InvalidInput,
                "a read since a time cannot be read-optimized: it would miss the changes in logs"
            );
        }
        if self.since.is_some() && scope.definition.flag(keys::META_FIELDS) == Some(false) {
            bail!(Unsupported, "the table has no meta columns, so it does not say when a row was written");
        }
        let snapshot = self.as_of.as_ref().map_or(Ok(latest), |time| time.resolve(scope, timeline))?;
        if snapshot.newest.is_none() && self.as_of.as_ref().is_some_and(|time| !time.is_checkpoint()) {
            match earliest_readable(scope, timeline)? {
                Some(earliest) => bail!(
                    Expired,
                    "that time is before the table's history, or has expired; the earliest usable instant is {earliest}"
                ),
                None => bail!(InvalidInput, "the table has no commit yet, so it has no past to read"),
            }
        }
        let since = self.since.as_ref().map(|time| time.resolve(scope, timeline)).transpose()?;
        if since.as_ref().is_some_and(|since| since.newest > snapshot.newest) {
            bail!(InvalidInput, "the start of the range is after its end");
        }
        let Self { columns, filter, with_deletes, read_optimized, meta_columns, .. } = self.clone();
        let is_partial = skips_logs || self.limit.is_some();
        Ok(Query { snapshot, since, columns, filter, with_deletes, read_optimized, meta_columns, is_partial })
    }
}
