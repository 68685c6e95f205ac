//! Clustering moves rows between files, and is no change to them.

use lakewright::ScanOptions;

use super::*;
use crate::support::{assert_sound, row, rows_of, scan, scan_batch, since};

#[test]
fn merged_rows_keep_their_commit_times() {
    for kind in Kind::ALL {
        let place = untidy(kind, NO_SERVICES);
        let table = place.open();
        let changes = || {
            let commits = table.timeline().unwrap().into_iter().take(4);
            commits.map(|commit| scan(&table, &since(commit.instant)).unwrap()).collect::<Vec<_>>()
        };
        let before = changes();
        let clustered = table.cluster(&ClusterOptions::default(), Mode::Run).unwrap();
        assert_eq!((clustered.file_groups, clustered.files_written), (2, 1));
        assert_eq!(changes(), before);
        update(&place, 7);
        assert_sound(&table);
    }
}

#[test]
fn rows_are_sorted_and_cut_into_files_whatever_the_memory_budget() {
    let mut random = fastrand::Rng::with_seed(3);
    let shuffled: Vec<_> =
        (0..6000).map(|id| row(id, "a", random.i64(0..50), &random.u64(..).to_string())).collect();
    let mut expected = shuffled.clone();
    expected.sort_by(|a, b| (a.ts, &a.value).cmp(&(b.ts, &b.value)));
    let place = TestTable::new(Kind::COW, NO_SERVICES);
    shuffled.chunks(2000).for_each(|chunk| _ = commit(&place, Change::Insert(chunk.to_vec())));
    for budget in ["100000", "100000000"] {
        let place = place.fork();
        let builder = place.builder(&place.store).conf("lakewright.memory.budget.bytes", budget);
        let table =
            builder.conf("hoodie.clustering.plan.strategy.target.file.max.bytes", "50000").open().unwrap();
        let options = ClusterOptions { sort_by: vec!["TS".into(), "value".into()] };
        let files = table.cluster(&options, Mode::Run).unwrap().files_written;
        assert!((2..10).contains(&files), "{files} files");
        assert!(rows_of(&scan_batch(&table, &ScanOptions::default()).unwrap()) == expected);
    }
}

#[test]
fn a_write_waits_for_a_scheduled_plan_and_finishes_an_abandoned_one() {
    for kind in [Kind::COW, Kind::ALL[5]] {
        let place = untidy(kind, &[NO_SERVICES[0], ("hoodie.write.num.retries.on.conflict.failures", "1")]);
        let alone = place.fork();
        update(&alone, 7);
        let plan = place.open().schedule_clustering(&ClusterOptions::default()).unwrap().unwrap();
        let blocked = apply(&place.open(), &Change::Upsert(rows(0..2, "a", 7, "blocked")));
        assert_fails(blocked, ErrorKind::Conflict, plan.as_str());

        let (table, client) = place.client();
        client.crash_at(Moment::After, Call::writes_data_file);
        CLUSTER(&table, Mode::Run).unwrap_err();
        place.clock.advance(LAPSE);
        update(&place, 7);
        assert_eq!((place.rows(), place.unfinished_instants()), (alone.rows(), vec![]));
        assert_sound(&place.open());
    }
}
