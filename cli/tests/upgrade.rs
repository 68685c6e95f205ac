//! `upgrade` and `downgrade`, for one table and for a fleet.

use std::fs;

use serde_json::{Value, json};

use crate::support::Folder;

const ROWS: &str = "id,v\n1,a\n2,b\n";

/// Tables at version 6 in `lake`, each with a log file.
fn fleet(names: &[&str]) -> Folder {
    let folder = Folder::new();
    for name in names {
        folder.pipe(&format!("upsert lake/{name} - --key id --type mor --table-version 6"), ROWS).ok();
        folder.pipe(&format!("upsert lake/{name} -"), "id,v\n2,c\n").ok();
    }
    folder
}

fn version(folder: &Folder, table: &str) -> Value {
    folder.run(&format!("status {table} --json")).json()["version"].clone()
}

#[test]
fn a_table_goes_up_is_finalized_and_goes_back() {
    let folder = fleet(&["t"]);
    let planned = folder.run("upgrade lake/t --to 9 --dry-run").ok();
    assert!(
        planned.contains("would upgrade from version 6 to 9") && planned.contains("Hudi 1.1"),
        "{planned}"
    );
    assert_eq!(version(&folder, "lake/t"), 6);

    let done = folder.run("upgrade lake/t --to 9 --verify").ok();
    assert!(done.contains("verified: the same rows (2)") && done.contains("is not finalized"), "{done}");
    assert!(folder.run("status lake/t").ok().contains("is not finalized"));
    assert!(folder.run("upgrade lake/t --to 9").ok().contains("nothing to do"));

    folder.run("upgrade lake/t --finalize").ok();
    assert!(!folder.run("status lake/t").ok().contains("finalize"));
    folder.run("downgrade lake/t --to 6 --finalize").ok();
    assert_eq!(
        (version(&folder, "lake/t"), folder.rows("lake/t")),
        (json!(6), vec!["1,a".into(), "2,c".into()])
    );
}

#[test]
fn one_failure_does_not_stop_the_rest_of_a_fleet() {
    let folder = fleet(&["a", "eu/b", "eu/broken", "done"]);
    folder.run("upgrade lake/done --to 9 --finalize").ok();
    let properties = folder.path("lake/eu/broken/.hoodie/hoodie.properties");
    fs::write(
        &properties,
        fs::read_to_string(&properties).unwrap().replace("table.version=6", "table.version=10"),
    )
    .unwrap();

    let output = folder.command("upgrade lake --search --to 9 --jobs 2 --json").output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["summary"], json!({"changed": 2, "unchanged": 1, "failed": 1, "unfinalized": 2}));
    assert!(report["tables"][3]["error"]["message"].as_str().unwrap().contains("version 10"), "{report}");
    assert!(String::from_utf8(output.stderr).unwrap().contains("[4/4]"));
    assert_eq!([version(&folder, "lake/a"), version(&folder, "lake/eu/b")], [9, 9]);
}

#[test]
fn a_dry_run_fails_as_the_real_run_would() {
    let folder = fleet(&["t"]);
    folder.put("lake/t/.hoodie/20990102030405678.deltacommit.requested", "");
    folder.run("upgrade lake/t --to 9 --dry-run").exits(75, &["would fail"]);
    folder.run("upgrade lake/t --to 9").exits(75, &["20990102030405678", "no heartbeat"]);
}

#[test]
fn a_target_that_makes_no_sense_is_refused() {
    let folder = fleet(&["t"]);
    folder.run("upgrade lake/t").exits(2, &["--to"]);
    folder.run("upgrade lake/t --to 7").exits(2, &["version 7 is not supported"]);
    folder.run("downgrade lake/t --to 9").fails(&["upgrade it"]);
    folder.run("upgrade lake/nothing --to 9").fails(&["no Hudi table"]);
    folder.run("upgrade lake/nothing --search --to 9").fails(&["no Hudi table in or below"]);
}
