//! Encodes a meta column from its runs of equal values, at a cost that follows the runs and not the rows.

use std::collections::HashMap;

use bytes::{BufMut, Bytes};
use parquet::basic::{Compression, Encoding};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::chunk::Chunk;
use crate::error::Result;

/// A value, or null, and how many rows in a row have it.
pub type Run<'a> = (Option<&'a str>, usize);

/// The chunk of a nullable text column: a dictionary page and one data page, both uncompressed.
pub fn encode_runs(column: ColumnDescPtr, runs: &[Run]) -> Result<Chunk> {
    let rows: usize = runs.iter().map(|(_, length)| length).sum();
    let nulls: usize = runs.iter().filter(|(value, _)| value.is_none()).map(|(_, length)| length).sum();
    let (mut dictionary, mut indexes, mut index_runs) = (Vec::new(), HashMap::new(), Vec::new());
    for (value, length) in runs.iter().filter_map(|(value, length)| Some(((*value)?, *length))) {
        let next = indexes.len() as u32;
        let index = *indexes.entry(value).or_insert_with(|| {
            dictionary.put_u32_le(value.len() as u32);
            dictionary.put_slice(value.as_bytes());
            next
        });
        index_runs.push((index, length));
    }
    let levels = match nulls {
        0 => run_length_encode([(1, rows)], 1),
        _ => run_length_encode(runs.iter().map(|(value, length)| (value.is_some().into(), *length)), 1),
    };
    let mut data = [&(levels.len() as u32).to_le_bytes()[..], &levels].concat();
    let encoding = if indexes.is_empty() { Encoding::PLAIN } else { Encoding::RLE_DICTIONARY };
    let mut sink = TrackedWrite::new(Vec::new());
    let mut write = |page: Page| {
        let size = page.buffer().len();
        SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, size))
    };
    if !indexes.is_empty() {
        let bit_width = u32::BITS - (indexes.len() as u32).leading_zeros();
        data.push(bit_width as u8);
        data.extend(run_length_encode(index_runs, bit_width));
        let num_values = indexes.len() as u32;
        write(Page::DictionaryPage {
            buf: dictionary.into(),
            num_values,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        })?;
    }
    let page = write(Page::DataPage {
        buf: data.into(),
        num_values: rows as u32,
        encoding,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    })?;
    let bytes = Bytes::from(sink.into_inner()?);
    let bound = |value: Option<&&str>| value.map(|value| ByteArray::from(*value));
    let statistics = Statistics::byte_array(
        bound(indexes.keys().min()),
        bound(indexes.keys().max()),
        None,
        Some(nulls as u64),
        false,
    );
    let metadata = ColumnChunkMetaData::builder(column)
        .set_compression(Compression::UNCOMPRESSED)
        .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(bytes.len() as i64)
        .set_num_values(rows as i64)
        .set_dictionary_page_offset((page.offset > 0).then_some(0))
        .set_data_page_offset(page.offset as i64)
        .set_statistics(statistics)
        .build()?;
    // Java's reader skips pages only if every column says where its pages are.
    let mut offset_index = OffsetIndexBuilder::new();
    offset_index.append_row_count(rows as i64);
    offset_index.append_offset_and_size(page.offset as i64, page.bytes_written as i32);
    let close = ColumnCloseResult {
        bytes_written: bytes.len() as u64,
        rows_written: rows as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: Some(offset_index.build()),
    };
    Ok(Chunk::Bytes(bytes, Box::new(close)))
}

/// Parquet's hybrid encoding, with runs alone: twice the length as a varint, then the value in whole bytes.
fn run_length_encode(runs: impl IntoIterator<Item = (u32, usize)>, bit_width: u32) -> Vec<u8> {
    let mut encoded = Vec::new();
    for (value, length) in runs.into_iter().filter(|(_, length)| *length > 0) {
        // Avro's zigzag form of a length is that same varint.
        crate::format::avro_file::encode::long(length as i64, &mut encoded);
        encoded.put_uint_le(value.into(), bit_width.div_ceil(8) as usize);
    }
    encoded
}
