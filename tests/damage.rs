//! Tables and cursors with seeded damage: whatever reads them gives an answer or an error, and never panics.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use lakewright::{Filter, Mode, ScanOptions, Table, Time};
use lakewright_test_servers::{Fixture, damaged, for_each_seed};

use crate::support::{Kind, TestTable, as_of, filtered, rows, scan_batch, since};

fn look_at_everything(fixture: &Fixture, instant: &str) {
    let Ok(table) = Table::open(fixture.table().to_str().unwrap()) else { return };
    for options in [ScanOptions::default(), filtered("id > 2"), as_of(instant), since(instant)] {
        let _ = scan_batch(&table, &options);
    }
    let _ = (table.status(), table.timeline_with_history(), table.check());
    let _ = (table.compact(Mode::DryRun), table.clean(Mode::DryRun), table.rollback(None, Mode::DryRun));
}

#[test]
fn a_table_with_one_damaged_file_or_name_never_panics() {
    let fixtures = ["logs-1.2.0", "logs-1.0.2", "busy-mor-v6"].map(|name| {
        let fixture = Fixture::unpack(name);
        let job = lakewright::Config::from_properties(&fs::read(fixture.job_properties()).unwrap()).unwrap();
        let table = Table::builder(fixture.table().to_str().unwrap()).config(job).open().unwrap();
        table.configure().unwrap();
        (table.status().unwrap().earliest_readable.unwrap().to_string(), fixture)
    });
    for_each_seed(30, |random| {
        let (instant, fixture) = random.choice(&fixtures).unwrap();
        let path = random.choice(fixture.files()).unwrap();
        let (valid, name) = (fs::read(&path).unwrap(), path.file_name().unwrap().to_str().unwrap());
        let (name, content) = match valid.is_empty() || random.u8(..5) == 0 {
            true => {
                (String::from_utf8_lossy(&damaged(name.as_bytes(), random)).replace(['/', '\0'], "_"), valid)
            }
            false => (name.to_owned(), damaged(&valid, random)),
        };
        // Moving the file aside keeps its modification time, which is a completion time at version 6.
        let (aside, stand_in) = (fixture.table().with_file_name("aside"), path.with_file_name(name));
        fs::rename(&path, &aside).unwrap();
        if !stand_in.exists() && fs::write(&stand_in, content).is_ok() {
            look_at_everything(fixture, instant);
            fs::remove_file(stand_in).unwrap();
        }
        fs::rename(aside, path).unwrap();
    });
}

#[test]
fn a_damaged_cursor_is_refused_and_a_forged_one_gives_at_most_a_page() {
    let place = TestTable::new(Kind::MOR, &[]);
    place.upsert(&[rows(0..9, "a", 1, "old"), rows(0..9, "b", 1, "old")].concat());
    place.upsert(&rows(3..6, "a", 2, "new"));
    let (table, options) =
        (place.open(), ScanOptions { limit: Some(12), ..filtered("id > 0 AND value <> 'x'") });
    let cursor = table.page(&options, 4).unwrap().cursor.unwrap();
    let second_page = table.next_page(&cursor, 4).unwrap().rows;
    let (prefix, body) = cursor.split_once('.').unwrap();
    let body = BASE64_URL_SAFE_NO_PAD.decode(body).unwrap();
    let fields: serde_json::Value = serde_json::from_slice(&body[..body.len() - 4]).unwrap();

    for_each_seed(500, |random| {
        if let Ok(page) = table.next_page(&String::from_utf8_lossy(&damaged(cursor.as_bytes(), random)), 4) {
            assert_eq!(page.rows, second_page);
        }
        // The checksum is no secret, so a server must also survive a cursor that has a right one.
        let mut forged = fields.clone();
        let number =
            *random.choice(&[0, 1, 8, 9, 1 << 31, 1 << 32, 1 << 63, u64::MAX - 1, u64::MAX]).unwrap();
        forged[random.choice(["split", "position", "rows_left", "reader"]).unwrap()] = number.into();
        let mut json = forged.to_string().into_bytes();
        if random.bool() {
            json = damaged(&json, random);
        }
        json.extend(crc32fast::hash(&json).to_be_bytes());
        match table.next_page(&format!("{prefix}.{}", BASE64_URL_SAFE_NO_PAD.encode(json)), 4) {
            Ok(page) => assert!(page.rows.num_rows() <= 4),
            Err(error) => assert_ne!(error.kind(), lakewright::ErrorKind::Corrupt, "{error}"),
        }
    });
}

#[test]
fn damaged_times_and_filters_do_not_panic() {
    let place = TestTable::new(Kind::COW, &[]);
    let instant = place.upsert(&rows(0..3, "a", 1, "x")).instant.unwrap().to_string();
    let (table, checkpoint) = (place.open(), format!("snapshot1:{instant}-20240102030405000:end"));
    for_each_seed(500, |random| {
        let time = random.choice([&*instant, &checkpoint, "2024-01-02T03:04:06.5+01:00"]).unwrap();
        let filter = "(id IN (1, -2e3) OR ts BETWEEN 0.5 AND 9) AND NOT value LIKE 'x%' AND part >= 'a'";
        let [time, filter] = [time, filter]
            .map(|text| String::from_utf8_lossy(&damaged(text.as_bytes(), random)).into_owned());
        let (time, filter) = (time.parse::<Time>().ok(), filter.parse::<Filter>().ok());
        let _ = scan_batch(&table, &ScanOptions { as_of: time.clone(), ..ScanOptions::default() });
        let _ = scan_batch(&table, &ScanOptions { since: time, ..ScanOptions::default() });
        let _ = scan_batch(&table, &ScanOptions { filter, ..ScanOptions::default() });
    });
}
