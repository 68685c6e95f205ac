//! What file footers tell of a read, for an engine that has to order joins.

use arrow::array::AsArray;
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Field, Int64Type};

use super::plan::{Planned, ScanPlan};
use crate::error::Result;
use crate::slice::ParquetFile;

/// The size of a read, as far as the footers of its base files tell.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Estimate {
    /// The rows of those files.
    pub rows: u64,
    /// False if a filter or a log file may change that number.
    pub exact: bool,
    /// For each integer column of the result, how many values lie between its least and its greatest.
    pub spans: Vec<Option<u64>>,
}

impl ScanPlan {
    /// Reads no more than footers.
    pub fn estimate(&self) -> Result<Estimate> {
        let Planned { scope, query, splits, schema, .. } = &*self.planned;
        let bases = splits.iter().filter_map(|split| Some((&split.slice, split.slice.base.as_ref()?)));
        let files = scope.request_workers().map(bases, |(slice, base)| {
            let file = ParquetFile::open(scope, slice, base)?;
            let bounds: Vec<_> = schema.fields().iter().map(|field| integer_bounds(&file, field)).collect();
            Ok((file.row_count(), bounds))
        });
        let files = files.map_err(|error| self.planned.explain(error))?;
        let span = |column: usize| {
            let each = files.iter().filter_map(|(_, bounds)| bounds[column]);
            let (least, greatest) = each.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?;
            greatest.abs_diff(least).checked_add(1)
        };
        let is_plain = query.filter.is_none() && query.since.is_none() && self.limit.is_none();
        Ok(Estimate {
            rows: files.iter().map(|(rows, _)| rows).sum(),
            exact: is_plain && splits.iter().all(|split| split.slice.logs.is_empty()),
            spans: (0..schema.fields().len()).map(span).collect(),
        })
    }
}

fn integer_bounds(file: &ParquetFile, field: &Field) -> Option<(i64, i64)> {
    let stored = field.data_type().is_integer().then(|| file.statistics_of(field))??;
    let row_groups = file.metadata().row_groups();
    let least = cast(&stored.row_group_mins(row_groups).ok()?, &DataType::Int64).ok()?;
    let greatest = cast(&stored.row_group_maxes(row_groups).ok()?, &DataType::Int64).ok()?;
    min(least.as_primitive::<Int64Type>()).zip(max(greatest.as_primitive::<Int64Type>()))
}
