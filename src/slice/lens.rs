//! Gives a file the table's columns where it does not store them under their names: Spark has renamed them since,
//! or has left them out because the folder or the key columns imply them. Most tables need none of this.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::FieldRef;

use super::context::{TableContext, column, with_nulls};
use crate::error::Result;
use crate::format::instant::InstantTime;
use crate::format::key::KeyEncoder;
use crate::format::schema::{ColumnHistory, RECORD_KEY, renamed};

#[derive(Debug, Clone)]
pub struct Lens {
    history: Option<Arc<ColumnHistory>>,
    commit: InstantTime,
    /// Partition columns, each with its one value.
    constants: Vec<(String, ArrayRef)>,
    /// Makes the record key from these columns.
    key: Option<(KeyEncoder, Vec<FieldRef>)>,
}

impl Lens {
    /// For what `commit` wrote in `partition`; `None` if that can be read as it is.
    pub fn of(context: &TableContext, partition: &str, commit: InstantTime) -> Result<Option<Self>> {
        let definition = &context.scope.definition;
        let history = context.schema.history().filter(|history| history.differs_at(commit)).cloned();
        let constants = match definition.drops_partition_columns() {
            true => context.partition_encoder.values(partition, context.schema.arrow())?,
            false => Vec::new(),
        };
        let derives_key =
            !definition.has_meta_columns() && context.key_column == RECORD_KEY && !definition.key.is_empty();
        let key =
            derives_key.then(|| context.fields(definition.key.iter().map(String::as_str))).transpose()?;
        let key = key.map(|fields| (context.key_encoder.clone(), fields));
        let is_needed = history.is_some() || !constants.is_empty() || key.is_some();
        Ok(is_needed.then_some(Self { history, commit, constants, key }))
    }

    /// The name under which the file holds a column; `None` if its values come from elsewhere.
    pub fn stored_name<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        match &self.history {
            _ if self.is_derived(name) => None,
            Some(history) => history.name_at(self.commit, name),
            None => Some(name),
        }
    }

    /// `read` gives the file's own columns, and nulls for those that it lacks.
    pub fn read(
        &self,
        fields: &[FieldRef],
        read: impl FnOnce(&[FieldRef]) -> Result<RecordBatch>,
    ) -> Result<RecordBatch> {
        let key = self.key.as_ref().filter(|_| fields.iter().any(|field| field.name() == RECORD_KEY));
        let mut needed = fields.to_vec();
        needed.extend(key.iter().flat_map(|(_, parts)| parts).filter(|part| !fields.contains(part)).cloned());
        let as_stored = |field: &FieldRef| {
            self.history.as_ref().map_or(field.clone(), |history| history.field_at(self.commit, field))
        };
        let stored: Vec<_> =
            needed.iter().filter(|field| !self.is_derived(field.name())).map(as_stored).collect();
        let stored = read(&stored)?;
        let count = stored.num_rows();
        let rows = with_nulls(&needed, count, |field| {
            match self.constants.iter().find(|(name, _)| name == field.name()) {
                Some((_, value)) => Ok(Some(take(value, &UInt32Array::from_value(0, count), None)?)),
                None if self.is_derived(field.name()) => Ok(None),
                None => renamed(column(&stored, as_stored(field).name())?, field.data_type()).map(Some),
            }
        })?;
        with_nulls(fields, count, |field| match key.filter(|_| field.name() == RECORD_KEY) {
            Some((encoder, _)) => Ok(Some(Arc::new(encoder.encode(&rows)?))),
            None => Ok(rows.column_by_name(field.name()).cloned()),
        })
    }

    fn is_derived(&self, name: &str) -> bool {
        (self.key.is_some() && name == RECORD_KEY) || self.constants.iter().any(|(column, _)| column == name)
    }
}
