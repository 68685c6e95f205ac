//! A cursor pins its snapshot, its columns and its filter, and works in any process.

use std::time::Duration;

use lakewright::{ErrorKind, Mode, ScanOptions};

use crate::support::*;

/// Sixty rows in three partitions, with updates and deletes on top.
fn filled(kind: Kind, settings: &[(&str, &str)]) -> TestTable {
    let place = TestTable::new(kind, settings);
    place.upsert(&["a", "b", "c"].map(|part| rows(0..22, part, 1, "old")).concat());
    let deletes = rows(5..11, "b", 2, "").into_iter().map(Row::tombstone).collect();
    place.upsert(&[rows(0..15, "a", 2, "new"), deletes].concat());
    place
}

/// Commits that replace every file, often enough for cleaning and archival to catch up.
fn churn(place: &TestTable, commits: i64) {
    for ts in 10..10 + commits {
        place.upsert(&["a", "b", "c"].map(|part| rows(0..30, part, ts, "churn")).concat());
    }
}

#[test]
fn pages_of_any_size_give_each_row_once() {
    for kind in [Kind::COW, Kind::MOR] {
        let place = filled(kind, &[]);
        for page_size in [1, 7, 22, 59, 60, 61] {
            assert_eq!(
                scan_by_pages(&place.open(), &ScanOptions::default(), page_size).unwrap(),
                place.rows()
            );
        }
    }
}

#[test]
fn the_last_page_has_no_cursor_even_when_it_is_full() {
    let table = filled(Kind::MOR, &[]).open();
    assert_eq!(table.page(&ScanOptions::default(), 60).unwrap().cursor, None);
    assert_eq!(table.page(&filtered("value = 'new'"), 15).unwrap().cursor, None);
}

#[test]
fn a_cursor_alone_resumes_the_same_snapshot_whatever_is_committed_meanwhile() {
    for kind in Kind::ALL {
        let place = filled(kind, EAGER_SERVICES);
        let expected = scan(&place.open(), &filtered("id <> 1")).unwrap();
        let mut page = place.open().page(&filtered("id <> 1"), 20).unwrap();
        let mut found = rows_of(&page.rows);
        while let Some(cursor) = page.cursor {
            churn(&place, 6);
            // Each page renews the lease, so the whole read may take longer than one term.
            place.clock.advance(Duration::from_secs(8 * 60));
            churn(&place, 1);
            page = place.open().next_page(&cursor, 20).unwrap();
            found.extend(rows_of(&page.rows));
        }
        found.sort();
        assert_eq!(found, expected, "{kind:?}");
    }
}

#[test]
fn a_page_can_be_fetched_again_and_keeps_its_columns() {
    let table = filled(Kind::MOR, &[]).open();
    let options = ScanOptions { columns: Some(vec!["value".into(), "id".into()]), ..ScanOptions::default() };
    let first = table.page(&options, 10).unwrap();
    let [once, again] = [(); 2].map(|()| table.next_page(first.cursor.as_ref().unwrap(), 25).unwrap().rows);
    assert_eq!((once.schema(), once.num_rows()), (first.rows.schema(), 25));
    assert_eq!(once, again);
}

/// hudi#8584
#[test]
fn a_cursor_left_beyond_its_lease_expires_and_names_the_earliest_usable_instant() {
    for kind in Kind::ALL {
        let place = filled(kind, EAGER_SERVICES);
        let cursor = place.open().page(&ScanOptions::default(), 10).unwrap().cursor.unwrap();
        place.clock.advance(Duration::from_secs(3600));
        churn(&place, 9);
        let error = place.open().next_page(&cursor, 10).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Expired, "{kind:?}: {error}");
        assert_eq!(scan(&place.open(), &as_of(super::past::earliest_usable(&error))).unwrap().len(), 90);
    }
}

#[test]
fn a_running_scan_holds_off_cleaning_until_it_ends() {
    let place = filled(Kind::COW, EAGER_SERVICES);
    let (expected, first_files) = (place.rows(), place.data_files());
    let mut found = Vec::new();
    for rows in place.open().scan(&ScanOptions::default()).unwrap() {
        found.extend(rows_of(&rows.unwrap()));
        place.clock.advance(Duration::from_secs(6 * 60));
        churn(&place, 4);
    }
    found.sort();
    assert_eq!(found, expected);
    place.open().clean(Mode::Run).unwrap();
    assert_eq!(place.data_files().iter().find(|path| first_files.contains(path)), None);
}

#[test]
fn a_reader_that_may_not_write_still_pages() {
    let place = filled(Kind::MOR, &[]);
    let (table, client) = place.client();
    client.watch(|call, _| if call.is_write() { Err(Fault) } else { Ok(()) });
    assert_eq!(scan_by_pages(&table, &ScanOptions::default(), 25).unwrap(), place.rows());
}

#[test]
fn a_deep_page_costs_no_more_requests_than_the_first() {
    let place = TestTable::new(Kind::COW, &[]);
    place.upsert(&(0..30).flat_map(|part| rows(0..10, &part.to_string(), 1, "x")).collect::<Vec<_>>());
    let cursor = place.open().page(&ScanOptions::default(), 275).unwrap().cursor.unwrap();
    let ((first, first_client), (deep, deep_client)) = (place.client(), place.client());
    first.page(&ScanOptions::default(), 15).unwrap();
    deep.next_page(&cursor, 15).unwrap();
    let costs = [first_client, deep_client].map(|client| client.calls().len());
    assert!(costs[1] <= costs[0] + 4, "{costs:?}");
}

#[test]
fn a_cut_altered_or_foreign_cursor_is_refused() {
    let table = filled(Kind::COW, &[]).open();
    let cursor = table.page(&filtered("id > 0"), 10).unwrap().cursor.unwrap();
    let cut = (0..cursor.len()).map(|length| cursor[..length].to_owned());
    let altered = cursor.char_indices().map(|(at, old)| {
        format!("{}{}{}", &cursor[..at], if old == 'A' { 'z' } else { 'A' }, &cursor[at + 1..])
    });
    for bad in cut.chain(altered).chain(["é".repeat(50)]) {
        let error = table.next_page(&bad, 10).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains("cursor"),
            "{bad}: {error}"
        );
    }
    assert_eq!(table.page(&ScanOptions::default(), 0).unwrap_err().kind(), ErrorKind::InvalidInput);

    let folder = tempfile::tempdir().unwrap();
    let other = lakewright::Table::builder(folder.path().to_str().unwrap()).create(Kind::COW.spec()).unwrap();
    apply(&other, &Change::Upsert(rows(0..30, "a", 1, "other"))).unwrap();
    assert!(other.next_page(&cursor, 10).is_err());
}
