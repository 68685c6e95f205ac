//! Table versions, and what each one implies about the files on disk.

use std::fmt::{self, Display};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, bail, error};

/// A Hudi table version. Versions 6, 8 and 9 can be written; 4 and 5 can be read and upgraded.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "u32", try_from = "u32")]
pub enum TableVersion {
    /// Hudi 0.11.
    V4 = 4,
    /// Hudi 0.12 and 0.13.
    V5 = 5,
    /// Hudi 0.14 and 0.15.
    V6 = 6,
    /// Hudi 1.0.
    V8 = 8,
    /// Hudi 1.1 and 1.2.
    V9 = 9,
}

/// How the timeline is stored. It also decides how log files are named.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Layout {
    /// Up to version 6: JSON commits in `.hoodie`, completed at their modification time.
    /// A log file is named for its base file's instant.
    V1,
    /// From version 8: Avro commits in `.hoodie/timeline`, with the completion time in the name.
    /// A log file is named for its own commit.
    V2,
}

impl Layout {
    pub fn other(self) -> Self {
        match self {
            Self::V1 => Self::V2,
            Self::V2 => Self::V1,
        }
    }
}

impl TableVersion {
    pub(crate) fn layout(self) -> Layout {
        if self < Self::V8 { Layout::V1 } else { Layout::V2 }
    }
}

impl From<TableVersion> for u32 {
    fn from(version: TableVersion) -> Self {
        version as u32
    }
}

impl TryFrom<u32> for TableVersion {
    type Error = Error;

    fn try_from(number: u32) -> Result<Self> {
        Ok(match number {
            4 => Self::V4,
            5 => Self::V5,
            6 => Self::V6,
            8 => Self::V8,
            9 => Self::V9,
            _ => bail!(
                Unsupported,
                "table version {number} is not supported: Lakewright writes versions 6, 8 and 9, \
                 and upgrades from 4 and 5"
            ),
        })
    }
}

impl FromStr for TableVersion {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number: u32 =
            text.trim().parse().map_err(|_| error!(InvalidInput, "{text:?} is no table version"))?;
        number.try_into()
    }
}

impl Display for TableVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        u32::from(*self).fmt(f)
    }
}
