//! The requested file of a replacecommit or a clustering. Its result is a replacecommit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::Result;
use crate::format::avro_file::shape::{array, map, optional, record};
use crate::format::avro_file::{OwnSchema, decode_file_if_any, encode_file, own};

/// The operation of a clustering, in its plan and in its commit.
pub const CLUSTER_OPERATION: &str = "CLUSTER";
/// The strategy parameter that lists the columns to sort by, with commas between them.
pub const SORT_COLUMNS: &str = "hoodie.clustering.plan.strategy.sort.columns";

/// What a pending replacecommit is going to do. Only a clustering says which groups it will replace.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplacePlan {
    pub operation_type: Option<String>,
    pub clustering_plan: Option<ClusteringPlan>,
    pub extra_metadata: BTreeMap<String, String>,
}

/// The file slices that a clustering rewrites.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusteringPlan {
    pub input_groups: Vec<ClusteringGroup>,
    pub strategy: ClusteringStrategy,
    pub extra_metadata: BTreeMap<String, String>,
    pub preserve_hoodie_metadata: Option<bool>,
}

/// Slices whose rows are written out together.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusteringGroup {
    pub slices: Vec<SliceInfo>,
    pub metrics: BTreeMap<String, f64>,
    pub num_output_file_groups: i32,
    pub extra_metadata: BTreeMap<String, String>,
}

/// One file slice, with its files given by URL. Java writes an empty text for a file that is absent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SliceInfo {
    pub partition_path: String,
    pub file_id: String,
    pub data_file_path: String,
    pub delta_file_paths: Vec<String>,
    pub bootstrap_file_path: String,
}

/// How the rows are to be laid out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusteringStrategy {
    pub strategy_class_name: String,
    pub strategy_params: BTreeMap<String, String>,
}

impl ReplacePlan {
    /// Whether this is a clustering, as opposed to an overwrite or the deletion of a partition.
    pub fn is_clustering(&self) -> bool {
        self.operation_type.as_deref() == Some(CLUSTER_OPERATION)
    }

    /// The partition path and file id of each group that the plan will replace.
    pub fn groups(&self) -> impl Iterator<Item = (&str, &str)> {
        let groups = self.clustering_plan.iter().flat_map(|plan| &plan.input_groups);
        groups
            .flat_map(|group| &group.slices)
            .map(|slice| (slice.partition_path.as_str(), slice.file_id.as_str()))
    }

    /// The content of the timeline file.
    pub fn encode(&self) -> Result<Vec<u8>> {
        static SCHEMA: OwnSchema = OwnSchema::new(|| own(plan_shape()));
        encode_file(&SCHEMA, self)
    }

    /// Reads a timeline file. That of an overwrite may be empty.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(decode_file_if_any(bytes)?.unwrap_or_default())
    }
}

/// The Avro schema of [`ReplacePlan`].
pub fn plan_shape() -> Value {
    let slice = record(
        "HoodieSliceInfo",
        [
            ("dataFilePath", optional("string")),
            ("deltaFilePaths", optional(array("string"))),
            ("fileId", optional("string")),
            ("partitionPath", optional("string")),
            ("bootstrapFilePath", optional("string")),
        ],
    );
    let group = record(
        "HoodieClusteringGroup",
        [
            ("slices", optional(array(slice))),
            ("metrics", optional(map("double"))),
            ("numOutputFileGroups", optional("int")),
            ("extraMetadata", optional(map("string"))),
        ],
    );
    let strategy = record(
        "HoodieClusteringStrategy",
        [("strategyClassName", optional("string")), ("strategyParams", optional(map("string")))],
    );
    let clustering = record(
        "HoodieClusteringPlan",
        [
            ("inputGroups", optional(array(group))),
            ("strategy", optional(strategy)),
            ("extraMetadata", optional(map("string"))),
            ("preserveHoodieMetadata", optional("boolean")),
        ],
    );
    record(
        "HoodieRequestedReplaceMetadata",
        [
            ("operationType", optional("string")),
            ("clusteringPlan", optional(clustering)),
            ("extraMetadata", optional(map("string"))),
        ],
    )
}
