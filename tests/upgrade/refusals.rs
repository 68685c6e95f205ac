//! What cannot be changed is refused by name, before the first change.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, TimestampMicrosecondArray};
use lakewright::TableVersion::{self, V4, V5, V6, V8, V9};
use lakewright::{ErrorKind, TableSpec, TableType, UpgradeOptions};
use lakewright_test_servers::Fixture;

use super::tables::{busy, change, from_java, set_properties, unconfigured};
use crate::support::{Kind, Moment, TestTable, Verb, columns, reader, row};

/// Both the real run and the dry run must name the cause, and neither may write.
#[track_caller]
fn assert_refused(place: &TestTable, to: TableVersion, kind: ErrorKind, cause: &str) {
    let (table, client) = place.client();
    let error = change(&table, to, &UpgradeOptions::default()).unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(cause), "{:?}: {error}", error.kind());
    let planned = change(&table, to, &UpgradeOptions { dry_run: true, ..Default::default() }).unwrap();
    assert!(planned.blockers.iter().any(|blocker| blocker.message.contains(cause)), "{planned}");
    assert_eq!(client.calls().into_iter().find(|call| call.is_write()), None);
}

#[test]
fn the_current_version_is_a_no_op_that_says_so() {
    let place = busy(Kind::MOR);
    let (table, client) = place.client();
    assert_eq!(
        table.upgrade(V9, &UpgradeOptions::default()).unwrap().to_string(),
        "already at version 9; nothing to do"
    );
    assert!(!client.calls().iter().any(|call| call.is_write()));
}

#[test]
fn a_target_in_the_wrong_direction_or_below_6_is_refused() {
    let table = TestTable::new(Kind(TableType::CopyOnWrite, V8), &[]).open();
    let options = UpgradeOptions::default();
    assert!(table.upgrade(V6, &options).unwrap_err().to_string().contains("downgrade"));
    assert!(table.downgrade(V9, &options).unwrap_err().to_string().contains("upgrade"));
    assert_eq!(table.downgrade(V5, &options).unwrap_err().kind(), ErrorKind::Unsupported);
    assert!("10".parse::<TableVersion>().unwrap_err().to_string().contains("version 10"));
}

#[test]
fn a_table_whose_writers_settings_are_unknown_is_refused() {
    assert_refused(
        &unconfigured(&Fixture::unpack("busy-cow-v6")),
        V9,
        ErrorKind::InvalidInput,
        "lakewright configure",
    );
}

#[test]
fn a_payload_that_we_cannot_apply_is_refused() {
    let place = from_java("busy-mor-v6");
    set_properties(&place, &[("hoodie.compaction.payload.class", "com.example.OurPayload")]);
    assert_refused(&place, V9, ErrorKind::Unsupported, "com.example.OurPayload");
}

#[test]
fn logs_that_we_cannot_compact_are_refused() {
    let place = from_java("busy-mor-v5");
    for path in place.data_files() {
        let mut log = place.store.read(&path).to_vec();
        if let Some(at) = log.windows(8).position(|bytes| bytes == b"HoodieKe") {
            log[at..at + 6].copy_from_slice(b"Custom");
            place.store.write(&path, log);
        }
    }
    assert_refused(&place, V9, ErrorKind::Unsupported, "CustomKey");
}

#[test]
fn a_recent_write_without_a_heartbeat_is_not_rolled_back() {
    let place = from_java("busy-cow-v6");
    let inflight = place.names_in("").into_iter().rfind(|name| name.ends_with("inflight")).unwrap();
    place.store.write(&place.meta(&inflight), "");
    assert_refused(&place, V9, ErrorKind::Busy, &format!("rollback --instant {}", &inflight[..17]));
}

/// hudi#13908
#[test]
fn pending_work_that_only_java_can_finish_is_refused() {
    for action in ["indexing", "logcompaction"] {
        let place = busy(Kind::MOR);
        place
            .store
            .write(&place.meta(&format!("timeline/20240102040405678.{action}.requested")), "Java's plan");
        assert_refused(&place, V6, ErrorKind::Unsupported, action);
    }
}

#[test]
fn what_the_target_cannot_express_is_refused() {
    let place = busy(Kind::COW);
    set_properties(&place, &[("hoodie.table.ordering.fields", "ts,id")]);
    assert_refused(&place, V8, ErrorKind::Unsupported, "one ordering field");

    let place = TestTable::of(TableSpec { key: vec!["id".into()], ..Default::default() }, &[]);
    let id: ArrayRef = Arc::new(Int64Array::from(vec![1]));
    let seen: ArrayRef = Arc::new(TimestampMicrosecondArray::from(vec![1]));
    place.open().upsert(reader(columns([("id", id), ("seen", seen)]))).unwrap();
    assert_refused(&place, V6, ErrorKind::Unsupported, "column seen");

    let place = TestTable::new(Kind::COW, &[]);
    set_properties(&place, &[("hoodie.timeline.path", "elsewhere")]);
    assert_refused(&place, V6, ErrorKind::Unsupported, "hoodie.timeline.path=elsewhere");
}

#[test]
fn the_old_null_partition_of_version_4_is_refused() {
    let place = TestTable::new(Kind(TableType::CopyOnWrite, V6), &[]);
    place.upsert(&[row(1, "default", 1, "had no partition")]);
    set_properties(&place, &[("hoodie.table.version", &V4.to_string())]);
    assert_refused(&place, V6, ErrorKind::Unsupported, "part=default");
}

#[test]
fn a_damaged_archive_fails_the_change_and_leaves_the_old_version() {
    let place = from_java("busy-cow-v6");
    let expected = place.rows();
    place.store.write(&place.meta("archived/.commits_.archive.1_1-0-1"), "not an archive");
    let error = place.open().upgrade(V9, &UpgradeOptions::default()).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Corrupt && error.to_string().contains(".commits_.archive.1"),
        "{error}"
    );
    assert_eq!((place.rows(), place.names_in("timeline/")), (expected, vec![]));
}

#[test]
fn verify_undoes_a_switch_after_which_the_rows_differ() {
    let place = busy(Kind(TableType::CopyOnWrite, V6));
    let expected = place.rows();
    let (table, client) = place.client();
    let saboteur = place.clone();
    client.stall_at(
        Moment::Before,
        |call| call.verb == Verb::Put && call.path.ends_with("hoodie.properties"),
        move || {
            let overwrite =
                saboteur.names_in("timeline/").into_iter().find(|name| name.ends_with(".replacecommit"));
            saboteur.store.write(&saboteur.meta(&format!("timeline/{}", overwrite.unwrap())), "");
        },
    );
    let error = table.upgrade(V9, &UpgradeOptions { verify: true, ..Default::default() }).unwrap_err();
    assert!(error.to_string().contains("back at version 6"), "{error}");
    assert_eq!((place.rows(), place.open().spec().unwrap().version), (expected, Some(V6)));
}
