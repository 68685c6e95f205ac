//! A plan has one executor at a time, and an abandoned one is resumed.

use lakewright::{ErrorKind, Mode, Progress};

use super::*;
use crate::support::{EAGER_SERVICES, assert_sound};

/// A table on which each service in turn has work, with the services that the kind has.
fn with_work_for_all(kind: Kind) -> (TestTable, Vec<Service>) {
    let place = untidy(kind, KEEP_LITTLE);
    die_while_writing(&place, rows(0..1, "b", 9, "lost"));
    place.clock.advance(LAPSE);
    let compact = (kind.0 == TableType::MergeOnRead).then_some(COMPACT);
    (place, [ROLL_BACK].into_iter().chain(compact).chain([CLUSTER, CLEAN, ARCHIVE]).collect())
}

#[test]
fn a_dry_run_changes_nothing_and_foretells_the_real_one() {
    for kind in Kind::ALL {
        let (place, services) = with_work_for_all(kind);
        let expected = place.rows();
        for service in services {
            let (table, client) = place.client();
            let foretold = service(&table, Mode::DryRun).unwrap();
            assert_eq!(client.calls().into_iter().find(Call::is_write), None);
            assert!(foretold > 0, "{kind:?}");
            assert_eq!(service(&table, Mode::Run).unwrap(), foretold, "{kind:?}");
            assert_eq!(service(&table, Mode::Run).unwrap(), 0, "{kind:?}");
            assert_eq!(place.rows(), expected);
        }
        assert_sound(&place.open());
    }
}

#[test]
fn a_service_that_dies_anywhere_changes_no_row_and_is_finished_by_the_next_run() {
    for kind in kinds_for_long_tests() {
        let (place, services) = with_work_for_all(kind);
        let expected = place.rows();
        for service in services {
            crash_after_each_change(
                &place,
                |table| service(table, Mode::Run),
                |place| {
                    assert_eq!(place.rows(), expected);
                    place.clock.advance(LAPSE);
                    service(&place.open(), Mode::Run).unwrap();
                    assert_eq!(service(&place.open(), Mode::DryRun).unwrap(), 0);
                    assert_eq!((place.rows(), place.unfinished_instants()), (expected.clone(), vec![]));
                    assert_sound(&place.open());
                },
            );
            service(&place.open(), Mode::Run).unwrap();
        }
    }
}

#[test]
fn the_second_executor_of_a_plan_is_told_that_it_is_taken() {
    for (kind, service) in merge_on_read_kinds().flat_map(|kind| [(kind, COMPACT), (kind, CLUSTER)]) {
        let place = untidy(kind, NO_SERVICES);
        let (expected, rival) = (place.rows(), place.clone());
        let (table, client) = place.client();
        client.stall_at(Moment::After, Call::writes_data_file, move || {
            let before = contents(&rival);
            assert_fails(service(&rival.open(), Mode::Run), ErrorKind::Busy, "is taken");
            assert!(contents(&rival) == before);
        });
        assert!(service(&table, Mode::Run).unwrap() > 0);
        assert_eq!(place.rows(), expected);
        assert_sound(&table);
    }
}

#[test]
fn an_executor_that_stalls_and_is_replaced_cannot_harm_its_successors_files() {
    for (kind, service) in merge_on_read_kinds().flat_map(|kind| [(kind, COMPACT), (kind, CLUSTER)]) {
        for moment in [Moment::Before, Moment::After] {
            let place = untidy(kind, NO_SERVICES);
            let (expected, rival) = (place.rows(), place.clone());
            let (table, client) = place.client();
            client.stall_at(moment, Call::writes_data_file, move || {
                rival.clock.advance(LAPSE);
                assert!(service(&rival.open(), Mode::Run).unwrap() > 0);
            });
            assert_eq!(service(&table, Mode::Run).unwrap_err().kind(), ErrorKind::Conflict);
            assert_eq!((place.rows(), place.unfinished_instants()), (expected, vec![]));
            assert_sound(&place.open());
        }
    }
}

#[test]
fn a_writer_commits_while_a_service_works_on_the_table() {
    for (kind, service) in merge_on_read_kinds().flat_map(|kind| [(kind, COMPACT), (kind, CLUSTER)]) {
        let place = untidy(kind, NO_SERVICES);
        let (alone, writer) = (place.fork(), place.clone());
        let change = || Change::Upsert(rows(0..4, "b", 5, "meanwhile"));
        commit(&alone, change());
        let (table, client) = place.client();
        client.stall_at(Moment::Before, Call::writes_data_file, move || _ = commit(&writer, change()));
        service(&table, Mode::Run).unwrap();
        assert_eq!(place.rows(), alone.rows());
    }
}

#[test]
fn the_status_names_an_abandoned_compaction_and_the_next_write_resumes_it() {
    for kind in merge_on_read_kinds() {
        let place = untidy(kind, EAGER_SERVICES);
        update(&place, 3);
        let (table, client) = place.client();
        client.crash_at(Moment::After, Call::writes_data_file);
        table.compact(Mode::Run).unwrap_err();
        (4..11).for_each(|ts| _ = update(&place, ts));
        place.clock.advance(LAPSE);
        let status = place.open().status().unwrap();
        let [abandoned] = &status.pending[..] else { panic!("{:?}", status.pending) };
        let blocker = Some(format!("pending compaction {}", abandoned.instant));
        assert_eq!(abandoned.progress, Progress::Abandoned);
        assert_eq!([&status.cleaning_blocked_by, &status.archival_blocked_by], [&blocker; 2]);

        (11..17).for_each(|ts| _ = update(&place, ts));
        let after = place.open().status().unwrap();
        assert!(after.pending.is_empty() && after.active_instants < status.active_instants, "{after:?}");
        assert_sound(&place.open());
    }
}
