//! The verbs that change a table's version, the same inside a write, and finding the tables of a fleet.

use std::time::Duration;

use super::{Table, TableBuilder};
use crate::config::keys::WRITE_VERSION;
use crate::error::{Result, bail};
use crate::format::file_name::{META_FOLDER, PROPERTIES_BACKUP_FILE, PROPERTIES_FILE};
use crate::format::version::TableVersion;
use crate::lock::Scope;
use crate::services::Mode;
use crate::storage::{Storage, join};
use crate::upgrade::{self, Target, UpgradeOptions, VersionChange};
use crate::workers::locked;

/// How often a handle that keeps writing looks for a change to finalize.
const FINALIZE_CHECK_INTERVAL: Duration = Duration::from_secs(3600);
/// Links can lead in a circle.
const MAX_SEARCH_DEPTH: usize = 12;

impl Table {
    /// Moves the table to the later version `to`, holding its lock once. A table that is there already is left
    /// alone, unless a killed upgrade of Java's has to be repaired.
    ///
    /// Refusals come before the first change. After any other error, or a kill, the table has the same rows at
    /// its old version or the new one, and the same call finishes the job.
    pub fn upgrade(&self, to: TableVersion, options: &UpgradeOptions) -> Result<VersionChange> {
        upgrade::change_version(&self.scope()?, Target::Up(to), options)
    }

    /// Like [`Self::upgrade`], to the earlier version `to`: 6 or 8.
    pub fn downgrade(&self, to: TableVersion, options: &UpgradeOptions) -> Result<VersionChange> {
        upgrade::change_version(&self.scope()?, Target::Down(to), options)
    }

    /// Deletes the old timeline that an upgrade or downgrade has left, and lets archival go on. Jobs that opened
    /// the table before that change must have ended. A change that was interrupted is abandoned.
    pub fn finalize_upgrade(&self, mode: Mode) -> Result<VersionChange> {
        let options = UpgradeOptions { dry_run: mode.is_dry(), verify: false, finalize: true };
        upgrade::change_version(&self.scope()?, Target::Current, &options)
    }

    /// Before a write: upgrades the table if the settings ask for that. Says whether they did.
    pub(super) fn upgrade_if_asked(&self, scope: &Scope) -> Result<bool> {
        if !scope.settings.auto_upgrade {
            return Ok(false);
        }
        let to = scope.settings.config.parse(&[WRITE_VERSION])?.unwrap_or(TableVersion::V9);
        if scope.definition.version >= to {
            return Ok(false);
        }
        let change = upgrade::change_version(scope, Target::AtLeast(to), &UpgradeOptions::default())?;
        change.warnings.iter().for_each(|warning| tracing::warn!("after the upgrade, {warning}"));
        Ok(true)
    }

    /// After a write: finalizes a change that is a day old. Returns a warning if that fails.
    pub(super) fn finalize_if_due(&self, scope: &Scope) -> Option<String> {
        let now = scope.clock.now();
        {
            let mut checked = locked(&self.finalize_checked);
            if checked.is_some_and(|last| now < last + FINALIZE_CHECK_INTERVAL) {
                return None;
            }
            *checked = Some(now);
        }
        let failure = upgrade::finalize_if_due(scope).err();
        failure.map(|cause| format!("the last change of version could not be finalized: {cause}"))
    }
}

impl TableBuilder {
    /// The locations of the tables in and below this builder's, sorted. It looks twelve folders deep, but not
    /// into tables or hidden folders. It is an error if there is none.
    pub fn find_tables(self) -> Result<Vec<String>> {
        let storage = self.surroundings()?.storage;
        let (mut tables, mut level) = (Vec::new(), vec![String::new()]);
        for _ in 0..=MAX_SEARCH_DEPTH {
            for folder in std::mem::take(&mut level) {
                let mut below = storage.list(&folder)?;
                below.retain(|entry| entry.is_folder);
                if below.iter().any(|entry| entry.name == META_FOLDER) && has_properties(&storage, &folder)? {
                    tables.push(location_of(&storage, &folder));
                } else {
                    let visible = below.iter().filter(|entry| !entry.name.starts_with('.'));
                    level.extend(visible.map(|entry| join(&folder, &entry.name)));
                }
            }
        }
        if tables.is_empty() {
            bail!(NotFound, "there is no Hudi table in or below {}", storage.url());
        }
        tables.sort();
        Ok(tables)
    }
}

fn has_properties(storage: &Storage, folder: &str) -> Result<bool> {
    let exists = |file| storage.head(&join(folder, file)).map(|found| found.is_some());
    Ok(exists(PROPERTIES_FILE)? || exists(PROPERTIES_BACKUP_FILE)?)
}

fn location_of(storage: &Storage, folder: &str) -> String {
    // A URL is decoded when it is opened, and a path is not.
    let escaped = || folder.replace('%', "%25").replace('#', "%23").replace('?', "%3F");
    let below = if storage.url().contains("://") { escaped() } else { folder.to_owned() };
    format!("{}/{below}", storage.url()).trim_end_matches('/').to_owned()
}
