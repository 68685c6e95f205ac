//! Up to version 6, only the headers of a log file's blocks say which commits wrote it.

use std::sync::Arc;

use crate::error::{ErrorKind, Result, Within};
use crate::format::instant::InstantTime;
use crate::format::log_block::{BlockHead, BlockKind, header};
use crate::lock::Scope;
use crate::storage::Storage;

/// A header holds the schema, so its size has no fixed bound. These reads are tried in turn.
const HEAD_BYTES: [u64; 2] = [16 << 10, 16 << 20];

#[derive(Debug, Default)]
pub struct LogCommits {
    pub written: Vec<InstantTime>,
    /// Those of them that no later block of this file cancels.
    pub standing: Vec<InstantTime>,
    /// The commits that its rollback blocks cancel.
    pub cancelled: Vec<InstantTime>,
}

pub fn log_commits(scope: &Scope, path: &str, size: u64) -> Result<Arc<LogCommits>> {
    scope.memo.get(&format!("{path} {size}"), || {
        let mut commits = LogCommits::default();
        let mut offset = 0;
        while let Some((head, block_size)) = head_at(&scope.storage, path, offset, size)? {
            match head.kind {
                BlockKind::Rollback => {
                    let target = head.instant(header::TARGET_INSTANT).within(path)?;
                    commits.standing.retain(|commit| *commit != target);
                    commits.cancelled.push(target);
                }
                _ => {
                    let commit = head.instant(header::INSTANT).within(path)?;
                    commits.standing.push(commit);
                    commits.written.push(commit);
                }
            }
            offset = offset.saturating_add(block_size);
        }
        commits.written.dedup();
        commits.standing.dedup();
        Ok((commits, 0))
    })
}

/// `None` at the end of the file, and where a writer died before it had written a whole header.
fn head_at(storage: &Storage, path: &str, offset: u64, size: u64) -> Result<Option<(BlockHead, u64)>> {
    for wanted in HEAD_BYTES.into_iter().filter(|_| offset < size) {
        let bytes = storage.read_range(path, offset..size.min(offset + wanted))?;
        match BlockHead::decode(&bytes) {
            Err(error) if error.kind() == ErrorKind::Corrupt && BlockHead::could_start(&bytes) => {}
            other => return other.map(Some).within(path),
        }
    }
    Ok(None)
}
