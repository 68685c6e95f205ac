//! What holds for every command: exit statuses, JSON errors, pipes, Ctrl-C and help.

use std::io::{BufRead, BufReader, Read};

use lakewright_test_servers::eventually;
use serde_json::Value;

use crate::support::{Folder, numbered_rows};

#[test]
fn wrong_usage_is_status_2_and_a_failure_is_status_1_also_in_json() {
    let folder = Folder::with_table("", "id\n1\n");
    for (line, status, kind, phrase) in [
        ("scan", 2, "usage", "TABLE"),
        ("upsert t - --batch 1", 2, "usage", "--writer-id"),
        ("delete t keys.csv --where 'id = 1'", 2, "usage", "--where"),
        ("page t --page-size 0", 2, "usage", "--page-size"),
        ("scan t --conf retries", 2, "usage", "KEY=VALUE"),
        ("scan t --output rows.xyz", 2, "usage", "--format"),
        ("scan t --output s3://lake/rows.csv", 2, "usage", "local file"),
        ("upsert t/.hoodie/hoodie.properties t", 1, "invalid_input", "is a file"),
        ("scan nowhere", 1, "not_found", "nowhere"),
        ("scan t --columns nope", 1, "invalid_input", "nope"),
        ("scan t --where 'nope = 1'", 1, "invalid_input", "nope"),
        ("scan t --props nope.properties", 1, "invalid_input", "nope.properties"),
        ("scan t --output nowhere/rows.csv", 1, "storage", "nowhere/rows.csv"),
    ] {
        folder.run(line).exits(status, &[phrase]);
        let run = folder.run(&format!("{line} --json"));
        run.exits(status, &[phrase]);
        let error: Value = serde_json::from_str(&run.stderr()).unwrap();
        assert_eq!(
            (&error["error"]["kind"], &error["error"]["retryable"]),
            (&kind.into(), &false.into()),
            "{line}"
        );
    }
}

#[test]
fn a_lock_that_someone_else_holds_is_status_75() {
    let folder = Folder::with_table("", "id\n1\n");
    // This is what Java's file lock leaves while it is held.
    folder.put("t/.hoodie/lock", "");
    let run = folder.pipe("upsert t - --conf hoodie.write.lock.wait_time_ms=50 --json", "id\n2\n");
    run.exits(75, &["\"kind\":\"busy\"", "\"retryable\":true"]);
    assert_eq!(folder.rows("t"), ["1"]);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::with_table("", &numbered_rows(50_000));
    for format in ["table", "csv", "jsonl", "parquet", "arrow"] {
        let mut scan = folder
            .command(&format!("scan t --meta --format {format} --checkpoint-file seen"))
            .spawn()
            .unwrap();
        scan.stdout.take().unwrap().read_exact(&mut [0; 4]).unwrap();
        let ended = scan.wait_with_output().unwrap();
        assert_eq!((ended.status.code(), &ended.stderr[..]), (Some(0), &b""[..]), "{format}");
        assert!(!folder.path("seen").exists(), "a checkpoint must not pass rows that were never read");
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_stops_a_scan_and_leaves_no_file() {
    let folder = Folder::with_table("", &numbered_rows(100_000));
    folder.put("out/other", "");
    let mut scan = folder.command("scan t --format csv --checkpoint-file out/seen").spawn().unwrap();
    let mut rows = BufReader::new(scan.stdout.take().unwrap());
    rows.read_line(&mut String::new()).unwrap();
    folder.shell(&format!("kill -INT {}", scan.id())).ok();
    BufReader::new(scan.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();

    assert!(rows.lines().count() < 100_000);
    assert_eq!(scan.wait().unwrap().code(), Some(130));
    assert_eq!(std::fs::read_dir(folder.path("out")).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn a_signal_undoes_a_write_and_releases_the_lock() {
    for signal in ["INT", "TERM"] {
        let folder = Folder::with_table("", "id,v\n0,0\n");
        folder.put("rows.csv", numbered_rows(300_000));
        let mut write = folder.command("upsert t rows.csv").spawn().unwrap();
        let has_begun = || folder.path("t/.hoodie/.heartbeat").read_dir().unwrap().next().is_some();
        // Once it has begun, Java's lock file holds its commit up, so that the signal cannot come too late.
        eventually("the write has begun", || {
            has_begun() && std::fs::File::create_new(folder.path("t/.hoodie/lock")).is_ok()
        });
        folder.shell(&format!("kill -{signal} {}", write.id())).ok();
        BufReader::new(write.stderr.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        std::fs::remove_file(folder.path("t/.hoodie/lock")).unwrap();

        assert_eq!(write.wait().unwrap().code(), Some(130), "{signal}");
        assert!(!folder.path("t/.hoodie/lock").exists());
        assert_eq!(folder.run("status t --json").json()["pending"], Value::Array(vec![]));
        assert_eq!(folder.rows("t"), ["0,0"]);
    }
}

#[test]
fn a_typed_setting_that_has_no_effect_is_pointed_out() {
    let folder = Folder::with_table("", "id\n1\n");
    folder
        .run("scan t --conf hoodie.write.lok.provider=file")
        .exits(0, &["hoodie.write.lok.provider has no effect"]);
}

#[test]
fn each_shell_gets_completions() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        assert!(Folder::new().run(&format!("completions {shell}")).ok().contains("partition-by"), "{shell}");
    }
}

#[cfg(unix)]
#[test]
fn the_manuals_examples_run_as_written() {
    let folder = Folder::new();
    folder.run_examples(include_str!("../../docs/cli.md")).ok();
    assert_eq!(folder.rows("orders"), ["2,us,70.0,2024-03-03"]);
    assert_eq!(folder.rows("events").len(), 2);
}

#[test]
fn every_command_has_help_with_examples_and_is_in_the_manual() {
    let folder = Folder::new();
    let help = folder.run("--help").ok();
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next()).collect();
    assert!(commands.contains(&"upsert"));
    for command in commands.iter().filter(|command| !["", "help"].contains(command)) {
        assert!(
            folder.run(&format!("{command} --help")).ok().contains(&format!("  lakewright {command} ")),
            "{command}"
        );
        assert!(include_str!("../../docs/cli.md").contains(&format!("`{command}")), "{command}");
    }
}
