//! Time travel and incremental reads: exact, or expired, and never partial.

use std::sync::mpsc;
use std::time::Duration;

use lakewright::{Clock, ClusterOptions, Error, ErrorKind, InstantTime, Mode, ScanOptions};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// The instant that an "expired" error offers instead.
pub fn earliest_usable(error: &Error) -> String {
    let message = error.to_string();
    let (_, rest) = message.split_once("earliest usable instant is ").unwrap_or_else(|| panic!("{message}"));
    rest.chars().take_while(char::is_ascii_digit).collect()
}

/// Commit `n` sets the rows `n` and 100 to `ts` `n`.
fn commit(place: &TestTable, n: i64) -> InstantTime {
    place.clock.advance(Duration::from_secs(1));
    place.upsert(&[row(n, "a", n, "x"), row(100, "a", n, "x")]).instant.unwrap()
}

/// The rows of commits `numbers`, as the last of them left them.
fn written_by(numbers: std::ops::RangeInclusive<i64>) -> Vec<Row> {
    numbers.clone().map(|n| row(n, "a", n, "x")).chain([row(100, "a", *numbers.end(), "x")]).collect()
}

#[test]
fn a_time_may_be_an_instant_a_clock_time_or_a_checkpoint() {
    for kind in Kind::ALL {
        let place = TestTable::new(kind, &[]);
        let (table, first) = (place.open(), commit(&place, 1));
        let (_, checkpoint) = scan_to_checkpoint(&table, &ScanOptions::default()).unwrap();
        place.clock.advance(HOUR);
        let second = commit(&place, 2);
        commit(&place, 3);
        for time in [first.to_string(), checkpoint, "2024-01-02T12:30:00+09:00".to_owned()] {
            assert_eq!(scan(&table, &as_of(&time)).unwrap(), written_by(1..=1), "{kind:?} {time}");
            assert_eq!(scan(&table, &since(&time)).unwrap(), written_by(2..=3), "{kind:?} {time}");
            let until_second = ScanOptions { as_of: Some(second.into()), ..since(&time) };
            assert_eq!(
                scan_by_pages(&table, &until_second, 1).unwrap(),
                written_by(2..=2),
                "{kind:?} {time}"
            );
        }
        assert_eq!(scan(&table, &since("0")).unwrap(), written_by(1..=3));
    }
}

#[test]
fn a_time_in_the_future_or_before_the_history_is_refused() {
    let place = TestTable::new(Kind::COW, &[]);
    let first = commit(&place, 1);
    for options in [as_of("2030-01-01"), since("2030-01-01")] {
        assert!(scan(&place.open(), &options).unwrap_err().to_string().contains("future"));
    }
    let too_early = scan(&place.open(), &as_of("2020-01-01")).unwrap_err();
    assert!(too_early.to_string().contains(&first.to_string()), "{too_early}");
    assert_eq!("yesterday".parse::<lakewright::Time>().unwrap_err().kind(), ErrorKind::InvalidInput);
}

/// hudi#7160
#[test]
fn a_commit_that_starts_first_and_ends_last_is_seen_exactly_once() {
    for kind in Kind::ALL {
        let place = TestTable::new(kind, NO_SERVICES);
        place.upsert(&[row(1, "slow", 1, "old"), row(1, "quick", 1, "old")]);
        let (_, start) = scan_to_checkpoint(&place.open(), &ScanOptions::default()).unwrap();
        let ((slow, client), (send, pulled), rival) = (place.client(), mpsc::channel(), place.clone());
        client.stall_at(Moment::After, Call::writes_data_file, move || {
            let quick = rival.upsert(&[row(1, "quick", 2, "new")]).instant.unwrap();
            send.send((quick, scan_to_checkpoint(&rival.open(), &since(start)).unwrap())).unwrap();
            rival.clock.advance(Duration::from_secs(1));
        });
        apply(&slow, &Change::Upsert(vec![row(1, "slow", 2, "new")])).unwrap();

        let (quick, (first_pull, checkpoint)) = pulled.try_recv().unwrap();
        assert_eq!(first_pull, [row(1, "quick", 2, "new")], "{kind:?}");
        for time in [checkpoint, quick.to_string()] {
            let (second_pull, end) = scan_to_checkpoint(&slow, &since(&time)).unwrap();
            assert_eq!(second_pull, [row(1, "slow", 2, "new")], "{kind:?} {time}");
            assert_eq!(scan(&slow, &since(end)).unwrap(), []);
            assert_eq!(
                scan(&slow, &as_of(&time)).unwrap(),
                [row(1, "quick", 2, "new"), row(1, "slow", 1, "old")]
            );
        }
    }
}

#[test]
fn an_incremental_read_can_tell_which_keys_were_deleted() {
    for kind in Kind::ALL {
        let place = TestTable::new(kind, NO_SERVICES);
        let table = place.open();
        let start =
            place.upsert(&[rows(1..5, "a", 1, "x"), rows(1..3, "b", 1, "x")].concat()).instant.unwrap();
        apply(&table, &Change::Delete(rows(1..3, "a", 0, ""))).unwrap();
        place.upsert(&[row(2, "a", 2, "back"), row(3, "a", 2, "").tombstone()]);
        apply(&table, &Change::OverwritePartitions(vec![row(2, "b", 2, "anew")])).unwrap();

        let changes = scan(&table, &since(start)).unwrap();
        let keys: Vec<_> = changes.iter().map(|row| (row.part.as_str(), row.id, row.deleted)).collect();
        assert_eq!(
            keys,
            [("a", 1, true), ("a", 2, false), ("a", 3, true), ("b", 1, true), ("b", 2, false)],
            "{kind:?}"
        );
        let without_deletes = scan(&table, &ScanOptions { with_deletes: false, ..since(start) }).unwrap();
        assert_eq!(without_deletes, [row(2, "a", 2, "back"), row(2, "b", 2, "anew")]);
        assert_eq!(scan_by_pages(&table, &since(start), 2).unwrap(), changes);
    }
}

#[test]
fn compaction_and_clustering_are_no_changes() {
    let place = TestTable::new(Kind::MOR, &[NO_SERVICES[0], ("hoodie.parquet.small.file.limit", "0")]);
    let (table, last) = (place.open(), (1..=3).map(|n| commit(&place, n)).max().unwrap());
    table.compact(Mode::Run).unwrap();
    table.cluster(&ClusterOptions::default(), Mode::Run).unwrap();
    assert_eq!(table.check().unwrap().files, 1);
    assert_eq!(scan(&table, &since(last)).unwrap(), []);
}

/// hudi#9666 and hudi#6167
#[test]
fn cleaned_and_archived_history_is_exact_or_expired() {
    for kind in Kind::ALL {
        let place = TestTable::new(kind, EAGER_SERVICES);
        let (table, instants) = (place.open(), (1..=14).map(|n| commit(&place, n)).collect::<Vec<_>>());
        let mut expired = 0;
        for (instant, n) in instants.iter().zip(1..14) {
            for (options, expected) in
                [(as_of(instant), written_by(1..=n)), (since(instant), written_by(n + 1..=14))]
            {
                match scan(&table, &options) {
                    Ok(rows) => assert_eq!(rows, expected, "{kind:?} {options:?}"),
                    Err(error) => {
                        assert_eq!(error.kind(), ErrorKind::Expired, "{error}");
                        let instead = earliest_usable(&error);
                        assert!(
                            scan(&table, &as_of(&instead)).is_ok() && scan(&table, &since(&instead)).is_ok()
                        );
                        expired += 1;
                    }
                }
            }
        }
        assert!((1..26).contains(&expired), "{kind:?}: {expired} of 26 reads expired");
    }
}

/// hudi#8584: the first version is days old, but was current an hour ago. hudi#8284: in any zone.
#[test]
fn whatever_was_current_within_the_retention_can_be_read() {
    for (kind, zone) in [(Kind::COW, "Pacific/Pago_Pago"), (Kind::MOR, "Pacific/Kiritimati")] {
        let settings =
            [("hoodie.clean.hours.retained", "12"), ("hoodie.compact.inline.max.delta.commits", "1")];
        let place = TestTable::new(kind, &settings).with_local_timeline(zone);
        commit(&place, 1);
        place.clock.advance(72 * HOUR);
        let then = ScanOptions { as_of: Some(place.clock.now().into()), ..ScanOptions::default() };
        for n in 2..5 {
            place.clock.advance(HOUR);
            commit(&place, n);
        }
        place.open().clean(Mode::Run).unwrap();
        assert_eq!(scan(&place.open(), &then).unwrap(), written_by(1..=1), "{kind:?}");

        place.clock.advance(24 * HOUR);
        commit(&place, 5);
        place.open().clean(Mode::Run).unwrap();
        assert_eq!(scan(&place.open(), &then).unwrap_err().kind(), ErrorKind::Expired, "{kind:?}");
    }
}

#[test]
fn a_read_that_leaves_rows_out_gives_no_checkpoint_to_skip_them_with() {
    let place = TestTable::new(Kind::MOR, NO_SERVICES);
    let first = place.upsert(&rows(1..5, "a", 1, "old")).instant.unwrap();
    place.upsert(&rows(1..5, "a", 2, "logged"));
    let (table, changes) = (place.open(), ScanOptions { with_deletes: false, ..since(first) });
    let base_files = ScanOptions { read_optimized: true, ..ScanOptions::default() };
    for options in [ScanOptions { limit: Some(2), ..changes.clone() }, base_files] {
        assert_eq!(table.scan(&options).unwrap().checkpoint(), None);
        assert_eq!(table.page(&options, 10).unwrap().checkpoint, None);
    }
    let refusal = table.scan(&ScanOptions { read_optimized: true, ..changes }).unwrap_err();
    assert!(refusal.to_string().contains("cannot be read-optimized"), "{refusal}");
}
