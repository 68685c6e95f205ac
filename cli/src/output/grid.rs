//! Aligned columns for people to read, printed as the rows arrive.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use unicode_width::UnicodeWidthStr;

use super::text::ColumnText;
use super::{Destination, RowWriter};
use crate::console::printable;
use crate::failure::Outcome;

/// The rows that are measured before any is printed.
const MEASURED_ROWS: usize = 1000;
/// A longer value is printed whole, but does not widen its column for every other row.
const MAX_WIDTH: usize = 80;

/// The side of its column that a value keeps to.
#[derive(Clone, Copy)]
pub enum Align {
    Left,
    Right,
}

/// Rows of text under a header. Each column is as wide as the widest value so far.
pub struct Grid {
    columns: Vec<(Align, usize)>,
    /// Present until it is printed.
    header: Option<Vec<String>>,
    rows: Vec<Vec<String>>,
}

impl Grid {
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Align)>) -> Self {
        let (header, columns) = columns
            .into_iter()
            .map(|(name, align)| (printable(name).into_owned(), (align, printable(name).width())))
            .unzip();
        Self { columns, header: Some(header), rows: Vec::new() }
    }

    pub fn push(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let row: Vec<_> = cells.into_iter().map(|cell| printable(cell.as_ref()).into_owned()).collect();
        for (cell, (_, width)) in row.iter().zip(&mut self.columns) {
            *width = cell.width().min(MAX_WIDTH).max(*width);
        }
        self.rows.push(row);
    }

    /// The lines that have not been rendered yet.
    pub fn render(&mut self) -> String {
        let rule = self.columns.iter().map(|(_, width)| "-".repeat(*width)).collect();
        let head = self.header.take().map(|header| [header, rule]);
        let mut text = String::new();
        for row in head.into_iter().flatten().chain(self.rows.drain(..)) {
            for (cell, (align, width)) in row.iter().zip(&self.columns) {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                text.extend(match align {
                    Align::Left => [cell, &padding, "  "],
                    Align::Right => [&padding, cell.as_str(), "  "],
                });
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }
}

/// Writes the rows of a scan as a grid.
pub(super) struct TableWriter<'a> {
    out: &'a mut Destination,
    grid: Grid,
}

impl<'a> TableWriter<'a> {
    pub fn new(schema: &Schema, out: &'a mut Destination) -> Self {
        let columns = schema.fields().iter().map(|field| {
            (field.name().as_str(), if field.data_type().is_numeric() { Align::Right } else { Align::Left })
        });
        Self { out, grid: Grid::new(columns) }
    }
}

impl RowWriter for TableWriter<'_> {
    fn write(&mut self, batch: &RecordBatch) -> Outcome {
        let mut columns = ColumnText::of(batch)?;
        for row in 0..batch.num_rows() {
            let cells = columns.iter_mut().map(|column| Ok(column.get(row)?.unwrap_or("NULL")));
            self.grid.push(cells.collect::<Outcome<Vec<_>>>()?);
            if self.grid.rows.len() >= MEASURED_ROWS {
                self.finish()?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Outcome {
        Ok(self.out.write_text(self.grid.render().as_bytes())?)
    }
}
