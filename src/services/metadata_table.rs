//! The upkeep of the metadata table: its compaction, then the ordinary cleaning and archival, run on it.

use super::{archival, clean};
use crate::error::Result;
use crate::lock::{Held, Scope};
use crate::metadata;
use crate::timeline::Timeline;

/// Takes the data table's lock only if a compaction is due. `timeline` is the data table's.
pub fn maintain_if_due(data: &Scope, timeline: &Timeline) -> Result<()> {
    if !metadata::is_compaction_due(data, timeline)? {
        return Ok(());
    }
    let held = data.lock()?;
    maintain(&held).map_err(|error| held.explain(error))
}

fn maintain(held: &Held) -> Result<()> {
    let Some(store) = metadata::compact(held)? else { return Ok(()) };
    clean::clean_if_due(&store.scope, &store.timeline)?;
    archival::archive_if_due(&store.scope, &Timeline::list(&store.scope)?)
}
