//! The plan and the result of a rollback.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Result, error};
use crate::format::avro_file::shape::{array, map, optional, plain, record};
use crate::format::avro_file::{OwnSchema, decode_file, encode_file, own};
use crate::format::instant::InstantTime;

/// The instant that a rollback removes, and the files that it wrote.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollbackPlan {
    pub instant_to_rollback: InstantInfo,
    #[serde(rename = "RollbackRequests")]
    pub requests: Vec<RollbackRequest>,
}

/// An instant, as rollbacks and restores name it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InstantInfo {
    pub commit_time: String,
    pub action: String,
}

/// Work in one partition: files to delete, or log files that hold blocks to cancel.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollbackRequest {
    pub partition_path: String,
    pub file_id: String,
    pub latest_base_instant: String,
    /// By URL.
    pub files_to_be_deleted: Vec<String>,
    /// Log files with their sizes.
    pub log_blocks_to_be_deleted: BTreeMap<String, i64>,
}

/// What a rollback removed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollbackResult {
    pub start_rollback_time: String,
    pub time_taken_in_millis: i64,
    pub total_files_deleted: i32,
    pub commits_rollback: Vec<String>,
    pub partition_metadata: BTreeMap<String, RolledBackPartition>,
    pub instants_rollback: Vec<InstantInfo>,
}

/// What a rollback did in one partition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolledBackPartition {
    pub partition_path: String,
    pub success_delete_files: Vec<String>,
    pub failed_delete_files: Vec<String>,
    /// The log files that the rollback wrote, with their sizes.
    pub rollback_log_files: BTreeMap<String, i64>,
    /// The log files of the failed write that stay, with their sizes.
    pub log_files_from_failed_commit: BTreeMap<String, i64>,
}

impl InstantInfo {
    /// The requested time.
    pub fn time(&self) -> Result<InstantTime> {
        self.commit_time.parse().map_err(|cause| error!(Corrupt, "the plan names no instant: {cause}"))
    }
}

impl RollbackPlan {
    /// The instant that is rolled back.
    pub fn target(&self) -> Result<InstantTime> {
        self.instant_to_rollback.time()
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

impl RollbackResult {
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

pub(super) fn instant_shape() -> Value {
    record("HoodieInstantInfo", [("commitTime", plain("string")), ("action", plain("string"))])
}

/// The Avro schema of [`RollbackPlan`].
pub fn plan_shape() -> Value {
    let request = record(
        "HoodieRollbackRequest",
        [
            ("partitionPath", plain("string")),
            ("fileId", optional("string")),
            ("latestBaseInstant", optional("string")),
            ("filesToBeDeleted", array("string")),
            ("logBlocksToBeDeleted", optional(map("long"))),
        ],
    );
    record(
        "HoodieRollbackPlan",
        [("instantToRollback", optional(instant_shape())), ("RollbackRequests", optional(array(request)))],
    )
}

/// The Avro schema of [`RollbackResult`].
pub fn result_shape() -> Value {
    let partition = record(
        "HoodieRollbackPartitionMetadata",
        [
            ("partitionPath", plain("string")),
            ("successDeleteFiles", array("string")),
            ("failedDeleteFiles", array("string")),
            ("rollbackLogFiles", optional(map("long"))),
            ("logFilesFromFailedCommit", optional(map("long"))),
        ],
    );
    record(
        "HoodieRollbackMetadata",
        [
            ("startRollbackTime", plain("string")),
            ("timeTakenInMillis", plain("long")),
            ("totalFilesDeleted", plain("int")),
            ("commitsRollback", array("string")),
            ("partitionMetadata", map(partition)),
            ("instantsRollback", array(instant_shape())),
        ],
    )
}
