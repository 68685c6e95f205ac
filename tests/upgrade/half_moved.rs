//! Tables that a killed version change of Java's has left with their timeline in two folders.

use lakewright::TableVersion::{self, V6, V9};
use lakewright::{Mode, TableType, UpgradeOptions};

use super::tables::{busy, change, finalize, from_java, go_to, set_properties};
use crate::support::{Kind, Moment, TestTable, assert_sound, batch, is_sweep, reader, row};

/// A table with no pending work, and the moves by which Java would take its timeline to the other layout.
pub struct Moving {
    pub start: TestTable,
    converted: TestTable,
    /// From and to, the oldest instant first.
    pub moves: Vec<(String, String)>,
}

impl Moving {
    pub fn new(start: TestTable, to: TableVersion) -> Self {
        start.open().rollback(None, Mode::Run).unwrap();
        if start.open().spec().unwrap().table_type == Some(TableType::MergeOnRead) {
            start.open().compact(Mode::Run).unwrap();
        }
        let converted = start.fork();
        go_to(&converted, to);
        finalize(&converted);
        let files = |place: &TestTable, folder: &str| {
            let mut names = place.names_in(folder);
            names.retain(|name| name.starts_with('2'));
            names.sort_by_key(|name| {
                (name[..17].to_owned(), !name.ends_with("requested"), !name.ends_with("inflight"))
            });
            names.into_iter().map(|name| place.meta(&format!("{folder}{name}"))).collect::<Vec<_>>()
        };
        let (old, new) = if to == V6 { ("timeline/", "") } else { ("", "timeline/") };
        let (sources, targets) = (files(&start, old), files(&converted, new));
        assert_eq!(sources.len(), targets.len());
        Self { start, converted, moves: sources.into_iter().zip(targets).collect() }
    }

    /// The table after those of the moves that `is_made` picks by their place in the order.
    pub fn after(&self, is_made: impl Fn(usize) -> bool) -> TestTable {
        let place = self.start.fork();
        for (_, (source, target)) in self.moves.iter().enumerate().filter(|(index, _)| is_made(*index)) {
            place.store.write(target, self.converted.store.read(target));
            place.store.remove(source);
        }
        place
    }
}

#[test]
fn wherever_java_stopped_we_read_the_right_rows_and_finish_the_job() {
    for (start, to) in [(from_java("busy-mor-v6"), V9), (busy(Kind::COW), V6)] {
        let moving = Moving::new(start, to);
        let (expected, instants) = (moving.start.rows(), moving.start.whole_timeline());
        for count in (1..=moving.moves.len()).rev().step_by(if is_sweep() { 1 } else { 2 }) {
            // Java moves files in parallel, so a later one can overtake.
            for place in
                [moving.after(|index| index < count), moving.after(|index| index < count && index % 4 > 0)]
            {
                assert_eq!(place.rows(), expected, "{count} moves");
                go_to(&place, to);
                finalize(&place);
                assert_eq!((place.rows(), place.whole_timeline()), (expected.clone(), instants.clone()));
                assert_sound(&place.open());
            }
        }
    }
}

#[test]
fn a_half_moved_table_refuses_writes_until_it_is_repaired_at_either_version() {
    let moving = Moving::new(from_java("busy-cow-v6"), V9);
    for to in [V6, V9] {
        let place = moving.after(|_| true);
        let write = || place.open().upsert(reader(batch(&[row(50, "a", 1, "new")])));
        assert!(write().unwrap_err().to_string().contains("stopped half-way"));
        assert!(go_to(&place, to).steps[0].contains("that Java moved"));
        assert_eq!(write().unwrap().inserted, 1);
        assert_eq!(place.rows().len(), moving.start.rows().len() + 1);
    }
}

#[test]
fn the_repair_survives_a_kill_anywhere() {
    let moving = Moving::new(busy(Kind(TableType::CopyOnWrite, V6)), V9);
    let (start, expected) = (moving.after(|index| index + 4 < moving.moves.len()), moving.start.rows());
    for writes in 0.. {
        let place = start.fork();
        let (table, client) = place.client();
        let seen = std::sync::atomic::AtomicUsize::new(0);
        client.crash_at(Moment::Before, move |call| {
            call.is_write() && seen.fetch_add(1, std::sync::atomic::Ordering::SeqCst) == writes
        });
        let finished = table.upgrade(V6, &UpgradeOptions::default()).is_ok();
        assert_eq!(place.rows(), expected, "write {writes}");
        go_to(&place, V9);
        assert_eq!((place.rows(), place.whole_timeline()), (expected.clone(), moving.start.whole_timeline()));
        if finished {
            break;
        }
    }
}

#[test]
fn a_copy_that_we_left_does_not_bring_back_what_was_restored_away() {
    let place = busy(Kind(TableType::CopyOnWrite, V6));
    let table = place.open();
    table.rollback(None, Mode::Run).unwrap();
    let (saved, expected) = (table.savepoint(None, "", Mode::Run).unwrap().instant, place.rows());
    table.overwrite_table(reader(batch(&[row(1, "a", 1, "undone")]))).unwrap();
    go_to(&place, V9);
    // Java's restore knows nothing of our record, so it is not refused.
    let record = place.meta(".lakewright/upgrade.json");
    let content = place.store.read(&record);
    place.store.remove(&record);
    let guard = place.open().status().unwrap().savepoints.pop().unwrap();
    place.open().delete_savepoint(guard, Mode::Run).unwrap();
    place.open().restore(Some(saved), Mode::Run).unwrap();
    place.store.write(&record, content);
    assert_eq!(place.rows(), expected);
    go_to(&place, V6);
    assert_eq!(place.rows(), expected);
}

#[test]
fn history_entries_that_javas_downgrade_dropped_come_back() {
    let place = busy(Kind::COW);
    let archived = place.archived();
    change(&place.open(), V6, &UpgradeOptions::default()).unwrap();
    place
        .names_in("archived/")
        .iter()
        .for_each(|name| place.store.remove(&place.meta(&format!("archived/{name}"))));
    set_properties(&place, &[("lakewright.layout.changed.after", "")]);
    go_to(&place, V9);
    assert_eq!(place.archived(), archived);
}
