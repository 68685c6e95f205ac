//! The plan and the result of a restore.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rollback::{self, InstantInfo, RollbackResult, instant_shape};
use crate::error::Result;
use crate::format::avro_file::shape::{array, map, optional, plain, record};
use crate::format::avro_file::{OwnSchema, decode_file, encode_file, own};

/// The instants that a restore removes, newest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RestorePlan {
    pub instants_to_rollback: Vec<InstantInfo>,
    pub savepoint_to_restore_timestamp: Option<String>,
}

/// What a restore removed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RestoreResult {
    pub start_restore_time: String,
    pub time_taken_in_millis: i64,
    pub instants_to_rollback: Vec<String>,
    /// By the time of the instant removed.
    pub hoodie_restore_metadata: BTreeMap<String, Vec<RollbackResult>>,
    pub restore_instant_info: Vec<InstantInfo>,
}

impl RestorePlan {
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

impl RestoreResult {
    /// The content of the timeline file.
    pub fn encode(&self) -> Result<Vec<u8>> {
        static SCHEMA: OwnSchema = OwnSchema::new(|| own(result_shape()));
        encode_file(&SCHEMA, self)
    }

    /// Reads a timeline file.
    #[cfg(test)]
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        decode_file(bytes)
    }
}

/// The Avro schema of [`RestorePlan`].
pub fn plan_shape() -> Value {
    record(
        "HoodieRestorePlan",
        [("instantsToRollback", array(instant_shape())), ("savepointToRestoreTimestamp", optional("string"))],
    )
}

/// The Avro schema of [`RestoreResult`].
pub fn result_shape() -> Value {
    record(
        "HoodieRestoreMetadata",
        [
            ("startRestoreTime", plain("string")),
            ("timeTakenInMillis", plain("long")),
            ("instantsToRollback", array("string")),
            ("hoodieRestoreMetadata", map(array(optional(rollback::result_shape())))),
            ("restoreInstantInfo", array(instant_shape())),
        ],
    )
}
