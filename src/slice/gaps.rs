//! Partial updates: a row that wins takes the cells that it leaves open from the row that it beats.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::DataType;

use super::context::batch_of;
use crate::error::Result;
use crate::format::payload::Gaps;

/// Two rows with one key.
#[derive(Debug, Clone, Copy)]
pub struct Meeting {
    pub winner: u32,
    pub loser: u32,
}

impl Meeting {
    pub fn of(later: usize, earlier: usize, later_wins: bool) -> Self {
        let (winner, loser) = if later_wins { (later, earlier) } else { (earlier, later) };
        Self { winner: winner as u32, loser: loser as u32 }
    }
}

/// Which of `values` are gaps under `rule`.
pub fn gaps_in(rule: Option<&Gaps>, values: &ArrayRef) -> BooleanBuffer {
    let marked = |is_marked: &dyn Fn(usize) -> bool| {
        BooleanBuffer::collect_bool(values.len(), |row| values.is_valid(row) && is_marked(row))
    };
    match (rule, values.data_type()) {
        (Some(Gaps::Nulls), _) if let Some(nulls) = values.nulls() => !nulls.inner(),
        (Some(Gaps::Marked(mark)), DataType::Utf8) => {
            let texts = values.as_string::<i32>();
            marked(&|row| texts.value(row) == mark)
        }
        (Some(Gaps::Marked(mark)), DataType::Binary) => {
            let bytes = values.as_binary::<i32>();
            marked(&|row| bytes.value(row) == mark.as_bytes())
        }
        _ => BooleanBuffer::new_unset(values.len()),
    }
}

/// One column after `meetings`, in their order, and the gaps that remain in it.
pub fn fill_column(
    values: &ArrayRef,
    gaps: BooleanBuffer,
    meetings: &[Meeting],
) -> Result<(ArrayRef, BooleanBuffer)> {
    if meetings.is_empty() || gaps.count_set_bits() == 0 {
        return Ok((values.clone(), gaps));
    }
    let mut sources: Vec<_> = (0..values.len() as u32).collect();
    for Meeting { winner, loser } in meetings {
        if gaps.value(sources[*winner as usize] as usize) {
            sources[*winner as usize] = sources[*loser as usize];
        }
    }
    let remaining = BooleanBuffer::collect_bool(sources.len(), |row| gaps.value(sources[row] as usize));
    Ok((take(values, &UInt32Array::from(sources), None)?, remaining))
}

/// `rows` after `meetings`.
pub fn fill_rows(rule: Option<&Gaps>, rows: &RecordBatch, meetings: &[Meeting]) -> Result<RecordBatch> {
    let fill = |values| Ok(fill_column(values, gaps_in(rule, values), meetings)?.0);
    batch_of(
        rows.schema_ref().fields(),
        rows.columns().iter().map(fill).collect::<Result<_>>()?,
        rows.num_rows(),
    )
}
