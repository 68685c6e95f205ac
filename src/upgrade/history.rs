//! Gathers a table's whole history, each instant once and in order of time, without holding it in memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{Read, Seek, SeekFrom, Write};

use tempfile::SpooledTempFile;

use crate::error::{ErrorKind, Result};
use crate::format::instant::CompletionTime;
use crate::lock::Scope;
use crate::timeline::Timeline;
use crate::timeline::history::{ArchivedInstant, History, InstantKey};

const IN_MEMORY_BYTES: usize = 64 << 20;

/// Archived instants, whose contents wait in a temporary file.
pub struct Gathered {
    index: BTreeMap<InstantKey, Stored>,
    contents: SpooledTempFile,
    size: u64,
}

struct Stored {
    completed: CompletionTime,
    offset: u64,
    metadata_size: usize,
    plan_size: usize,
}

impl Gathered {
    /// The table's history, less the instants that an interrupted archival has also left `active`.
    pub fn read(scope: &Scope, active: &Timeline) -> Result<Self> {
        let contents = SpooledTempFile::new(IN_MEMORY_BYTES);
        let mut gathered = Self { index: BTreeMap::new(), contents, size: 0 };
        let (storage, definition) = (&scope.storage, &scope.definition);
        History::of(storage, definition).visit(None, &mut |instant| gathered.add(instant))?;
        // Java's downgrade drops every eleventh entry, but leaves the history that it read them from. What a
        // killed upgrade of Java's left there may be unreadable, and is then only a copy.
        let leftover = History::in_layout(storage, definition, definition.layout().other());
        match leftover.visit(None, &mut |instant| gathered.add(instant)) {
            Err(error) if error.kind() == ErrorKind::Corrupt => {}
            other => other?,
        }
        for instant in active.instants() {
            gathered.index.remove(&instant.key());
        }
        Ok(gathered)
    }

    fn add(&mut self, instant: ArchivedInstant) -> Result<()> {
        if let Entry::Vacant(place) = self.index.entry(instant.key()) {
            let ArchivedInstant { completed, metadata, plan, .. } = instant;
            self.contents.write_all(&metadata)?;
            self.contents.write_all(&plan)?;
            place.insert(Stored {
                completed,
                offset: self.size,
                metadata_size: metadata.len(),
                plan_size: plan.len(),
            });
            self.size += (metadata.len() + plan.len()) as u64;
        }
        Ok(())
    }

    pub fn into_instants(self) -> impl Iterator<Item = Result<ArchivedInstant>> {
        let Self { index, mut contents, .. } = self;
        index.into_iter().map(move |((time, action), stored)| {
            let (mut metadata, mut plan) = (vec![0; stored.metadata_size], vec![0; stored.plan_size]);
            contents.seek(SeekFrom::Start(stored.offset))?;
            contents.read_exact(&mut metadata)?;
            contents.read_exact(&mut plan)?;
            let completed = stored.completed;
            Ok(ArchivedInstant { time, completed, action, metadata: metadata.into(), plan: plan.into() })
        })
    }
}
