//! Compares the ordering values of two sets of rows.

use arrow::array::{DynComparator, RecordBatch, make_comparator};

use super::context::column;
use crate::error::Result;

pub struct Ordering(Vec<DynComparator>);

impl Ordering {
    /// By `columns`, in turn, with nulls lowest. With no columns, every pair ties.
    pub fn between(new: &RecordBatch, old: &RecordBatch, columns: &[String]) -> Result<Self> {
        let compare =
            |name: &String| Ok(make_comparator(column(new, name)?, column(old, name)?, Default::default())?);
        columns.iter().map(compare).collect::<Result<_>>().map(Self)
    }

    /// Whether the new row wins: a tie goes to it.
    pub fn wins(&self, new: usize, old: usize) -> bool {
        self.0
            .iter()
            .map(|compare| compare(new, old))
            .find(|order| order.is_ne())
            .is_none_or(|order| order.is_gt())
    }
}
