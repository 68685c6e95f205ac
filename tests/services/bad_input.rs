//! Each refusal names its cause and changes nothing.

use super::*;
use crate::support::{Verb, as_of, scan, since};

#[track_caller]
fn assert_refused<T: Debug>(
    place: &TestTable,
    work: impl FnOnce(&Table) -> Result<T>,
    kind: ErrorKind,
    phrase: &str,
) {
    let before = contents(place);
    assert_fails(work(&place.open()), kind, phrase);
    assert!(contents(place) == before, "the table was changed");
}

#[test]
fn a_time_in_the_future_or_before_the_history() {
    let place = untidy(Kind::MOR, NO_SERVICES);
    for options in [as_of("2999-01-01"), since("29990101000000000")] {
        assert_refused(&place, |table| scan(table, &options), ErrorKind::InvalidInput, "future");
    }
    let first = place.open().timeline().unwrap()[0].instant;
    assert_refused(&place, |table| scan(table, &as_of("2001-01-01")), ErrorKind::Expired, first.as_str());
}

#[test]
fn a_savepoint_or_a_restore_that_cannot_be_made() {
    let invalid = ErrorKind::InvalidInput;
    let savepoint = |at, comment: &str| {
        let comment = comment.to_owned();
        move |table: &Table| table.savepoint(at, &comment, Mode::Run)
    };
    let restore = |to| move |table: &Table| table.restore(to, Mode::Run);
    assert_refused(&TestTable::new(Kind::COW, &[]), savepoint(None, ""), invalid, "no commit");

    let place = untidy(Kind::COW, KEEP_LITTLE);
    let (table, nowhen) = (place.open(), "20200101000000000".parse().unwrap());
    let first = table.timeline().unwrap()[0].instant;
    assert_refused(&place, restore(None), invalid, "no savepoint");
    assert_refused(&place, restore(Some(first)), invalid, "no savepoint");
    assert_refused(&place, |table| table.delete_savepoint(first, Mode::Run), invalid, "no savepoint");
    assert_refused(&place, savepoint(Some(nowhen), ""), invalid, "no completed commit");
    assert_refused(&place, savepoint(None, &"x".repeat(5000)), invalid, "at most");
    table.clean(Mode::Run).unwrap();
    assert_refused(&place, savepoint(Some(first), ""), ErrorKind::Expired, "earliest usable");

    let older = table.savepoint(None, "", Mode::Run).unwrap().instant;
    update(&place, 3);
    let newer = table.savepoint(None, "", Mode::Run).unwrap().instant;
    assert_refused(&place, restore(Some(older)), invalid, newer.as_str());
    table.delete_savepoint(newer, Mode::Run).unwrap();
    let saved = place.data_files().into_iter().find(|path| path.contains(older.as_str())).unwrap();
    place.store.remove(&saved);
    assert_refused(&place, restore(None), ErrorKind::Corrupt, "is missing");
}

#[test]
fn a_rollback_of_what_has_not_failed() {
    let place = untidy(Kind::COW, NO_SERVICES);
    let roll_back = |instant| move |table: &Table| table.rollback(Some(instant), Mode::Run);
    let (done, nowhen) = (update(&place, 3), "20200101000000000".parse().unwrap());
    assert_refused(&place, roll_back(done), ErrorKind::InvalidInput, "restore a savepoint");
    assert_refused(&place, roll_back(nowhen), ErrorKind::InvalidInput, "no instant");
    let beating = die_while_writing(&place, rows(0..1, "b", 9, "lost"));
    assert_refused(&place, roll_back(beating), ErrorKind::Busy, "heartbeat is fresh");
}

#[test]
fn a_column_that_rows_cannot_be_sorted_by() {
    let place = untidy(Kind::COW, NO_SERVICES);
    place.open().schedule_clustering(&ClusterOptions::default()).unwrap();
    let options = ClusterOptions { sort_by: vec!["nope".into()] };
    assert_refused(&place, |table| table.cluster(&options, Mode::Run), ErrorKind::InvalidInput, "nope");
}

#[test]
fn a_plan_that_cannot_be_parsed() {
    let restore: Service = |table, mode| Ok(table.restore(None, mode)?.instants.len());
    for kind in kinds_for_long_tests().into_iter().filter(|kind| kind.0 == TableType::MergeOnRead) {
        let place = untidy(kind, KEEP_LITTLE);
        die_while_writing(&place, rows(0..1, "b", 9, "lost"));
        place.clock.advance(LAPSE);
        for (step, service) in [ROLL_BACK, COMPACT, CLUSTER, CLEAN, restore].into_iter().enumerate() {
            if step == 4 {
                place.open().savepoint(None, "", Mode::Run).unwrap();
                update(&place, 3);
            }
            let damaged = place.fork();
            let (table, client) = damaged.client();
            let stores_plan = |call: &Call| call.verb == Verb::Create && call.path.ends_with(".requested");
            client.crash_at(Moment::After, stores_plan);
            service(&table, Mode::Run).unwrap_err();
            damaged.clock.advance(LAPSE);
            let path = client.calls().into_iter().find(stores_plan).unwrap().path;
            let instant = path.rsplit('/').next().unwrap().split('.').next().unwrap();
            let plan = damaged.store.read(&path);
            for bytes in [plan.slice(..plan.len() - 30), plan.slice(..20), "no plan".into()] {
                damaged.store.write(&path, bytes);
                for mode in [Mode::DryRun, Mode::Run] {
                    assert_refused(&damaged, |table| service(table, mode), ErrorKind::Corrupt, instant);
                }
            }
            service(&place.open(), Mode::Run).unwrap();
        }
    }
}
