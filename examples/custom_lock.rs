//! A lock of your own. This one is a folder, since making one is atomic on a network file system too.
//!
//! Run it with `cargo run --example custom_lock -- /tmp/counters`.

use std::error::Error;
use std::io::ErrorKind::AlreadyExists;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchIterator};
use lakewright::locks::{Lease, LockError};
use lakewright::{LockProvider, Table, TableSpec};

/// Held by whoever made the folder. After a crash, an operator removes it.
#[derive(Debug)]
struct FolderLock(PathBuf);

/// A file in the folder that only this hold knows. Once it is gone, the folder is somebody else's.
struct FolderLease(PathBuf);

impl LockProvider for FolderLock {
    fn acquire(&self, wait: Duration) -> Result<Box<dyn Lease>, LockError> {
        let unavailable = |cause| LockError::Unavailable(format!("{}: {cause}", self.0.display()));
        let started = Instant::now();
        while let Err(cause) = fs::create_dir(&self.0) {
            if cause.kind() != AlreadyExists {
                return Err(unavailable(cause));
            }
            if started.elapsed() >= wait {
                return Err(LockError::timeout(self.0.display(), wait, None));
            }
            thread::sleep(Duration::from_millis(10));
        }
        let token = self.0.join(uuid::Uuid::new_v4().to_string());
        fs::write(&token, "").map_err(unavailable)?;
        Ok(Box::new(FolderLease(token)))
    }

    /// Makes each holder wait out the difference between the hosts' clocks.
    fn spans_hosts(&self) -> bool {
        true
    }
}

impl Lease for FolderLease {
    /// Asked just before each commit is published.
    fn check(&self) -> Result<(), LockError> {
        self.0.exists().then_some(()).ok_or_else(|| LockError::Lost("the lock folder was removed".into()))
    }

    fn release(self: Box<Self>) -> Result<(), LockError> {
        self.check()
    }
}

impl Drop for FolderLease {
    fn drop(&mut self) {
        if fs::remove_file(&self.0).is_ok() && self.0.pop() {
            fs::remove_dir(&self.0).ok();
        }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let location = std::env::args().nth(1).ok_or("usage: custom_lock TABLE")?;
    let lock = FolderLock(format!("{}.lock", location.trim_end_matches('/')).into());
    let table = Table::builder(&location)
        .lock_provider(Arc::new(lock))
        .open_or_create(TableSpec { key: vec!["id".into()], ..TableSpec::default() })?;

    let rows = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![1, 2, 3])) as ArrayRef)])?;
    let upsert = |table: &Table| table.upsert(RecordBatchIterator::new([Ok(rows.clone())], rows.schema()));
    let summary = upsert(&table)?;
    println!("under the folder lock: {} inserted, {} updated", summary.inserted, summary.updated);

    // The table remembers that its writers bring a lock, so one that comes without is turned away.
    let refusal = upsert(&Table::open(&location)?).err().ok_or("a writer with no lock got in")?;
    println!("without it: {refusal}");
    Ok(())
}
