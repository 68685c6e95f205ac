//! Compares a listing with what recent commits say they wrote. Without this, a lost or emptied file would
//! silently bring back the rows of the version before it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::listing::Listing;
use super::{FileGroup, Snapshot, check_whole, look_up};
use crate::error::{Result, bail};
use crate::format::commit::CommitMetadata;
use crate::format::instant::{InstantTime, State};
use crate::format::plans::file_name_of;
use crate::storage::if_present;
use crate::timeline::Timeline;

/// Every read pays for these. `check` looks at all the commits.
const COMMITS_VERIFIED: usize = 8;

pub(super) type RecentCommits = Vec<(InstantTime, Arc<CommitMetadata>)>;

impl Snapshot {
    pub(super) fn recent_commits(&self) -> Result<RecentCommits> {
        let read = |commit: &crate::timeline::Instant| {
            Ok(if_present(commit.commit(&self.scope))?.map(|found| (commit.time, found)))
        };
        Ok(self
            .scope
            .request_workers()
            .map(self.commits().take(COMMITS_VERIFIED), read)?
            .into_iter()
            .flatten()
            .collect())
    }

    pub(super) fn recently_written_partitions(&self) -> Result<Vec<String>> {
        let recent = self.recent_commits()?;
        let partitions: BTreeSet<_> =
            recent.iter().flat_map(|(_, commit)| commit.write_stats.keys()).collect();
        Ok(partitions.into_iter().cloned().collect())
    }

    /// `groups` are those of `listing`, by file id.
    pub(super) fn verify(
        &self,
        recent: &RecentCommits,
        (partition, files): &Listing,
        groups: &[FileGroup],
    ) -> Result<()> {
        let sizes: HashMap<_, _> = files.iter().map(|file| (file.name.as_str(), file.size)).collect();
        for (time, commit) in recent {
            for stat in
                commit.write_stats.get(partition).into_iter().flatten().filter(|stat| !stat.path.is_empty())
            {
                let group = groups
                    .binary_search_by(|group| group.file_id.cmp(&stat.file_id))
                    .ok()
                    .map(|found| &groups[found]);
                let is_superseded = look_up(&self.replaced_by, partition, &stat.file_id).is_some()
                    || group.is_some_and(|group| {
                        group.slices.iter().any(|slice| slice.base.is_some() && slice.instant > *time)
                    });
                let fault = match sizes.get(file_name_of(&stat.path)) {
                    _ if is_superseded => continue,
                    None => "is missing".to_owned(),
                    Some(&size) if (size as i64) < stat.file_size_in_bytes => {
                        format!("has {size} of its {} bytes", stat.file_size_in_bytes)
                    }
                    Some(_) => continue,
                };
                let now = Timeline::load(&self.scope)?;
                check_whole(&self.scope, &now, &self.id)?;
                // Archival takes the requested files first. It may already have taken the commit that replaced this file.
                if now.find(*time).is_none_or(|commit| commit.path(State::Requested).is_none()) {
                    continue;
                }
                bail!(Corrupt, "the file {} of commit {time} is damaged: it {fault}", stat.path);
            }
        }
        Ok(())
    }
}
