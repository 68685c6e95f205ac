//! A file slice as plain data: a base file, and the log files that change its rows.

use serde::{Deserialize, Serialize};

use crate::format::instant::InstantTime;
use crate::format::plans::compaction::CompactionOperation;
use crate::storage::join;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileSlice {
    pub partition: String,
    pub file_id: String,
    /// The instant that opened the slice: its base file's, a pending compaction's or its first log's.
    pub instant: InstantTime,
    pub base: Option<BaseFile>,
    /// In the order in which they apply.
    pub logs: Vec<LogFile>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BaseFile {
    pub name: String,
    pub size: u64,
    pub commit: InstantTime,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogFile {
    pub name: String,
    pub size: u64,
    /// The commits whose blocks count. Up to version 6 a file may hold the blocks of others too, or none.
    pub commits: Vec<InstantTime>,
}

impl FileSlice {
    /// How a compaction plan names this slice.
    pub(crate) fn compaction_operation(&self) -> CompactionOperation {
        CompactionOperation {
            partition_path: self.partition.clone(),
            file_id: self.file_id.clone(),
            base_instant_time: self.instant.to_string(),
            data_file_path: self.base.as_ref().map(|base| base.name.clone()),
            delta_file_paths: self.logs.iter().map(|log| log.name.clone()).collect(),
            ..CompactionOperation::default()
        }
    }

    pub fn log_bytes(&self) -> u64 {
        self.logs.iter().map(|log| log.size).sum()
    }

    pub fn path_of(&self, name: &str) -> String {
        join(&self.partition, name)
    }

    /// The name and size of each file.
    pub fn files(&self) -> impl Iterator<Item = (&str, u64)> {
        let base = self.base.iter().map(|base| (base.name.as_str(), base.size));
        base.chain(self.logs.iter().map(|log| (log.name.as_str(), log.size)))
    }

    pub fn bytes(&self) -> u64 {
        self.files().map(|(_, size)| size).sum()
    }

    /// The commits that wrote its files.
    pub fn commits(&self) -> impl Iterator<Item = InstantTime> {
        self.base
            .iter()
            .map(|base| base.commit)
            .chain(self.logs.iter().flat_map(|log| log.commits.iter().copied()))
    }
}
