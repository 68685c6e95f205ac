//! What Spark's SQL leaves behind: log blocks with positions or partial rows, and renamed or dropped columns.

use lakewright::{ErrorKind, Mode, ScanOptions, TableVersion};
use serde_json::json;

use super::job::{Job, json_rows};
use crate::interop::case::{Case, run};
use crate::interop::shared::{assert_same_rows, scan};
use crate::support::{batch, reader, row, rows};

fn has_positions(case: Case) -> bool {
    case.is_usual() && case.is_merge_on_read() && case.version >= TableVersion::V8
}

#[test]
fn partial_rows_from_merge_are_read_filtered_updated_and_compacted() {
    run(
        |case| has_positions(case) && case.is_corner(false),
        has_positions,
        |case| {
            let job = Job::new(case, &[]);
            let table_of = |rows| json_rows("id Int64; part Utf8; ts Int64; x Utf8; y Utf8", rows);
            job.writes("upsert", &table_of((1..5).map(|id| json!([id, "a", 1, "x", "y"])).collect()));
            for (column, source) in
                [("x", "(1L, 2L, 'x2'), (2L, 2L, null)"), ("y", "(1L, 3L, 'y3'), (3L, 3L, 'y3')")]
            {
                job.runs(&format!(
                "merge into {{table}} t using (select *, 'a' as part from values {source} as v(id, ts, value)) s on t.id = s.id \
                 when matched then update set t.ts = s.ts, t.{column} = s.value"
            ));
            }
            let mut all = [
                json!([1, "a", 3, "x2", "y3"]),
                json!([2, "a", 2, null, "y"]),
                json!([3, "a", 3, "x", "y3"]),
                json!([4, "a", 1, "x", "y"]),
            ];
            let filter = Some("x = 'x' and y = 'y3'".parse().unwrap());
            let found = scan(&job.table(), &ScanOptions { filter, ..Default::default() });
            assert_same_rows(&found, &table_of(json!([all[2]])), "we filter");

            job.configure();
            all[2] = json!([3, "a", 4, null, "ours"]);
            job.we_upsert(&table_of(json!([all[2]])));
            job.assert_both_read(&table_of(json!(all)));
            job.table().compact(Mode::Run).unwrap();
            job.assert_both_read(&table_of(json!(all)));
        },
    );
}

#[test]
fn log_records_change_the_same_rows_of_a_repeated_key_as_in_java() {
    run(
        |case| has_positions(case) && case.is_corner(false),
        has_positions,
        |case| {
            let job = Job::new(case, &[]);
            let twins = [rows(1..4, "a", 1, "first"), rows(1..4, "a", 1, "second")].concat();
            job.writes("insert", &batch(&twins));
            // The upsert logs positions, and SQL does not.
            job.writes("upsert", &batch(&[row(3, "a", 2, "both")]));
            let javas = job.java.read(job.path()).unwrap();
            assert_same_rows(&scan(&job.table(), &ScanOptions::default()), &javas, "we read positions");
            job.runs("update {table} set ts = 2 where id = 1 and value = 'second'");
            job.runs("delete from {table} where id = 2 and value = 'second'");
            let javas = job.java.read(job.path()).unwrap();
            assert_same_rows(&scan(&job.table(), &ScanOptions::default()), &javas, "we read");

            job.configure();
            job.table().delete(reader(batch(&[row(3, "a", 0, "")]))).unwrap();
            let mut left = crate::support::rows_of(&javas);
            left.retain(|row| row.id != 3);
            job.assert_both_read(&batch(&left));
        },
    );
}

#[test]
fn columns_that_spark_renamed_or_dropped_are_read_under_their_new_names() {
    run(
        |case| case.is_corner(true) && case.is_merge_on_read(),
        Case::is_usual,
        |case| {
            let job = Job::new(case, &[("hoodie.schema.on.read.enable", "true")]);
            let old = r#"id Int64; part Utf8; ts Int64; x Utf8; y Utf8; s Struct("a": Int32, "b": Int32)"#;
            let old_row = |id, ts| json!([id, "a", ts, format!("x{id}"), "dropped", {"a": id, "b": 0}]);
            job.writes("upsert", &json_rows(old, json!([old_row(1, 1), old_row(2, 1), old_row(3, 1)])));
            job.writes("upsert", &json_rows(old, json!([old_row(2, 2)])));
            for change in
                ["drop column y", "rename column x to y", "add columns (x string)", "rename column s.a to c"]
            {
                job.runs(&format!("alter table {{table}} {change}"));
            }
            let new = r#"id Int64; part Utf8; ts Int64; y Utf8; s Struct("c": Int32, "b": Int32); x Utf8"#;
            let last = json!([3, "a", 3, "y", {"c": 9, "b": 9}, "new"]);
            job.writes("upsert", &json_rows(new, json!([last])));

            let all = [
                json!([1, "a", 1, "x1", {"c": 1, "b": 0}, null]),
                json!([2, "a", 2, "x2", {"c": 2, "b": 0}, null]),
                last,
            ];
            assert_same_rows(
                &scan(&job.table(), &ScanOptions::default()),
                &json_rows(new, json!(all)),
                "we read",
            );
            let filter = Some("y = 'x1' and x is null".parse().unwrap());
            assert_eq!(scan(&job.table(), &ScanOptions { filter, ..Default::default() }).num_rows(), 1);
            job.configure_with(&[]).unwrap();
            let error = job.table().upsert(reader(json_rows(new, json!(all)))).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
            if case.is_merge_on_read() {
                for mode in [Mode::DryRun, Mode::Run] {
                    assert_eq!(job.table().compact(mode).unwrap_err().kind(), ErrorKind::Unsupported);
                }
                assert!(job.table().status().unwrap().pending.is_empty());
            }
        },
    );
}
