//! Takes every table below a folder to version 9, and leaves alone those that something blocks.
//!
//! Run it with `cargo run --example upgrade -- s3://lake/sales`, or with a local folder.

use std::error::Error;

use lakewright::{Table, TableVersion, UpgradeOptions, VersionChange};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = std::env::args().nth(1).ok_or("usage: upgrade FOLDER")?;
    let mut left_behind = 0;
    for location in Table::builder(folder).find_tables()? {
        let outcome = upgrade(&location);
        left_behind += usize::from(!outcome.as_ref().is_ok_and(|change| change.blockers.is_empty()));
        match outcome {
            Ok(change) => println!("{location}: {change}"),
            Err(error) if error.is_retryable() => println!("{location}: try again later: {error}"),
            Err(error) => println!("{location}: {error}"),
        }
    }
    if left_behind == 0 { Ok(()) } else { Err(format!("{left_behind} tables were not upgraded").into()) }
}

fn upgrade(location: &str) -> lakewright::Result<VersionChange> {
    // The lock is the one recorded with the table, so it needs no settings here.
    let table = Table::open(location)?;
    let plan = table.upgrade(TableVersion::V9, &UpgradeOptions { dry_run: true, ..Default::default() })?;
    if !plan.blockers.is_empty() {
        return Ok(plan);
    }
    // The old timeline stays for jobs that are reading now. A write a day later deletes it.
    table.upgrade(TableVersion::V9, &UpgradeOptions { verify: true, ..Default::default() })
}
