//! A digest of a table's rows, by which `verify` compares them before and after a version change.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use twox_hash::XxHash64;

use crate::error::Result;
use crate::lock::Scope;
use crate::read::slice_rows;
use crate::slice::TableContext;
use crate::snapshot::Snapshot;

/// The same for the same rows, in whatever order and files.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Digest {
    pub rows: u64,
    sum_of_hashes: u64,
}

impl Digest {
    /// Reads the latest snapshot: every column, and each row's key and commit time.
    pub fn of(scope: &Scope) -> Result<Self> {
        let snapshot = Snapshot::latest(scope)?;
        let Some(schema) = snapshot.schema()? else { return Ok(Self::default()) };
        let context = Arc::new(TableContext::new(scope, schema)?);
        let of_slice = |slice| {
            slice_rows(&context, slice)?
                .try_fold(Self::default(), |all, rows| Ok(all.and(Self::of_rows(&rows?)?)))
        };
        let digests = scope.workers().map(&snapshot.slices()?, of_slice)?;
        Ok(digests.into_iter().fold(Self::default(), Self::and))
    }

    fn of_rows(rows: &RecordBatch) -> Result<Self> {
        let fields = rows.columns().iter().map(|column| SortField::new(column.data_type().clone())).collect();
        let encoded = RowConverter::new(fields)?.convert_columns(rows.columns())?;
        let hashes = encoded.iter().map(|row| XxHash64::oneshot(0, row.data()));
        Ok(Self { rows: rows.num_rows() as u64, sum_of_hashes: hashes.fold(0, u64::wrapping_add) })
    }

    fn and(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            sum_of_hashes: self.sum_of_hashes.wrapping_add(other.sum_of_hashes),
        }
    }
}
