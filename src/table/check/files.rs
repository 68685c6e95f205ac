//! Compares the files in the table's folder with those that its commits, active and archived, say they wrote.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{Checked, MAX_LISTED};
use crate::error::Result;
use crate::format::commit::CommitMetadata;
use crate::format::file_name::{DataFileKind, DataFileName, META_FOLDER};
use crate::format::instant::InstantTime;
use crate::format::plans::file_name_of;
use crate::slice::FileSlice;
use crate::snapshot::Snapshot;
use crate::storage::{if_present, join};
use crate::timeline::Timeline;
use crate::timeline::history::History;

/// A partition path and a file id.
type Group = (String, String);

#[derive(Default)]
struct Ledger {
    /// Every data file in the folder, by path.
    stored: BTreeMap<String, Stored>,
    /// For each group, the last file that a commit wrote and the folder lacks.
    absent: BTreeMap<Group, (InstantTime, String)>,
    replaced: HashSet<Group>,
    /// Nothing is known of the files from before this.
    first_commit: Option<InstantTime>,
}

struct Stored {
    size: u64,
    /// The size that a commit gives it, if any has claimed it.
    committed_size: Option<i64>,
}

pub(super) fn check(snapshot: &Snapshot, slices: &[FileSlice], checked: &mut Checked) -> Result<()> {
    let scope = &snapshot.scope;
    let mut ledger = Ledger::default();
    for file in scope.storage.list_tree("")? {
        if !file.name.starts_with(META_FOLDER) && DataFileName::parse(file_name_of(&file.name)).is_some() {
            ledger.stored.insert(file.name, Stored { size: file.size, committed_size: None });
        }
    }
    let has_every_commit = checked.unless_damaged(ledger.enter_commits(snapshot))?.is_some();
    if has_every_commit {
        ledger.report_damage(slices, checked);
        ledger.report_strays(snapshot, checked)?;
    }
    Ok(())
}

impl Ledger {
    fn enter_commits(&mut self, snapshot: &Snapshot) -> Result<()> {
        let scope = &snapshot.scope;
        for instant in snapshot.commits() {
            // One that has been archived meanwhile is in the history.
            if let Some(commit) = if_present(instant.commit(scope))? {
                self.enter(instant.time, &commit);
            }
        }
        History::of(&scope.storage, &scope.definition).visit(None, &mut |old| {
            if old.action.writes_data() && snapshot.id.contains(old.time) {
                self.enter(old.time, &CommitMetadata::decode(&old.metadata)?);
            }
            Ok(())
        })
    }

    fn enter(&mut self, time: InstantTime, commit: &CommitMetadata) {
        self.first_commit = Some(self.first_commit.map_or(time, |first| first.min(time)));
        for (partition, file_ids) in &commit.replaced {
            self.replaced.extend(file_ids.iter().map(|file_id| (partition.clone(), file_id.clone())));
        }
        for (partition, stats) in &commit.write_stats {
            for stat in stats.iter().filter(|stat| !stat.path.is_empty()) {
                let path = join(partition, file_name_of(&stat.path));
                if let Some(file) = self.stored.get_mut(&path) {
                    file.committed_size = file.committed_size.max(Some(stat.file_size_in_bytes));
                    continue;
                }
                let group = (partition.clone(), stat.file_id.clone());
                if self.absent.get(&group).is_none_or(|(last, _)| *last < time) {
                    self.absent.insert(group, (time, path));
                }
            }
        }
    }

    /// Each file of the snapshot must be a commit's and whole, and the snapshot must lack none.
    fn report_damage(&mut self, slices: &[FileSlice], checked: &mut Checked) {
        let mut newest_base = HashMap::new();
        for slice in slices {
            let group = (slice.partition.clone(), slice.file_id.clone());
            newest_base.extend(slice.base.as_ref().map(|base| (group, base.commit)));
            let is_on_record = slice.commits().all(|commit| Some(commit) >= self.first_commit);
            for path in slice.files().map(|(name, _)| slice.path_of(name)) {
                match self.stored.remove(&path) {
                    Some(Stored { size, committed_size: Some(whole) }) if (size as i64) < whole => {
                        checked.report(format!("the file {path} has {size} of its {whole} bytes"));
                    }
                    Some(Stored { committed_size: None, .. }) if is_on_record => {
                        checked.report(format!("the file {path} is read, but no commit wrote it"));
                    }
                    _ => {}
                }
            }
        }
        for (group, (time, path)) in &self.absent {
            if !self.replaced.contains(group) && newest_base.get(group) <= Some(time) {
                checked.report(format!("the file {path} of commit {time} is missing"));
            }
        }
    }

    fn report_strays(&self, snapshot: &Snapshot, checked: &mut Checked) -> Result<()> {
        let scope = &snapshot.scope;
        let now = Timeline::load(scope)?;
        let is_later_work = |time| now.find(time).is_some() && !snapshot.includes(time);
        for (path, _) in self.stored.iter().filter(|(_, file)| file.committed_size.is_none()) {
            let Some(name) = DataFileName::parse(file_name_of(path)) else { continue };
            // Up to version 6 a log's name does not tell who wrote it, and rollbacks write logs too.
            let names_its_commit = match name.kind {
                DataFileKind::Base { .. } => true,
                DataFileKind::Log { .. } => scope.definition.logs_are_named_for_commits(),
                DataFileKind::Changes => false,
            };
            let is_suspect =
                names_its_commit && Some(name.instant) >= self.first_commit && !is_later_work(name.instant);
            // A failed write may have removed its file since the listing.
            if is_suspect && checked.stray_files.len() < MAX_LISTED && scope.storage.head(path)?.is_some() {
                checked.stray_files.push(path.clone());
            }
        }
        Ok(())
    }
}
