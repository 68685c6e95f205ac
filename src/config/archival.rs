//! Settings of archival.

use std::num::NonZeroUsize;

use super::Config;
use crate::error::{Result, bail};

const MIN_COMMITS: &str = "hoodie.keep.min.commits";
const MAX_COMMITS: &str = "hoodie.keep.max.commits";
const FILES_PER_MERGE: &str = "hoodie.timeline.compaction.batch.size";

#[derive(Debug, Clone)]
pub struct ArchivalSettings {
    pub automatic: bool,
    /// How many commits stay active, at least.
    pub min_commits: usize,
    /// How many more may gather before they are archived.
    pub slack_commits: usize,
    pub beyond_savepoint: bool,
    /// How many history files of one level are merged into one of the next.
    pub files_per_merge: usize,
}

impl ArchivalSettings {
    pub fn parse(config: &Config) -> Result<Self> {
        let count = |key| config.parse(&[key]).map(|set| set.map(NonZeroUsize::get));
        // A limit that is given alone takes the other with it.
        let (min, max) = match (count(MIN_COMMITS)?, count(MAX_COMMITS)?) {
            (Some(min), Some(max)) => (min, max),
            (Some(min), None) => (min, min.saturating_add(10).max(30)),
            (None, Some(max)) if max <= 20 => (max.div_ceil(2), max),
            (None, max) => (20, max.unwrap_or(30)),
        };
        if max <= min {
            bail!(InvalidInput, "{MAX_COMMITS}={max} must be greater than {MIN_COMMITS}={min}");
        }
        let files_per_merge = count(FILES_PER_MERGE)?.unwrap_or(10);
        if files_per_merge < 2 {
            bail!(InvalidInput, "{FILES_PER_MERGE} must be at least 2");
        }
        Ok(Self {
            automatic: config.flag(&["hoodie.archive.automatic"])?.unwrap_or(true),
            min_commits: min,
            slack_commits: max - min,
            beyond_savepoint: config.flag(&["hoodie.archive.beyond.savepoint"])?.unwrap_or(false),
            files_per_merge,
        })
    }
}
