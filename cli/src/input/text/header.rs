//! Finds the delimiter and the header of a CSV file. The header is the line that names the table's key.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use lakewright::Result;

use super::blocks::{Block, Uncut};
use super::csv::{CsvRecords, Dialect, Header, Rows};
use super::value::quoted;
use super::{MAX_COLUMNS, TextOptions, at_line};
use crate::input::columns::{column_name, folded};
use crate::input::invalid;

/// In order of preference.
const DELIMITERS: [u8; 4] = *b",\t;|";

/// How far down the header is looked for.
const SAMPLE_ROWS: usize = 30;
const SAMPLE_BYTES: usize = 256 << 10;

/// A row near the top of the file, split at one of the delimiters.
struct Candidate {
    delimiter: u8,
    line: usize,
    is_first: bool,
    key_columns: usize,
    values: usize,
    /// Whether a space follows every delimiter, as in a file typed by hand.
    padded: bool,
}

/// Finds the header, and returns the rows that follow it in its block.
pub fn open_csv(text: &mut Uncut, options: &TextOptions, key: &[String]) -> Result<CsvRecords> {
    let best = likeliest_header(text.peek(SAMPLE_BYTES)?, options, key);
    let delimiter = best.as_ref().map_or(options.delimiter.unwrap_or(b','), |best| best.delimiter);
    let trim = options.trim || best.as_ref().is_some_and(|best| best.padded);
    let dialect = Dialect { delimiter, quoting: !options.no_quotes, trim };
    let line = options.header_line.or(best.as_ref().map(|best| best.line)).unwrap_or(1).max(1);
    let mut next_rows = || match text.cut(|text| dialect.end_of_rows(text))? {
        Some(block) => Ok(Rows::new(block, dialect)),
        None => Err(invalid(format!("there is no header on or below line {line}"))),
    };
    let mut rows = next_rows()?;

    let mut headings = options.header.clone();
    if headings.is_empty() || options.header_line.is_some() {
        while rows.line < line {
            if !rows.advance()? {
                rows = next_rows()?;
            }
        }
        if headings.is_empty() {
            headings = rows.cells()?.map(|(text, _)| text.to_owned()).collect();
        }
    }
    let names = column_names(&headings).map_err(|cause| at_line(rows.line.max(1), cause))?;
    let guessed = best.filter(|best| !best.is_first && options.header_line.is_none());
    Ok(CsvRecords { header: Arc::new(Header::at(&rows, names, guessed.map(|best| best.line))), rows })
}

fn likeliest_header(sample: &[u8], options: &TextOptions, key: &[String]) -> Option<Candidate> {
    let key: HashSet<_> = key.iter().map(|name| folded(name)).collect();
    let delimiters = options.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let may_be_header = |row: &Candidate| match options.header_line {
        Some(line) => row.line == line,
        None => row.is_first || (row.key_columns > 0 && options.header.is_empty()),
    };
    let rows = delimiters.iter().flat_map(|&delimiter| {
        candidates(sample, Dialect { delimiter, quoting: !options.no_quotes, trim: false }, &key)
    });
    rows.filter(may_be_header).min_by_key(|row| (Reverse(row.key_columns), Reverse(row.values), row.line))
}

/// Stops at a row that cannot be split: the real reading reports it, if this delimiter is the one.
fn candidates(sample: &[u8], dialect: Dialect, key: &HashSet<String>) -> Vec<Candidate> {
    let mut rows = Rows::new(Block { text: sample.to_vec(), line: 1, is_last: true }, dialect);
    let mut found = Vec::new();
    while found.len() < SAMPLE_ROWS && rows.advance().unwrap_or(false) {
        let Ok(cells) = rows.cells() else { break };
        let cells: Vec<_> = cells.map(|(text, _)| text).collect();
        let names: HashSet<_> = cells.iter().map(|text| folded(text)).collect();
        found.push(Candidate {
            delimiter: dialect.delimiter,
            line: rows.line,
            is_first: found.is_empty(),
            key_columns: key.intersection(&names).count(),
            values: cells.iter().filter(|text| !text.trim().is_empty()).count(),
            padded: cells.len() > 1 && cells.iter().skip(1).all(|text| text.starts_with(' ')),
        });
    }
    found
}

fn column_names(headings: &[String]) -> Result<Vec<String>, String> {
    if headings.len() > MAX_COLUMNS {
        return Err(format!("there may be at most {MAX_COLUMNS} columns"));
    }
    let mut seen = HashSet::new();
    let name = |heading: &String| match column_name(heading) {
        name if name.is_empty() || seen.insert(name.to_lowercase()) => Ok(name),
        _ => {
            Err(format!("the header names column {} twice; see --header-line and --header", quoted(heading)))
        }
    };
    headings.iter().map(name).collect()
}
