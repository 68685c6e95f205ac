//! Rows as CSV. A null is an empty cell, and empty text is `""`.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;

use super::text::ColumnText;

/// With `exact`, text that a spreadsheet would run as a formula is left alone.
pub(super) fn header(schema: &Schema, exact: bool) -> Vec<u8> {
    let mut lines = Lines { exact, text: Vec::new() };
    schema.fields().iter().for_each(|field| lines.push_cell(Some(field.name()), true));
    lines.end_row();
    lines.text
}

pub(super) fn lines(batch: &RecordBatch, exact: bool) -> Result<Vec<u8>, ArrowError> {
    let (mut lines, mut columns) = (Lines { exact, text: Vec::new() }, ColumnText::of(batch)?);
    for row in 0..batch.num_rows() {
        for column in &mut columns {
            let is_text = column.is_text();
            lines.push_cell(column.get(row)?, is_text);
        }
        lines.end_row();
    }
    Ok(lines.text)
}

struct Lines {
    exact: bool,
    text: Vec<u8>,
}

impl Lines {
    fn push_cell(&mut self, cell: Option<&str>, is_text: bool) {
        match cell {
            Some(cell) if is_text && !self.exact && is_formula(cell) => self.push_quoted("'", cell),
            Some(cell) if needs_quotes(cell) => self.push_quoted("", cell),
            Some(cell) => self.text.extend_from_slice(cell.as_bytes()),
            None => {}
        }
        self.text.push(b',');
    }

    fn push_quoted(&mut self, prefix: &str, cell: &str) {
        self.text.push(b'"');
        self.text.extend_from_slice(prefix.as_bytes());
        for piece in cell.split_inclusive('"') {
            self.text.extend_from_slice(piece.as_bytes());
            self.text.extend(piece.ends_with('"').then_some(b'"'));
        }
        self.text.push(b'"');
    }

    fn end_row(&mut self) {
        self.text.pop_if(|last| *last == b',');
        self.text.push(b'\n');
    }
}

/// Whether a spreadsheet could take the text for a formula. An apostrophe before it prevents that.
fn is_formula(text: &str) -> bool {
    text.starts_with(['\t', '\r'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

/// Spreadsheets also split at semicolons and tabs, and some readers drop spaces that are not in quotes.
fn needs_quotes(text: &str) -> bool {
    let is_special = |byte| matches!(byte, b',' | b'"' | b'\n' | b'\r' | b';' | b'\t');
    text.is_empty() || text.starts_with(' ') || text.ends_with(' ') || text.bytes().any(is_special)
}
