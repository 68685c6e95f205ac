//! Finds a snapshot's columns.

use std::sync::Arc;

use super::Snapshot;
use crate::error::{Result, Within, error};
use crate::format::commit::SCHEMA_KEY;
use crate::format::definition::keys;
use crate::format::instant::{Action, InstantTime};
use crate::format::schema::{ColumnHistory, HISTORY_FOLDER, NUMBERED_SCHEMA_KEY, TableSchema};
use crate::lock::Scope;
use crate::storage::{if_present, join};
use crate::timeline::Timeline;

/// Parses a table's Avro schema, or recalls it.
pub fn parse_schema(scope: &Scope, json: &str) -> Result<TableSchema> {
    scope.memo.get(json, || Ok((TableSchema::from_avro(json)?, json.len()))).map(Arc::unwrap_or_clone)
}

impl Snapshot {
    /// The table's columns; `None` before the first write.
    pub fn schema(&self) -> Result<Option<TableSchema>> {
        // A service records the schema of when it was planned, so any write knows better.
        let (writes, services): (Vec<_>, Vec<_>) = self
            .commits()
            .partition(|commit| !matches!(commit.requested_as, Action::Compaction | Action::Clustering));
        let later = self
            .timeline
            .commits()
            .filter(|commit| !self.id.contains(commit.time) && self.id.newest.is_some());
        let mut is_stale = false;
        for commit in writes.into_iter().chain(services).chain(later) {
            let Some(metadata) = if_present(commit.commit(&self.scope))? else {
                is_stale = true;
                continue;
            };
            let json = |key| metadata.extra.get(key).filter(|json| json.starts_with('{'));
            let Some(avro) = json(SCHEMA_KEY) else { continue };
            let schema =
                parse_schema(&self.scope, avro).and_then(|schema| self.with_partition_columns(schema));
            let schema = schema.within(format_args!("the schema of commit {}", commit.time))?;
            return Ok(Some(match json(NUMBERED_SCHEMA_KEY) {
                Some(numbered) => schema.with_history(self.column_history(numbered)?),
                None => schema,
            }));
        }
        // A table whose commits were all archived a moment ago must not pass for one that has no columns.
        match is_stale.then(|| Timeline::load(&self.scope)).transpose()? {
            Some(now) if now.instants() != self.timeline.instants() => {
                Self::at(&self.scope, now, self.id.clone())?.schema()
            }
            _ => self.created_schema(),
        }
    }

    fn created_schema(&self) -> Result<Option<TableSchema>> {
        self.scope.definition.get(keys::CREATE_SCHEMA).map(|json| parse_schema(&self.scope, json)).transpose()
    }

    /// A commit may leave out the partition columns that its files do. As in Java, they are then text, unless the
    /// table was declared with other types.
    fn with_partition_columns(&self, schema: TableSchema) -> Result<TableSchema> {
        use arrow::datatypes::{DataType, Field};
        let definition = &self.scope.definition;
        if !definition.drops_partition_columns() {
            return Ok(schema);
        }
        let created = self.created_schema()?;
        let field = |name: &String| {
            let declared = created.as_ref().and_then(|created| created.arrow().field_with_name(name).ok());
            declared.cloned().unwrap_or(Field::new(name, DataType::Utf8, true))
        };
        schema.grown_for(&definition.partition_by.iter().map(field).collect(), definition)
    }

    fn column_history(&self, numbered: &str) -> Result<Arc<ColumnHistory>> {
        let is_committed = |name: &String| {
            let time = name.strip_suffix(".schemacommit").and_then(|stem| stem.split('_').next());
            time.and_then(|time| time.parse::<InstantTime>().ok())
                .is_some_and(|time| self.timeline.is_committed(time))
        };
        let newest = self.scope.storage.list_names(HISTORY_FOLDER)?.into_iter().filter(is_committed).max();
        let newest = newest
            .ok_or_else(|| error!(Corrupt, "{HISTORY_FOLDER} lacks the history of the table's schema"))?;
        self.scope.memo.get(&format!("{newest} {numbered}"), || {
            let history = self.scope.storage.read(&join(HISTORY_FOLDER, &newest))?;
            Ok((ColumnHistory::parse(numbered, &history)?, history.len()))
        })
    }
}
