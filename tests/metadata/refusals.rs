//! An index that we cannot keep complete stops every change, until it is withdrawn.

use lakewright::{ErrorKind, Mode};

use super::{advertised, metadata_files};
use crate::support::{Change, Kind, TestTable, apply, assert_sound, row};

const DEFAULT_INDEXES: &str = "column_stats,files,partition_stats";

fn with_default_indexes() -> TestTable {
    let place = TestTable::new(Kind::COW, &[]);
    place.upsert(&[row(0, "a", 0, "first")]);
    assert_eq!(advertised(&place), "");
    place.builder(&place.store).conf("hoodie.metadata.enable", "true").open().unwrap().configure().unwrap();
    assert_eq!(advertised(&place), DEFAULT_INDEXES);
    place
}

#[test]
fn secondary_and_expression_indexes_are_refused_by_name_until_they_are_withdrawn() {
    for (name, kind) in
        [("secondary_index_by_value", "secondary index"), ("expr_index_by_day", "expression index")]
    {
        let place = with_default_indexes();
        let properties =
            String::from_utf8(place.store.read(&place.meta("hoodie.properties")).to_vec()).unwrap();
        place.store.write(
            &place.meta("hoodie.properties"),
            properties.replace(DEFAULT_INDEXES, &format!("{DEFAULT_INDEXES},{name}")),
        );
        place.store.write(&place.meta(&format!("metadata/{name}/index.hfile")), "content");
        let (table, before) = (place.open(), place.store.paths());
        let upsert = || apply(&table, &Change::Upsert(vec![row(1, "a", 1, "second")]));
        for error in
            [upsert().unwrap_err(), table.clean(Mode::Run).unwrap_err(), table.configure().unwrap_err()]
        {
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert!(error.to_string().contains(&format!("{kind} {name}")), "{error}");
        }
        assert_eq!((place.store.paths(), place.rows().len()), (before, 1));

        assert_eq!(table.withdraw_indexes().unwrap(), [name]);
        assert_eq!(advertised(&place), DEFAULT_INDEXES);
        assert!(!metadata_files(&place).iter().any(|path| path.contains(name)));
        upsert().unwrap();
        assert_sound(&table);
    }
}

#[test]
fn a_lost_metadata_table_stops_writes_until_it_is_withdrawn() {
    let place = with_default_indexes();
    metadata_files(&place).iter().for_each(|path| place.store.remove(path));
    let before = place.store.paths();
    let error = apply(&place.open(), &Change::Upsert(vec![row(1, "a", 1, "second")])).unwrap_err();
    assert!(error.to_string().contains("--withdraw-indexes"), "{error}");
    assert_eq!(place.store.paths(), before);

    let without = place.builder(&place.store).conf("hoodie.metadata.enable", "false").open().unwrap();
    assert_eq!(without.withdraw_indexes().unwrap().join(","), DEFAULT_INDEXES);
    place.upsert(&[row(1, "a", 1, "second")]);
    assert_eq!((advertised(&place), place.rows().len()), (String::new(), 2));
}

#[test]
fn a_writer_that_has_it_switched_off_still_maintains_it() {
    let place = with_default_indexes();
    let table = place.builder(&place.store).conf("hoodie.metadata.enable", "false").open().unwrap();
    apply(&table, &Change::Upsert(vec![row(1, "b", 1, "second")])).unwrap();
    assert_eq!(advertised(&place), DEFAULT_INDEXES);
    assert_sound(&table);
}
