//! Keys that are stored in no order are found through the directory in their file.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use fastrand::Rng;
use lakewright::{Mode, TableSpec};
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataReader};

use crate::support::*;

const STORED: i64 = 12_000;

fn shuffled(ids: Range<i64>) -> Vec<Row> {
    let mut rows = rows(ids, "a", 5, "old");
    Rng::with_seed(1).shuffle(&mut rows);
    rows
}

/// The path and footer of the newest base file.
fn base_file(place: &TestTable) -> (String, ParquetMetaData) {
    let paths = place.data_files().into_iter().filter(|path| path.ends_with(".parquet"));
    let path = paths.max_by_key(|path| path.rsplit('_').next().map(str::to_owned)).unwrap();
    let reader = ParquetMetaDataReader::new().with_page_index_policy(PageIndexPolicy::Optional);
    let footer = reader.parse_and_finish(&place.store.read(&path)).unwrap();
    (path, footer)
}

fn spoil(place: &TestTable, path: &str, range: Range<u64>) {
    let mut bytes = place.store.read(path).to_vec();
    bytes[range.start as usize..range.end as usize].fill(0xa5);
    place.store.write(path, bytes);
}

/// Leaves only the first page of a column readable.
fn spoil_later_pages(place: &TestTable, column: &str) {
    let (path, footer) = base_file(place);
    let chunks = footer.row_group(0).columns();
    let leaf = chunks.iter().position(|chunk| chunk.column_descr().name() == column).unwrap();
    let second_page = footer.page_index_for_row_group(0).page_locations(leaf).unwrap()[1].offset;
    let (start, size) = chunks[leaf].byte_range();
    spoil(place, &path, second_page as u64..start + size);
}

#[test]
fn a_search_for_one_key_reads_one_page_of_keys_also_after_a_rewrite() {
    let stored = shuffled(0..STORED);
    let (sought, other) = (stored[200].id, stored[9_000].id);
    for is_rewritten in [false, true] {
        let place = TestTable::new(Kind::MOR, NO_SERVICES);
        place.upsert(&stored);
        if is_rewritten {
            apply(&place.open(), &Change::Delete(stored[..100].to_vec())).unwrap();
            place.open().compact(Mode::Run).unwrap();
        }
        spoil_later_pages(&place, "id");
        let look_up = |id: i64| scan(&place.open(), &filtered(&format!("id = {id}")));
        assert_eq!(look_up(sought).unwrap(), [row(sought, "a", 5, "old")]);
        assert!(look_up(other).is_err());
        assert_eq!(place.upsert(&[row(sought, "a", 6, "new")]).updated, 1);
    }
}

#[test]
fn a_filter_on_every_column_of_a_composite_key_reads_one_page() {
    let place = TestTable::of(TableSpec { key: vec!["name".into(), "n".into()], ..Default::default() }, &[]);
    let ids = Vec::from_iter(shuffled(0..STORED).iter().map(|row| row.id));
    let names: ArrayRef = Arc::new(StringArray::from_iter_values(ids.iter().map(|id| format!("k{id}"))));
    let numbers = Arc::new(Int64Array::from_iter_values(ids.iter().map(|id| id % 7)));
    place.open().insert(reader(columns([("name", names), ("n", numbers)]))).unwrap();
    let count = |filter: String| scan_batch(&place.open(), &filtered(&filter)).map(|rows| rows.num_rows());
    let key = |id: i64| format!("name = 'k{id}' and n = {}", id % 7);
    for (filter, rows) in [
        (format!("({}) or ({})", key(3), key(4)), 2),
        (format!("not ({})", key(3)), STORED as usize - 1),
        ("name in ('k3', 'k10', 'k4') and n = 3".into(), 2),
        ("name = 'k3' and n = 4".into(), 0),
    ] {
        assert_eq!(count(filter.clone()).unwrap(), rows, "{filter}");
    }
    // Page bounds cannot tell where in the file this key is.
    let (path, footer) = base_file(&place);
    let (start, size) = footer.row_group(0).column(5).byte_range();
    spoil(&place, &path, start..start + size);
    assert_eq!(count("name = 'k5000x' and n = 1".into()).unwrap(), 0);
    assert!(count(key(5000)).is_err());
}

#[test]
fn a_damaged_directory_hides_no_key() {
    let place = TestTable::new(Kind::MOR, NO_SERVICES);
    place.upsert(&shuffled(0..STORED));
    let (path, footer) = base_file(&place);
    let (start, size) = footer.row_group(0).columns().last().unwrap().byte_range();
    // An entry takes four bytes.
    spoil(&place, &path, start + size..start + size + 4 * STORED as u64);
    assert_eq!(scan(&place.open(), &filtered("id = 77")).unwrap(), [row(77, "a", 5, "old")]);
    assert_eq!(place.upsert(&rows(70..80, "a", 6, "new")).updated, 10);
}

/// The row groups are small here, and a run of rising keys parts the directory into two sections.
#[test]
fn small_changes_and_look_ups_agree_with_the_model() {
    let settings =
        [("lakewright.memory.budget.bytes", "400000"), ("hoodie.compact.inline.max.delta.commits", "4")];
    for (seed, kind) in (0..if is_sweep() { 24 } else { 2 }).zip(Kind::ALL.into_iter().cycle()) {
        let (place, mut model, mut rng) =
            (TestTable::new(kind, &settings), Model::new(true), Rng::with_seed(seed));
        let load =
            [shuffled(0..9_000), rows(9_000..16_000, "a", 5, "old"), shuffled(16_000..25_000)].concat();
        let mut change = Change::Insert(load);
        for round in 0..7 {
            apply(&place.open(), &change).unwrap();
            model.apply(&change);
            let ids = Vec::from_iter((0..8).map(|_| rng.i64(-500..25_500)));
            let changed = input_of(&change).map(|(_, rows)| rows["id"].slice(0, 1)).unwrap();
            let changed = arrow::util::display::array_value_to_string(&changed, 0).unwrap().parse().unwrap();
            let sought = [&ids[..], &[changed]].concat();
            let filter = format!("id in {sought:?} and ts > 0").replace('[', "(").replace(']', ")");
            let mut expected = model.rows();
            expected.retain(|row| sought.contains(&row.id));
            let found = scan_by_pages(&place.open(), &filtered(&filter), 4).unwrap();
            assert_eq!(found, expected, "seed {seed}, round {round}");
            let rows = Vec::from_iter(ids.iter().map(|id| row(*id, "a", rng.i64(3..9), "new")));
            change = if rng.u8(..3) == 0 { Change::Delete(rows) } else { Change::Upsert(rows) };
        }
        assert!(place.rows() == model.rows(), "seed {seed}");
    }
}
