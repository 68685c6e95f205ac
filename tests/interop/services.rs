//! Java reads and maintains a table after each of our services, we do the same after its, and each side finishes
//! the other's plans.

use std::fs;
use std::path::{Path, PathBuf};

use lakewright::{Action, ClusterOptions, Config, InstantTime, Mode, State, Table, TimelineEntry};
use lakewright_test_servers::{Options, Release};

use super::case::{Case, Merging, run};
use super::shared::{ModelledTable, spread};
use super::typed_rows::typed_batch;
use crate::support::Change::{Delete, Insert, Upsert};
use crate::support::{assert_sound, reader};

/// By the names that every release knows.
const KEEP_LITTLE: Options = &[
    ("hoodie.cleaner.commits.retained", "1"),
    ("hoodie.keep.min.commits", "2"),
    ("hoodie.keep.max.commits", "3"),
    ("hoodie.commits.archival.batch", "1"),
];
const KEEP_ONE_VERSION: Options =
    &[("hoodie.cleaner.policy", "KEEP_LATEST_FILE_VERSIONS"), ("hoodie.cleaner.fileversions.retained", "1")];
const COMPACT_AT_ONCE: Options =
    &[("hoodie.compact.inline", "true"), ("hoodie.compact.inline.max.delta.commits", "1")];
const CLUSTER_AT_ONCE: Options = &[("hoodie.clustering.inline.max.commits", "1")];

/// Merge-on-read at each of the three versions.
fn has_logs_at_each_version(case: Case) -> bool {
    case.is_usual() && case.is_merge_on_read() && case.release != Release::V1_1
}

/// A table with two files in each partition, and changes to them.
fn untidy(case: Case) -> ModelledTable {
    let mut table = ModelledTable::create(case);
    table.we(Insert(spread(1..21, 10, "first")));
    add_small_files(&mut table, 30);
    table.we(Upsert([spread([1, 2, 30], 20, "updated"), spread([3], 5, "late")].concat()));
    table.we(Delete(spread([5, 6], 0, "")));
    table
}

/// Our handle for services: it keeps little, and runs none unless it is called.
fn maintainer(table: &ModelledTable) -> Table {
    let config: Config = KEEP_LITTLE.iter().copied().collect();
    let config = config.set("hoodie.table.services.enabled", false).set("hoodie.parquet.small.file.limit", 0);
    Table::builder(table.shared.path().to_str().unwrap()).config(config).open().unwrap()
}

fn add_small_files(table: &mut ModelledTable, first_id: i64) {
    let rows = spread(first_id..first_id + 4, 10, "small");
    maintainer(table).insert(reader(typed_batch(&rows))).unwrap();
    table.model.apply(&Insert(rows));
}

fn update(table: &mut ModelledTable, ts: i64) {
    table.we(Upsert(spread([1, 2, 7, 31], ts, &format!("update {ts}"))));
}

#[track_caller]
fn java_calls(table: &ModelledTable, procedure: &str, arguments: &str) {
    let statement = format!("call {procedure}(path => '{{path}}', {arguments})");
    table
        .shared
        .java
        .sql(table.shared.path(), &statement, &[&COMPACT_AT_ONCE[1..], CLUSTER_AT_ONCE].concat())
        .unwrap();
}

fn history(table: &ModelledTable) -> Vec<TimelineEntry> {
    table.shared.table.timeline_with_history().unwrap()
}

fn pending(table: &ModelledTable) -> Vec<InstantTime> {
    history(table).iter().filter(|entry| entry.state != State::Completed).map(|entry| entry.instant).collect()
}

#[track_caller]
fn assert_completed(table: &ModelledTable, plan: InstantTime) {
    assert!(history(table).iter().any(|entry| entry.instant == plan && entry.state == State::Completed));
    assert_eq!(pending(table), []);
}

#[test]
fn java_reads_after_each_of_our_services_and_each_side_maintains_the_others_work() {
    run(
        has_logs_at_each_version,
        |case| case.is_usual() || (case.is_merge_on_read() && case.merging == Merging::EventTime),
        |case| {
            let mut table = untidy(case);
            let ours = maintainer(&table);
            assert_eq!(
                ours.compact(Mode::Run).unwrap().file_groups,
                if case.is_merge_on_read() { 3 } else { 0 }
            );
            table.assert_all_agree();
            update(&mut table, 21);
            assert_eq!(ours.cluster(&ClusterOptions::default(), Mode::Run).unwrap().files_written, 2);
            table.assert_all_agree();
            (22..24).for_each(|ts| update(&mut table, ts));
            assert!(ours.clean(Mode::Run).unwrap().files_deleted > 0);
            assert!(ours.archive(Mode::Run).unwrap().instants > 0);
            table.assert_all_agree();

            // Java cleans before it compacts, so we leave it something to clean.
            update(&mut table, 24);
            ours.compact(Mode::Run).unwrap();
            update(&mut table, 25);
            let before = history(&table);
            let compacts = if case.is_merge_on_read() { COMPACT_AT_ONCE } else { &[] };
            let rows = spread([1, 2, 5, 8, 40], 30, "Java");
            table.java(Upsert(rows), &[KEEP_LITTLE, compacts, KEEP_ONE_VERSION].concat());
            let after = history(&table);
            let grew = |is_counted: fn(&&TimelineEntry) -> bool| {
                after.iter().filter(is_counted).count() > before.iter().filter(is_counted).count()
            };
            assert!(grew(|it| it.action == Action::Commit), "Java wrote no base file");
            assert!(grew(|it| it.action == Action::Clean), "Java did not clean");
            assert!(grew(|it| it.archived), "Java did not archive");
            assert!(before.iter().all(|old| after.iter().any(|it| it.instant == old.instant)));

            update(&mut table, 40);
            ours.compact(Mode::Run).unwrap();
            update(&mut table, 41);
            assert!(ours.clean(Mode::Run).unwrap().files_deleted > 0);
            assert!(ours.archive(Mode::Run).unwrap().instants > 0);
            table.assert_all_agree();
            assert_sound(&ours);
        },
    );
}

#[test]
fn each_side_runs_the_compaction_that_the_other_scheduled() {
    let swept = |case: Case| case.is_native() && case.is_merge_on_read();
    run(has_logs_at_each_version, swept, |case| {
        let mut table = untidy(case);
        let ours = maintainer(&table);
        let our_plan = ours.schedule_compaction().unwrap().unwrap();
        update(&mut table, 21);
        java_calls(&table, "run_compaction", &format!("op => 'execute', timestamp => {our_plan}"));
        assert_completed(&table, our_plan);

        update(&mut table, 22);
        java_calls(&table, "run_compaction", "op => 'schedule'");
        let [javas_plan] = pending(&table)[..] else { panic!("{:#?}", history(&table)) };
        table.we(Delete(spread([7], 0, "")));
        assert_eq!(ours.compact(Mode::Run).unwrap().instants[0], javas_plan);
        table.assert_all_agree();
        assert_sound(&ours);
    });
}

#[test]
fn each_side_runs_the_clustering_that_the_other_scheduled() {
    run(
        |case| case.is_corner(true),
        Case::is_usual,
        |case| {
            let mut table = untidy(case);
            let ours = maintainer(&table);
            let by_ts = ClusterOptions { sort_by: vec!["ts".into()] };
            let our_plan = ours.schedule_clustering(&by_ts).unwrap().unwrap();
            java_calls(&table, "run_clustering", &format!("op => 'execute', instants => '{our_plan}'"));
            assert_completed(&table, our_plan);

            update(&mut table, 21);
            add_small_files(&mut table, 40);
            java_calls(&table, "run_clustering", "op => 'schedule', order => 'id'");
            let [javas_plan] = pending(&table)[..] else { panic!("{:#?}", history(&table)) };
            assert_eq!(ours.cluster(&ClusterOptions::default(), Mode::Run).unwrap().instants, [javas_plan]);
            table.assert_all_agree();
            assert_sound(&ours);
        },
    );
}

/// Every file below `folder`.
fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Runs `clean`, then takes back all but its plan, as if it had died. Returns the plan and the files that it names.
fn abandon_clean(
    table: &mut ModelledTable,
    clean: impl FnOnce(&mut ModelledTable),
) -> (InstantTime, Vec<PathBuf>) {
    let mut paths = files_in(table.shared.path());
    paths.retain(|path| !path.to_str().unwrap().contains("/.hoodie") && path.extension().unwrap() != "crc");
    let mut stored: Vec<_> = paths.into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    clean(table);
    stored.retain(|(_, path)| !path.exists());
    assert!(!stored.is_empty());
    stored.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
    let plan = history(table).iter().rfind(|entry| entry.action == Action::Clean).unwrap().instant;
    let is_result = |path: &&PathBuf| {
        let name = path.file_name().unwrap().to_str().unwrap();
        name.starts_with(plan.as_str()) && name.ends_with(".clean")
    };
    fs::remove_file(files_in(table.shared.path()).iter().find(is_result).unwrap()).unwrap();
    (plan, stored.into_iter().map(|(_, path)| path).collect())
}

#[test]
fn each_side_finishes_the_clean_that_the_other_abandoned() {
    let is_copy_on_write = |case: Case| case.is_usual() && !case.is_merge_on_read();
    run(
        |case| is_copy_on_write(case) && case.release == Release::V1_0,
        is_copy_on_write,
        |case| {
            let mut table = untidy(case);
            let ours = maintainer(&table);
            let java_cleans = |table: &mut ModelledTable, ts| {
                table.java(Upsert(spread([1, 2], ts, "Java")), &KEEP_LITTLE[..1])
            };
            let (plan, files) = abandon_clean(&mut table, |_| _ = ours.clean(Mode::Run).unwrap());
            java_cleans(&mut table, 30);
            assert_completed(&table, plan);
            assert!(!files.iter().any(|file| file.exists()));

            update(&mut table, 31);
            let (plan, files) = abandon_clean(&mut table, |table| java_cleans(table, 32));
            assert_eq!(ours.clean(Mode::Run).unwrap().instants[0], plan);
            assert!(!files.iter().any(|file| file.exists()));
            table.assert_all_agree();
        },
    );
}

#[test]
fn each_side_respects_and_restores_the_others_savepoint() {
    run(
        |case| case.is_corner(true) && case.is_merge_on_read(),
        Case::is_usual,
        |case| {
            let mut table = untidy(case);
            let (ours, saved) = (maintainer(&table), table.model.clone());
            let savepoint = ours.savepoint(None, "ours", Mode::Run).unwrap().instant;
            let move_on = |table: &mut ModelledTable| {
                for ts in 21..24 {
                    update(table, ts);
                    ours.compact(Mode::Run).unwrap();
                }
            };
            move_on(&mut table);
            table.java(Upsert(spread([1, 40], 30, "Java cleans")), KEEP_LITTLE);
            assert!(history(&table).iter().any(|entry| entry.action == Action::Clean));
            java_calls(&table, "rollback_to_savepoint", &format!("instant_time => '{savepoint}'"));
            table.model = saved.clone();
            table.assert_all_agree();

            ours.delete_savepoint(savepoint, Mode::Run).unwrap();
            update(&mut table, 20);
            let (saved, last) = (table.model.clone(), history(&table).pop().unwrap().instant);
            table.we(Upsert(spread([2], 20, "after the savepoint's commit")));
            java_calls(&table, "create_savepoint", &format!("commit_time => '{last}'"));
            move_on(&mut table);
            assert!(ours.clean(Mode::Run).unwrap().files_deleted > 0);
            assert_eq!(ours.restore(None, Mode::Run).unwrap().savepoint, last);
            assert_eq!(ours.restore(None, Mode::Run).unwrap().instants, []);
            table.model = saved;
            table.java(Upsert(spread([2, 3, 41], 25, "Java goes on")), KEEP_LITTLE);
            table.assert_all_agree();
            assert_sound(&ours);
        },
    );
}
