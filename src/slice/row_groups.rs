//! Cuts rows into row groups: the unit that is encoded on one thread, and that a later rewrite can copy.

use arrow::array::{Array, RecordBatch};

use crate::error::Result;

pub const ROW_GROUP_ROWS: usize = 128 << 10;

/// The bytes of these rows, not of the buffers that they may share with others.
pub fn slice_bytes(rows: &RecordBatch) -> usize {
    rows.columns().iter().map(|values| values.to_data().get_slice_memory_size().unwrap_or_default()).sum()
}

/// Cuts a stream of batches into row groups.
pub struct RowGroups<I> {
    batches: I,
    max_bytes: usize,
    /// Rows that did not fit the last group, and the bytes of each.
    left_over: Option<(RecordBatch, usize)>,
}

impl<I: Iterator<Item = Result<RecordBatch>>> RowGroups<I> {
    pub fn of(batches: I, max_bytes: usize) -> Self {
        Self { batches, max_bytes, left_over: None }
    }
}

impl<I: Iterator<Item = Result<RecordBatch>>> Iterator for RowGroups<I> {
    type Item = Result<Vec<RecordBatch>>;

    fn next(&mut self) -> Option<Self::Item> {
        let (mut group, mut rows, mut bytes) = (Vec::new(), 0, 0);
        loop {
            let (batch, row_bytes) = match self
                .left_over
                .take()
                .map(Ok)
                .or_else(|| self.batches.next().map(|batch| batch.map(with_row_bytes)))
            {
                Some(Ok(next)) => next,
                Some(Err(error)) => return Some(Err(error)),
                None => return (rows > 0).then_some(Ok(group)),
            };
            let room = (self.max_bytes.saturating_sub(bytes) / row_bytes)
                .min(ROW_GROUP_ROWS - rows)
                .max(usize::from(rows == 0));
            let taken = room.min(batch.num_rows());
            group.extend((taken > 0).then(|| batch.slice(0, taken)));
            (rows, bytes) = (rows + taken, bytes + taken * row_bytes);
            if taken < batch.num_rows() {
                self.left_over = Some((batch.slice(taken, batch.num_rows() - taken), row_bytes));
                return Some(Ok(group));
            }
        }
    }
}

fn with_row_bytes(batch: RecordBatch) -> (RecordBatch, usize) {
    let row_bytes = slice_bytes(&batch).div_ceil(batch.num_rows().max(1)).max(1);
    (batch, row_bytes)
}
