//! An upsert reads and encodes no more than it must.

use parquet::basic::Compression;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};

use crate::support::*;

fn chunks(place: &TestTable, path: &str) -> Vec<ColumnChunkMetaData> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(&place.store.read(path)).unwrap();
    footer.row_group(0).columns().to_vec()
}

/// Makes every column unreadable but those that are `spared`.
fn spoil(place: &TestTable, path: &str, spared: &[&str]) {
    let mut bytes = place.store.read(path).to_vec();
    for chunk in chunks(place, path).iter().filter(|chunk| !spared.contains(&chunk.column_descr().name())) {
        let (start, size) = chunk.byte_range();
        bytes[start as usize..][..size as usize].fill(0xff);
    }
    place.store.write(path, bytes);
}

#[test]
fn keys_are_found_by_key_and_ordering_columns_alone_and_only_in_files_whose_range_holds_them() {
    let place = TestTable::new(Kind::MOR, &[NO_SERVICES[0], ("hoodie.parquet.small.file.limit", "0")]);
    place.upsert(&rows(0..100, "a", 1, "old"));
    spoil(&place, &place.data_files()[0], &[]);
    let out_of_range = place.data_files();
    place.upsert(&rows(100..200, "a", 1, "old"));
    let in_range = place.data_files().into_iter().find(|path| !out_of_range.contains(path)).unwrap();
    spoil(&place, &in_range, &["id", "ts"]);

    let summary = place.upsert(&[row(150, "a", 2, "new"), row(151, "a", 0, "late")]);
    assert_eq!((summary.inserted, summary.updated, summary.ignored), (0, 1, 1));
    assert!(apply(&place.open(), &Change::Upsert(vec![row(50, "a", 2, "new")])).is_err());
}

/// A chunk that is copied keeps the codec that it had.
#[test]
fn a_rewrite_copies_the_columns_whose_values_stay() {
    const CODEC: &str = "hoodie.parquet.compression.codec";
    let place = TestTable::new(Kind::COW, &[NO_SERVICES[0], (CODEC, "snappy")]);
    place.upsert(&rows(0..100, "a", 1, "same"));
    let place = place.with_settings(&[(CODEC, "zstd")]);
    let instant = place.upsert(&[row(7, "a", 2, "same")]).instant.unwrap();
    let rewritten = place.data_files().into_iter().find(|path| path.contains(instant.as_str())).unwrap();
    let mut copied = chunks(&place, &rewritten);
    copied.retain(|chunk| chunk.compression() == Compression::SNAPPY);
    let names: Vec<_> = copied.iter().map(|chunk| chunk.column_descr().name()).collect();
    assert_eq!(names, ["_hoodie_record_key", "id", "part", "value"]);
}
