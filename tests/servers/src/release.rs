//! The releases of Java Hudi that judge us.

use std::fmt;

/// A release of Java Hudi.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    /// 0.15.0, which writes table version 6.
    V0_15,
    /// 1.0.2, which writes table version 8.
    V1_0,
    /// 1.1.1, which writes table version 9.
    V1_1,
    /// 1.2.0, which writes table version 9.
    V1_2,
}

impl Release {
    /// Every release, oldest first.
    pub const ALL: [Self; 4] = [Self::V0_15, Self::V1_0, Self::V1_1, Self::V1_2];

    /// The newest release whose own table version is `version`.
    pub fn writing(version: u8) -> Self {
        let release = Self::ALL.into_iter().rfind(|release| release.table_version() == version);
        release.unwrap_or_else(|| panic!("no release writes table version {version}"))
    }

    /// The version of the tables that it creates, and the newest that it can open.
    pub fn table_version(self) -> u8 {
        match self {
            Self::V0_15 => 6,
            Self::V1_0 => 8,
            Self::V1_1 | Self::V1_2 => 9,
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V0_15 => "0.15.0",
            Self::V1_0 => "1.0.2",
            Self::V1_1 => "1.1.1",
            Self::V1_2 => "1.2.0",
        })
    }
}
