//! The plan of a compaction. Its result is an ordinary commit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Result;
use crate::format::avro_file::shape::{array, map, optional, record};
use crate::format::avro_file::{OwnSchema, decode_file, encode_file, own};

/// From this plan version on, files are given by name alone.
const VERSION: i32 = 2;

/// The file slices that a compaction turns into new base files.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CompactionPlan {
    pub operations: Vec<CompactionOperation>,
    pub extra_metadata: BTreeMap<String, String>,
    pub version: Option<i32>,
}

/// One file slice to compact.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CompactionOperation {
    pub partition_path: String,
    pub file_id: String,
    pub base_instant_time: String,
    /// The base file, if the slice has one.
    pub data_file_path: Option<String>,
    /// The log files, oldest first.
    pub delta_file_paths: Vec<String>,
    pub metrics: BTreeMap<String, f64>,
    pub bootstrap_file_path: Option<String>,
}

impl CompactionPlan {
    /// A plan whose operations give files by name alone.
    pub fn new(operations: Vec<CompactionOperation>) -> Self {
        Self { operations, extra_metadata: BTreeMap::new(), version: Some(VERSION) }
    }

    /// The partition path and file id of each group in the plan.
    pub fn groups(&self) -> impl Iterator<Item = (&str, &str)> {
        self.operations.iter().map(|slice| (slice.partition_path.as_str(), slice.file_id.as_str()))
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

/// The Avro schema of [`CompactionPlan`].
pub fn plan_shape() -> Value {
    let operation = record(
        "HoodieCompactionOperation",
        [
            ("baseInstantTime", optional("string")),
            ("deltaFilePaths", optional(array("string"))),
            ("dataFilePath", optional("string")),
            ("fileId", optional("string")),
            ("partitionPath", optional("string")),
            ("metrics", optional(map("double"))),
            ("bootstrapFilePath", optional("string")),
        ],
    );
    record(
        "HoodieCompactionPlan",
        [
            ("operations", optional(array(operation))),
            ("extraMetadata", optional(map("string"))),
            ("version", optional("int")),
        ],
    )
}
