//! The plan and the result of a clean.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Result;
use crate::format::avro_file::shape::{array, map, optional, plain, record};
use crate::format::avro_file::{OwnSchema, decode_file, encode_file, own};
use crate::format::instant::{InstantTime, State};

/// From this version on, a plan gives files by URL and a result gives them by name.
pub const VERSION: i32 = 2;
/// Our key in `extra_metadata` for the oldest commit whose snapshot is whole, where Hudi's fields cannot say.
pub const HORIZON_KEY: &str = "lakewright.clean.horizon";

/// The files that a clean deletes. It is the content of both the requested and the inflight file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CleanPlan {
    /// Absent under the policy that counts file versions.
    pub earliest_instant_to_retain: Option<ActionInstant>,
    pub last_completed_commit_timestamp: String,
    pub policy: String,
    /// Plans of version 1 give the files here, by name.
    pub files_to_be_deleted_per_partition: BTreeMap<String, Vec<String>>,
    pub file_paths_to_be_deleted_per_partition: BTreeMap<String, Vec<CleanFile>>,
    pub partitions_to_be_deleted: Vec<String>,
    pub extra_metadata: BTreeMap<String, String>,
    pub version: Option<i32>,
}

/// An instant, as a clean plan names it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ActionInstant {
    pub timestamp: String,
    pub action: String,
    pub state: String,
}

/// One file to delete.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CleanFile {
    pub file_path: String,
    /// Such a file lies outside the table.
    pub is_bootstrap_base_file: bool,
}

/// What a clean deleted.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CleanResult {
    pub start_clean_time: String,
    pub time_taken_in_millis: i64,
    pub total_files_deleted: i32,
    /// Empty under the policy that counts file versions.
    pub earliest_commit_to_retain: String,
    pub last_completed_commit_timestamp: String,
    pub partition_metadata: BTreeMap<String, CleanedPartition>,
    pub bootstrap_partition_metadata: BTreeMap<String, CleanedPartition>,
    pub extra_metadata: BTreeMap<String, String>,
    pub version: Option<i32>,
}

/// What a clean deleted in one partition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CleanedPartition {
    pub partition_path: String,
    pub policy: String,
    pub delete_path_patterns: Vec<String>,
    pub success_delete_files: Vec<String>,
    pub failed_delete_files: Vec<String>,
    pub is_partition_deleted: bool,
}

impl CleanPlan {
    /// The partition path and name of each of the table's files that is to be deleted.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        let by_name = self
            .files_to_be_deleted_per_partition
            .iter()
            .flat_map(|(partition, names)| names.iter().map(move |name| (partition, name)));
        let by_url = self.file_paths_to_be_deleted_per_partition.iter().flat_map(|(partition, files)| {
            files
                .iter()
                .filter(|file| !file.is_bootstrap_base_file)
                .map(move |file| (partition, &file.file_path))
        });
        by_name.chain(by_url).map(|(partition, path)| (partition.as_str(), super::file_name_of(path)))
    }

    /// The content of the timeline file.
    pub fn encode(&self) -> Result<Vec<u8>> {
        static SCHEMA: OwnSchema = OwnSchema::new(|| own(plan_shape()));
        encode_file(&SCHEMA, self)
    }

    /// Reads a timeline file.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode_file(bytes)
    }
}

impl CleanResult {
    /// The content of the timeline file.
    pub fn encode(&self) -> Result<Vec<u8>> {
        static SCHEMA: OwnSchema = OwnSchema::new(|| own(result_shape()));
        encode_file(&SCHEMA, self)
    }

    /// Reads a timeline file.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode_file(bytes)
    }
}

/// The oldest commit whose snapshot is still whole after a clean, from its plan or, once completed, its
/// result. `None` if it deletes nothing. Where Java records no such commit, only the newest one is vouched for.
pub fn clean_horizon(bytes: &[u8], state: State) -> Result<Option<InstantTime>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let (deletes, mut extra, earliest, newest) = if state == State::Completed {
        let result = CleanResult::decode(bytes)?;
        let deletes =
            result.partition_metadata.values().any(|cleaned| !cleaned.delete_path_patterns.is_empty());
        (
            deletes,
            result.extra_metadata,
            result.earliest_commit_to_retain,
            result.last_completed_commit_timestamp,
        )
    } else {
        let plan = CleanPlan::decode(bytes)?;
        let deletes = plan.files().next().is_some();
        let earliest = plan.earliest_instant_to_retain.unwrap_or_default().timestamp;
        (deletes, plan.extra_metadata, earliest, plan.last_completed_commit_timestamp)
    };
    let candidates = [extra.remove(HORIZON_KEY).unwrap_or_default(), earliest, newest];
    Ok(candidates.iter().find_map(|time| time.parse().ok()).filter(|_| deletes))
}

/// The Avro schema of [`CleanPlan`].
pub fn plan_shape() -> Value {
    let instant =
        record("HoodieActionInstant", ["timestamp", "action", "state"].map(|name| (name, plain("string"))));
    let file = record(
        "HoodieCleanFileInfo",
        [("filePath", optional("string")), ("isBootstrapBaseFile", optional("boolean"))],
    );
    record(
        "HoodieCleanerPlan",
        [
            ("earliestInstantToRetain", optional(instant)),
            ("lastCompletedCommitTimestamp", plain("string")),
            ("policy", plain("string")),
            ("filesToBeDeletedPerPartition", optional(map(array("string")))),
            ("version", optional("int")),
            ("filePathsToBeDeletedPerPartition", optional(map(array(file)))),
            ("partitionsToBeDeleted", optional(array("string"))),
            ("extraMetadata", optional(map("string"))),
        ],
    )
}

/// The Avro schema of [`CleanResult`].
pub fn result_shape() -> Value {
    let partition = record(
        "HoodieCleanPartitionMetadata",
        [
            ("partitionPath", plain("string")),
            ("policy", plain("string")),
            ("deletePathPatterns", array("string")),
            ("successDeleteFiles", array("string")),
            ("failedDeleteFiles", array("string")),
            ("isPartitionDeleted", optional("boolean")),
        ],
    );
    record(
        "HoodieCleanMetadata",
        [
            ("startCleanTime", plain("string")),
            ("timeTakenInMillis", plain("long")),
            ("totalFilesDeleted", plain("int")),
            ("earliestCommitToRetain", plain("string")),
            ("lastCompletedCommitTimestamp", plain("string")),
            ("partitionMetadata", map(partition.clone())),
            ("version", optional("int")),
            ("bootstrapPartitionMetadata", optional(map(partition))),
            ("extraMetadata", optional(map("string"))),
        ],
    )
}
