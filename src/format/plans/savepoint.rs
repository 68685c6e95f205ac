//! The content of a savepoint.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Result;
use crate::format::avro_file::shape::{array, map, plain, record};
use crate::format::avro_file::{OwnSchema, decode_file, encode_file, own};

/// Marks the savepoint that a change of version makes, and deletes when it is finalized.
pub const GUARD_COMMENT: &str =
    "Stops archival until `lakewright upgrade --finalize` deletes the second timeline";

/// The files that a savepoint keeps from being cleaned.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Savepoint {
    pub savepointed_by: String,
    /// Milliseconds since the epoch.
    pub savepointed_at: i64,
    pub comments: String,
    pub partition_metadata: BTreeMap<String, SavedPartition>,
}

/// The names of the files kept in one partition.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SavedPartition {
    pub partition_path: String,
    pub savepoint_data_file: Vec<String>,
}

impl Savepoint {
    /// The partition path and name of each file.
    pub fn files(&self) -> impl Iterator<Item = (&str, &str)> {
        self.partition_metadata.iter().flat_map(|(partition, saved)| {
            saved.savepoint_data_file.iter().map(move |name| (partition.as_str(), super::file_name_of(name)))
        })
    }

    /// The content of the timeline file.
    pub fn encode(&self) -> Result<Vec<u8>> {
        static SCHEMA: OwnSchema = OwnSchema::new(|| own(shape()));
        encode_file(&SCHEMA, self)
    }

    /// Reads a timeline file.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode_file(bytes)
    }
}

/// The Avro schema of [`Savepoint`].
pub fn shape() -> Value {
    let partition = record(
        "HoodieSavepointPartitionMetadata",
        [("partitionPath", plain("string")), ("savepointDataFile", array("string"))],
    );
    record(
        "HoodieSavepointMetadata",
        [
            ("savepointedBy", plain("string")),
            ("savepointedAt", plain("long")),
            ("comments", plain("string")),
            ("partitionMetadata", map(partition)),
        ],
    )
}
