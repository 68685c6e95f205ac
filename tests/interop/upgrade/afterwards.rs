//! Java carries on with a table whose version we have changed, and we with one whose version Java has.

use std::fs;

use arrow::array::AsArray;
use lakewright::Mode;
use lakewright::TableVersion::{self, V6, V8, V9};
use lakewright_test_servers::Release::{self, V0_15, V1_0, V1_1, V1_2};
use lakewright_test_servers::{JavaHudi, Options};

use super::site::{Site, sorted};
use crate::support::is_sweep;

const AUTO_UPGRADE: Options = &[("hoodie.write.auto.upgrade", "true")];

/// The commits in the history, as Java's own reader finds them.
fn javas_archived_commits(site: &Site, release: Release) -> Vec<String> {
    let call =
        "call show_archived_commits(table => '{table}', limit => 1000, start_ts => '2', end_ts => '3')";
    let found = JavaHudi::get(release).sql(&site.path(), call, &[]).unwrap();
    let mut times: Vec<_> =
        found["commit_time"].as_string::<i32>().iter().flatten().map(String::from).collect();
    times.sort();
    times
}

fn archived_commits(site: &Site) -> Vec<String> {
    let archived = site.stored().archived().into_iter();
    archived.filter(|(_, action)| action.ends_with("commit")).map(|(time, _)| time).collect()
}

/// Java writes until it has cleaned, and archived every commit that we converted.
fn java_carries_on(name: &str, to: TableVersion, release: Release) {
    let mut site = Site::of(name);
    let when = format!("{name} at version {to}");
    site.we_change(to, true);
    site.assert_both_read(release, &when);
    let before = site.stored();
    let (last_converted, _) =
        before.active().into_iter().rfind(|(_, action)| action.ends_with("commit")).unwrap();
    for writes in 0.. {
        if archived_commits(&site).contains(&last_converted) {
            break;
        }
        assert!(writes < 8, "{release} does not archive {when}: {:?}", site.stored().active());
        site.java_writes(release, &[]).expect(&when);
    }
    site.assert_both_read(release, &when);

    let after = site.stored();
    assert!(before.data_files().iter().any(|file| !after.data_files().contains(file)), "{when}: not cleaned");
    let instants = after.whole_timeline();
    assert!(before.whole_timeline().iter().all(|instant| instants.contains(instant)), "{when}");
    assert_eq!(javas_archived_commits(&site, release), archived_commits(&site), "{when}");
    assert!(site.open().check().unwrap().is_sound(), "{when}");
}

#[test]
fn java_reads_writes_cleans_and_archives_after_an_upgrade() {
    java_carries_on("busy-mor-v6", V9, V1_2);
    if is_sweep() {
        for name in ["busy-mor-v6", "busy-cow-v6"] {
            [(V8, V1_0), (V8, V1_2), (V9, V1_1)]
                .into_iter()
                .for_each(|(to, by)| java_carries_on(name, to, by));
        }
        java_carries_on("busy-cow-v6", V9, V1_2);
    }
}

#[test]
fn java_reads_writes_cleans_and_archives_after_a_downgrade() {
    java_carries_on("busy-mor-v9", V6, V0_15);
    java_carries_on("busy-mor-v9", V8, V1_0);
    if is_sweep() {
        java_carries_on("busy-mor-v9", V6, V1_2);
    }
}

/// Hudi 1.1 and later refuse these tables.
#[test]
fn java_opens_tables_that_we_brought_from_versions_4_and_5() {
    for name in ["downgraded-cow-v4", "busy-mor-v5"] {
        let site = Site::of(name);
        site.we_change(V9, false);
        site.assert_both_read(V1_2, name);
        if is_sweep() {
            java_carries_on(name, V9, V1_2);
            java_carries_on(name, V6, V0_15);
        }
    }
}

/// hudi#13098. Java's own round trip stores each entry up to three times, and drops every eleventh.
#[test]
fn up_down_and_up_with_java_writing_between_keeps_every_history_entry_once() {
    for name in ["busy-cow-v6", "busy-mor-v6"].into_iter().take(if is_sweep() { 2 } else { 1 }) {
        let mut site = Site::of(name);
        for (to, release) in [(V9, V1_2), (V6, V0_15), (V9, V1_2)] {
            let before = site.stored().whole_timeline();
            site.we_change(to, true);
            site.java_writes(release, &[]).unwrap();
            let after = site.stored().whole_timeline();
            assert!(
                after.is_sorted_by(|a, b| a < b),
                "an instant is stored twice at version {to}: {after:?}"
            );
            assert!(before.iter().all(|instant| after.contains(instant)), "{name} at version {to}");
        }
        site.assert_both_read(V1_2, name);
        assert_eq!(javas_archived_commits(&site, V1_2), archived_commits(&site));
    }
}

/// Java's downgrade drops entries of the history, and leaves files that its own archival stumbles over.
#[test]
fn we_take_on_a_table_that_java_downgraded() {
    let site = Site::of("downgraded-cow-v6");
    let kept_by_java = site.stored().archived();
    site.we_change(V9, true);
    site.assert_both_read(V1_2, "after the upgrade");
    let archived = site.stored().archived();
    assert!(kept_by_java.iter().all(|entry| archived.contains(entry)) && archived.is_sorted_by(|a, b| a < b));
    java_carries_on("downgraded-cow-v6", V8, V1_0);
    if is_sweep() {
        java_carries_on("downgraded-cow-v6", V9, V1_2);
    }
}

#[test]
fn we_take_back_a_table_that_java_upgraded() {
    let mut site = Site::of("busy-mor-v6");
    // Java's upgrade would leave the pending compaction, and then miss the updates logged after it.
    site.open().rollback(None, Mode::Run).unwrap();
    site.open().compact(Mode::Run).unwrap();
    site.java_writes(V1_2, AUTO_UPGRADE).unwrap();
    assert_eq!(site.version(), V9);
    let before = site.stored().whole_timeline();
    site.we_change(V6, true);
    site.assert_both_read(V0_15, "after the downgrade");
    let after = site.stored().whole_timeline();
    assert!(before.iter().all(|instant| after.contains(instant)) && after.is_sorted_by(|a, b| a < b));
    if is_sweep() {
        (0..4).for_each(|_| site.java_writes(V0_15, &[]).unwrap());
        site.assert_both_read(V0_15, "after its writes");
    }
}

/// Java moves the whole timeline first and writes the new version last. Putting the old properties
/// back leaves what a kill between the two does.
#[test]
fn a_table_that_javas_killed_upgrade_shows_as_empty_is_read_and_finished() {
    let mut site = Site::of("busy-cow-v6");
    let properties = site.path().join(".hoodie/hoodie.properties");
    let old_properties = fs::read(&properties).unwrap();
    site.java_upserts(V1_2, site.expected(), AUTO_UPGRADE).unwrap();
    fs::write(&properties, old_properties).unwrap();
    fs::remove_file(properties.with_file_name(".hoodie.properties.crc")).unwrap();
    assert_eq!(sorted(&JavaHudi::get(V0_15).read(&site.path()).unwrap()), []);

    site.assert_we_read("half-moved");
    site.we_change(V9, true);
    site.java_writes(V1_2, &[]).unwrap();
    site.assert_both_read(V1_2, "repaired");
}
