//! Writes a base file's [key directory](crate::format::key_directory), and searches with it.
//!
//! Keys that are stored in order need none, since the bounds of their pages lead to them.

use std::io::Write;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, make_comparator};
use arrow::compute::interleave;
use parquet::file::metadata::KeyValue;
use parquet::file::writer::SerializedFileWriter;

use super::keys::{KeyIndex, Keys};
use super::parquet_file::{ParquetFile, Part};
use crate::error::Result;
use crate::format::key_directory::{FOOTER_KEY, MAX_SECTION_ROWS, Section};

/// Fewer keys are read as quickly as a directory is.
const LEAST_SECTION_ROWS: usize = 4096;
const SAMPLED_KEYS: usize = 32;
/// With a sought key for fewer stored ones than this, most pages have to be read anyway.
const LEAST_ROWS_FOR_EACH_KEY: u64 = 400;

/// What the directory needs of one row group.
#[derive(Debug)]
pub struct KeyHashes {
    /// The column and its kind.
    keys: String,
    hashes: Vec<u32>,
}

impl KeyHashes {
    /// `None` if the `values` of the key column need no directory.
    pub fn of(column: &str, values: &[ArrayRef]) -> Result<Option<Self>> {
        if !are_scattered(values)? {
            return Ok(None);
        }
        let all = values.iter().map(Keys::of).collect::<Result<Vec<_>>>()?;
        let mut hashes = Vec::with_capacity(values.iter().map(|values| values.len()).sum());
        for (keys, values) in all.iter().zip(values) {
            hashes.extend((0..values.len()).map(|row| keys.lasting_hash(row)));
        }
        Ok(Some(Self { keys: describe(column, &all[0]), hashes }))
    }
}

/// Whether a sample of the keys is far from rising.
pub fn are_scattered(keys: &[ArrayRef]) -> Result<bool> {
    let step = keys.iter().map(|keys| keys.len()).sum::<usize>() / SAMPLED_KEYS;
    if step < SAMPLED_KEYS {
        return Ok(false);
    }
    let places = keys
        .iter()
        .enumerate()
        .flat_map(|(batch, keys)| (0..keys.len()).step_by(step).map(move |row| (batch, row)));
    let sample = interleave(&Vec::from_iter(keys.iter().map(AsRef::as_ref)), &Vec::from_iter(places))?;
    let compare = make_comparator(&sample, &sample, Default::default())?;
    let falls = (1..sample.len()).filter(|row| compare(row - 1, *row).is_gt()).count();
    Ok(falls > sample.len() / 8)
}

fn describe(column: &str, keys: &Keys) -> String {
    format!("{column} {}", if matches!(keys, Keys::Text(_)) { "text" } else { "integer" })
}

/// Another engine may copy a footer into a new file, so checksums cover the file's name.
fn subject(file_name: &str, keys: &str) -> String {
    format!("{file_name} {keys}")
}

/// Gathers the hashes of a file's row groups, and writes them out a section at a time.
#[derive(Default)]
pub struct DirectoryWriter {
    subject: String,
    sections: Vec<Section>,
    /// The hashes of the rows from `first_row` on.
    unwritten: Vec<u32>,
    first_row: u64,
}

impl DirectoryWriter {
    /// Call it after each row group of the file `name`.
    pub fn add<W: Write + Send>(
        &mut self,
        file: &mut SerializedFileWriter<W>,
        name: &str,
        rows: usize,
        hashes: Option<KeyHashes>,
    ) -> Result<()> {
        let Some(KeyHashes { keys, hashes }) = hashes else {
            self.write_section(file)?;
            self.first_row += rows as u64;
            return Ok(());
        };
        self.subject = subject(name, &keys);
        for hashes in hashes.chunks(MAX_SECTION_ROWS) {
            if self.unwritten.len() + hashes.len() > MAX_SECTION_ROWS {
                self.write_section(file)?;
            }
            self.unwritten.extend(hashes);
        }
        Ok(())
    }

    pub fn finish<W: Write + Send>(&mut self, file: &mut SerializedFileWriter<W>) -> Result<()> {
        self.write_section(file)?;
        if !self.sections.is_empty() {
            let sections = serde_json::to_string(&self.sections)?;
            file.append_key_value_metadata(KeyValue::new(FOOTER_KEY.to_owned(), sections));
        }
        Ok(())
    }

    fn write_section<W: Write + Send>(&mut self, file: &mut SerializedFileWriter<W>) -> Result<()> {
        if self.unwritten.len() >= LEAST_SECTION_ROWS
            && let Some((section, bytes)) =
                Section::encode(&self.subject, self.first_row, &self.unwritten, file.bytes_written() as u64)
        {
            file.write_all(&bytes)?;
            self.sections.push(section);
        }
        self.first_row += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(())
    }
}

impl ParquetFile {
    /// Whether the directory has any row of `part`.
    pub(super) fn lists_keys_of(&self, part: &Part) -> bool {
        self.sections()
            .iter()
            .any(|Section { rows, .. }| rows.start < part.rows.end && part.rows.start < rows.end)
    }

    /// Ordered ranges of rows, outside which the file has none of `keys`.
    pub(super) fn rows_that_may_hold(&self, keys: &KeyIndex) -> Result<Vec<Range<u64>>> {
        let subject = subject(self.name(), &describe(keys.column(), keys.keys()));
        let (mut rows, mut settled) = (Vec::new(), 0);
        for section in self.sections() {
            let pays =
                keys.distinct() as u64 * LEAST_ROWS_FOR_EACH_KEY <= section.rows.end - section.rows.start;
            if pays && let Some(found) = self.consult(&section, &subject, keys.lasting_hashes())? {
                rows.push(settled..section.rows.start);
                rows.extend(found);
                settled = section.rows.end;
            }
        }
        rows.push(settled..self.row_count());
        rows.retain(|rows| !rows.is_empty());
        Ok(rows)
    }

    /// `hashes` rise. `None` if the section cannot be trusted.
    fn consult(&self, section: &Section, subject: &str, hashes: &[u32]) -> Result<Option<Vec<Range<u64>>>> {
        let by_block = || hashes.chunk_by(|a, b| section.block_of(*a) == section.block_of(*b));
        let places: Vec<_> = by_block().map(|hashes| section.place_of(section.block_of(hashes[0]))).collect();
        let Some(blocks) = self.bytes_at(&places)? else { return Ok(None) };
        let found = by_block().zip(blocks).map(|(hashes, block)| section.rows_with(subject, hashes, &block));
        Ok(found.collect::<Option<Vec<_>>>().map(|found| {
            let mut found = found.concat();
            found.sort_unstable_by_key(|rows| rows.start);
            found.dedup();
            found
        }))
    }

    fn sections(&self) -> Vec<Section> {
        let mut pairs = self.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let listed = pairs.find(|pair| pair.key == FOOTER_KEY).and_then(|pair| pair.value.as_deref());
        let sections: Vec<Section> =
            listed.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let edges = sections.iter().flat_map(|section| [section.rows.start, section.rows.end]);
        if edges.chain([self.row_count()]).is_sorted() { sections } else { Vec::new() }
    }
}
