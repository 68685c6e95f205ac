//! Splits CSV text into rows of cells, and names the cells after the header.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use lakewright::{Error, Result};
use memchr::{memchr, memchr_iter, memchr3, memrchr2};

use super::blocks::{Block, line_breaks};
use super::value::{Value, quoted};
use super::{MAX_RECORD_BYTES, Record, at_line, too_long, utf8};

/// How the cells of a file are set apart.
#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// Whether quotes enclose cells, and are not just text.
    pub quoting: bool,
    /// Whether spaces outside quotes are dropped.
    pub trim: bool,
}

impl Dialect {
    /// Where the last whole row of `text` ends. It looks at quotes alone, so it is far quicker than [`Rows`].
    pub fn end_of_rows(self, text: &[u8]) -> Option<usize> {
        let opens_cell = |at: &usize| {
            let before = text[..*at].iter().rfind(|byte| !self.is_padding(**byte));
            self.quoting && before.is_none_or(|byte| self.ends_cell(*byte))
        };
        let (mut from, mut end) = (0, 0);
        loop {
            let open = memchr_iter(b'"', &text[from..]).map(|at| from + at).find(opens_cell);
            let outside = &text[from..open.unwrap_or(text.len())];
            end = memrchr2(b'\n', b'\r', outside).map_or(end, |at| from + at);
            let Some(close) = open.and_then(|open| closing_quote(text, open)) else { break };
            from = close + 1;
        }
        // The two bytes of one line break must stay together.
        Some(end - usize::from(text[..end].ends_with(b"\r") && text[end] == b'\n')).filter(|end| *end > 0)
    }

    fn ends_cell(self, byte: u8) -> bool {
        byte == self.delimiter || byte == b'\n' || byte == b'\r'
    }

    fn is_padding(self, byte: u8) -> bool {
        self.trim && byte == b' ' && self.delimiter != b' '
    }
}

/// The quotes inside a cell are doubled.
fn closing_quote(text: &[u8], open: usize) -> Option<usize> {
    let mut from = open + 1;
    loop {
        let quote = from + memchr(b'"', &text[from..])?;
        if text.get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        from = quote + 2;
    }
}

/// A cursor over the rows of CSV text. Libraries do not tell `""` from an empty cell, and join two rows at a quote
/// that is not closed where it should be.
pub struct Rows {
    text: Vec<u8>,
    dialect: Dialect,
    /// The line on which the current row starts.
    pub line: usize,
    next_line: usize,
    /// The current row's place in the text.
    row: Range<usize>,
    cells: Vec<Cell>,
}

struct Cell {
    /// From the start of the row.
    content: Range<usize>,
    in_quotes: bool,
}

impl Rows {
    pub fn new(Block { text, line, .. }: Block, dialect: Dialect) -> Self {
        Self { text, dialect, line: 0, next_line: line, row: 0..0, cells: Vec::new() }
    }

    /// Moves to the next row that has a value, and says whether there was one.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            let rest = &self.text[self.row.end..];
            let is_gap = |byte: u8| byte == b'\n' || byte == b'\r' || self.dialect.is_padding(byte);
            let Some(gap) = rest.iter().position(|byte| !is_gap(*byte)) else { return Ok(false) };
            self.next_line += line_breaks(&rest[..gap]);
            self.line = self.next_line;
            self.row = self.row.end + gap..self.row.end + gap;
            self.cells.clear();
            self.read_cell()?;
            while self.text.get(self.row.end) == Some(&self.dialect.delimiter) {
                if self.cells.len() * size_of::<Cell>() > MAX_RECORD_BYTES {
                    return Err(too_long(self.line));
                }
                self.row.end += 1;
                self.read_cell()?;
            }
            if !self.content().all(|byte| byte.is_ascii_whitespace()) {
                return Ok(true);
            }
        }
    }

    /// Extends the row to the end of its next cell.
    fn read_cell(&mut self) -> Result<()> {
        let (dialect, rest) = (self.dialect, &self.text[self.row.end..]);
        let start = self.row.end + rest.iter().take_while(|byte| dialect.is_padding(**byte)).count();
        let in_quotes = dialect.quoting && self.text.get(start) == Some(&b'"');
        let content = if in_quotes {
            let close =
                closing_quote(&self.text, start).ok_or_else(|| self.stray_quote("is never closed"))?;
            self.row.end = close + 1;
            if self.text.get(self.row.end).is_some_and(|byte| !dialect.ends_cell(*byte)) {
                return Err(self.stray_quote("is not closed at the end of its value"));
            }
            let inner = &mut self.text[start + 1..close];
            let is_plain = !inner.iter().fold(false, |any, byte| any | matches!(byte, b'"' | b'\n' | b'\r'));
            self.next_line += if is_plain { 0 } else { line_breaks(inner) };
            start + 1..start + 1 + if is_plain { inner.len() } else { undouble_quotes(inner) }
        } else {
            let length = memchr3(dialect.delimiter, b'\n', b'\r', &self.text[start..]);
            self.row.end = length.map_or(self.text.len(), |length| start + length);
            start..self.row.end
        };
        self.cells
            .push(Cell { content: content.start - self.row.start..content.end - self.row.start, in_quotes });
        Ok(())
    }

    fn stray_quote(&self, fault: &str) -> Error {
        let column = self.cells.len() + 1;
        at_line(
            self.line,
            format!(
                "column {column}: a quote {fault}; if quotes are just text in this file, give --no-quotes"
            ),
        )
    }

    /// The current row's cells, end to end.
    fn content(&self) -> impl Iterator<Item = u8> {
        self.cells.iter().flat_map(|cell| &self.text[self.row.clone()][cell.content.clone()]).copied()
    }

    fn all_in_quotes(&self) -> bool {
        self.cells.iter().all(|cell| cell.in_quotes)
    }

    /// The current row's cells, each with whether it stood in quotes.
    pub fn cells(&self) -> Result<impl Iterator<Item = (&str, bool)>> {
        let row = utf8(&self.text[self.row.clone()], self.line)?;
        Ok(self.cells.iter().map(move |cell| {
            let text = &row[cell.content.clone()];
            (if self.dialect.trim && !cell.in_quotes { text.trim_end() } else { text }, cell.in_quotes)
        }))
    }
}

/// Returns the new length. Spaces fill the rest, so that no part of a character is left there.
fn undouble_quotes(text: &mut [u8]) -> usize {
    let (mut read, mut written) = (0, 0);
    while let Some(&byte) = text.get(read) {
        text[written] = byte;
        (read, written) = (read + 1 + usize::from(byte == b'"'), written + 1);
    }
    text[written..].fill(b' ');
    written
}

/// What a file's rows are read by.
pub struct Header {
    pub dialect: Dialect,
    /// A name for each cell. An empty one is a column that must hold no values.
    names: Vec<String>,
    /// Its own text, if it stands in the file.
    content: Vec<u8>,
    in_quotes: bool,
    /// Its line, if there is text above it.
    pub skipped_to: Option<usize>,
}

impl Header {
    /// `rows` stands on the header, or before the first row if there is none.
    pub fn at(rows: &Rows, names: Vec<String>, skipped_to: Option<usize>) -> Self {
        let (content, in_quotes) = (rows.content().collect(), rows.all_in_quotes());
        Self { dialect: rows.dialect, names, content, in_quotes, skipped_to }
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|name| !name.is_empty())
    }
}

/// Rows below a header.
pub struct CsvRecords {
    pub rows: Rows,
    pub header: Arc<Header>,
}

impl CsvRecords {
    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        if !self.rows.advance()? {
            return Ok(None);
        }
        let (line, count, header) = (self.rows.line, self.rows.cells.len(), &*self.header);
        if header.names.len() > 1 && self.rows.content().eq(header.content.iter().copied()) {
            return Err(at_line(line, "the header stands here again; give the files one by one, not joined"));
        }
        if let Some(missing) = header.names.iter().skip(count).find(|name| !name.is_empty()) {
            let expected = header.names().count();
            return Err(at_line(
                line,
                format!("the row ends before column {missing}, with {count} of {expected} values"),
            ));
        }
        // A program that puts everything in quotes has no other way to write a null.
        let quotes_mean_text = !(header.in_quotes && self.rows.all_in_quotes());
        let mut members = Vec::with_capacity(count);
        for (position, (text, in_quotes)) in self.rows.cells()?.enumerate() {
            let is_null = text.is_empty() && !(in_quotes && quotes_mean_text);
            match header.names.get(position).filter(|name| !name.is_empty()) {
                Some(name) => {
                    members.push((Cow::from(name), if is_null { Value::Null } else { Value::Cell(text) }))
                }
                None if text.trim().is_empty() => {}
                None => return Err(at_line(line, unnamed(text, position))),
            }
        }
        Ok(Some(Record { line, members }))
    }
}

fn unnamed(text: &str, position: usize) -> String {
    format!(
        "column {} holds {} but has no name; put quotes around values that contain the delimiter, or see \
         --delimiter, --header-line and --header",
        position + 1,
        quoted(text)
    )
}
