//! The manifests of the Parquet history, and the names of its files.

use serde::{Deserialize, Serialize};

use crate::error::{Result, bail};
use crate::format::instant::InstantTime;

/// The file that holds the number of the current manifest.
pub const VERSION_FILE: &str = "_version_";
const MANIFEST_PREFIX: &str = "manifest_";
const DATA_SUFFIX: &str = ".parquet";

/// The files that make up the history at one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub files: Vec<HistoryFile>,
}

/// One Parquet file of the history, named `<first>_<last>_<level>.parquet`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HistoryFile {
    #[serde(rename = "fileName")]
    pub name: String,
    #[serde(rename = "fileLen")]
    pub size: u64,
}

impl Manifest {
    pub fn file_name(number: u64) -> String {
        format!("{MANIFEST_PREFIX}{number}")
    }

    /// The number in the name of a manifest file.
    pub fn number(file_name: &str) -> Option<u64> {
        file_name.strip_prefix(MANIFEST_PREFIX)?.parse().ok()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let manifest: Self = if bytes.is_empty() { Self::default() } else { serde_json::from_slice(bytes)? };
        if let Some(file) = manifest.files.iter().find(|file| parse_name(&file.name).is_none()) {
            bail!(Corrupt, "{:?} is not the name of a history file", file.name);
        }
        Ok(manifest)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(self)?)
    }
}

impl HistoryFile {
    pub fn new(first: InstantTime, last: InstantTime, level: u8, size: usize) -> Self {
        Self { name: format!("{first}_{last}_{level}{DATA_SUFFIX}"), size: size as u64 }
    }

    /// How often the file's rows have been merged.
    pub fn level(&self) -> u8 {
        parse_name(&self.name).map_or(0, |(_, _, level)| level)
    }

    /// The later of the two times in the name. Files from Java's upgrade can hold later instants still.
    pub fn last_named(&self) -> Option<InstantTime> {
        parse_name(&self.name).map(|(first, last, _)| first.max(last))
    }
}

/// Whether a file of the history folder holds rows.
pub fn is_data_file(name: &str) -> bool {
    parse_name(name).is_some()
}

fn parse_name(name: &str) -> Option<(InstantTime, InstantTime, u8)> {
    let (first, rest) = name.strip_suffix(DATA_SUFFIX)?.split_once('_')?;
    let (last, level) = rest.split_once('_')?;
    Some((first.parse().ok()?, last.parse().ok()?, level.parse().ok()?))
}
