//! What a query engine gets from a plan: shares to read in any order, and an estimate.

use lakewright::{ScanOptions, Share};

use crate::support::{Change, Kind, Row, TestTable, apply, filtered, row, rows, rows_of, scan};

fn rows_in(share: &Share) -> impl Iterator<Item = Row> + use<> {
    share.read().unwrap().flat_map(|rows| rows_of(&rows.unwrap()))
}

#[test]
fn shares_make_up_the_read_whichever_of_them_are_open_together() {
    let settings =
        [("hoodie.parquet.compression.codec", "none"), ("lakewright.memory.budget.bytes", "8000000")];
    let place = TestTable::new(Kind::MOR, &settings);
    let wide: Vec<_> = (0..12_000).map(|id| row(id, "a", id, &format!("{id:01000}"))).collect();
    place.upsert(&wide);
    let spread =
        |first: i64, ts| (first..12_000).step_by(500).map(|id| row(id, "a", ts, "new")).collect::<Vec<_>>();
    place.upsert(&spread(0, 20_000));
    let table = place.open();
    apply(&table, &Change::Delete(spread(1, 20_000))).unwrap();
    place.upsert(&spread(1, 30_000)[..5]);

    // The second filter rules out most of the base file, so changed rows come from the logs alone.
    for options in [ScanOptions::default(), filtered("ts > 11000")] {
        let expected = scan(&table, &options).unwrap();
        let shares = table.plan_scan(&options).unwrap().shares();
        assert!(shares.len() > 2, "{}", shares.len());
        let one_by_one: Vec<_> = shares.iter().flat_map(rows_in).collect();
        let together: Vec<_> = shares.iter().map(rows_in).collect();
        assert!(together.into_iter().flatten().eq(one_by_one.clone()));
        let together: Vec<_> = shares.iter().map(rows_in).collect();
        let mut backwards: Vec<_> = together.into_iter().rev().flatten().collect();
        backwards.sort();
        assert!(backwards == expected && one_by_one.len() == expected.len());
    }
}

#[test]
fn an_estimate_spans_integer_columns_and_is_exact_only_without_logs() {
    let place = TestTable::new(Kind::MOR, &[]);
    place.upsert(&[rows(-5..0, "a", 1, ""), rows(90..95, "b", 1, "")].concat());
    let options = ScanOptions { columns: Some(vec!["id".into(), "value".into()]), ..Default::default() };
    let estimate = || place.open().plan_scan(&options).unwrap().estimate().unwrap();
    assert_eq!((estimate().rows, estimate().exact, estimate().spans), (10, true, vec![Some(100), None]));
    place.upsert(&rows(90..91, "b", 2, ""));
    assert!(!estimate().exact);
}
