//! The verbs that read rows.

use super::Table;
use crate::error::{ErrorKind, Result};
use crate::lock::Scope;
use crate::read::{Page, Scan, ScanOptions, ScanPlan};

/// A cleaner that retains very little can overtake a reader before it has taken its lease.
const ATTEMPTS_AT_THE_LATEST: usize = 5;

impl Table {
    /// Reads rows as a stream of Arrow batches, from one snapshot.
    pub fn scan(&self, options: &ScanOptions) -> Result<Scan> {
        Ok(self.plan_scan(options)?.read_all())
    }

    /// Plans a read as splits, for an engine that spreads them over threads or machines.
    pub fn plan_scan(&self, options: &ScanOptions) -> Result<ScanPlan> {
        self.pinning(options, |scope| ScanPlan::new(scope, options))
    }

    /// The first page of a read. Its cursor pins the snapshot, the columns and the filter.
    pub fn page(&self, options: &ScanOptions, page_size: usize) -> Result<Page> {
        self.pinning(options, |scope| self.pager.first(scope, options, page_size))
    }

    /// The page that `cursor` leads to, whatever has been committed since. The same cursor gives the same page.
    /// If the snapshot's files have been cleaned, the error is [`ErrorKind::Expired`].
    pub fn next_page(&self, cursor: &str, page_size: usize) -> Result<Page> {
        self.reading(|scope| self.pager.next(scope, cursor, page_size))
    }

    fn pinning<T>(&self, options: &ScanOptions, read: impl Fn(&Scope) -> Result<T>) -> Result<T> {
        for _ in (1..ATTEMPTS_AT_THE_LATEST).filter(|_| options.as_of.is_none() && options.since.is_none()) {
            match self.reading(&read) {
                Err(error) if error.kind() == ErrorKind::Expired => {}
                other => return other,
            }
        }
        self.reading(read)
    }
}
