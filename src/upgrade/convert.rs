//! Turns one instant's files into those of the other layout.

use std::time::SystemTime;

use bytes::Bytes;

use crate::error::{Result, Within};
use crate::format::commit::CommitMetadata;
use crate::format::instant::{Action, InstantFile, State};
use crate::format::plans::ReplacePlan;
use crate::format::version::Layout;
use crate::lock::Scope;
use crate::timeline::Instant;

/// A timeline file for the other layout.
pub struct Converted {
    pub file: InstantFile,
    pub content: Bytes,
    /// Version 6 reads completion times from this.
    pub modified: Option<SystemTime>,
}

/// The files that `instant` has in `layout`, one for each of `states`.
pub fn convert(scope: &Scope, instant: &Instant, states: &[State], layout: Layout) -> Result<Vec<Converted>> {
    let place = format!("{} {}", instant.action, instant.time);
    // Java's two layouts put different things in the early files of a write. Nothing needs them but the plan.
    let has_plan = !matches!(instant.requested_as, Action::Commit | Action::DeltaCommit);
    let plan = if has_plan { instant.read(scope, State::Requested)? } else { Bytes::new() };
    let pending_action = pending_action(instant.requested_as, &plan, layout);
    let convert_state = |&state: &State| {
        let content = match (state, instant.action.writes_data()) {
            (State::Requested, _) => plan.clone(),
            (State::Inflight, true) => Bytes::new(),
            // Hudi 0.15 cannot archive a clean whose inflight file lacks the plan.
            (State::Inflight, false) if instant.action == Action::Clean && !plan.is_empty() => plan.clone(),
            (State::Completed, true) => {
                let commit = CommitMetadata::decode(&instant.read(scope, state)?).within(&place)?;
                commit.encode(layout, instant.action)?.into()
            }
            (_, false) => instant.read(scope, state)?,
        };
        let completed = instant.completed.filter(|_| state == State::Completed);
        let action = if state == State::Completed { instant.action } else { pending_action };
        let moment = completed.map_or(instant.time, |completed| completed.0);
        Ok(Converted {
            file: InstantFile { time: instant.time, action, state, completed },
            content,
            modified: scope.settings.zone.time_of(moment).filter(|_| layout == Layout::V1),
        })
    };
    states.iter().map(convert_state).collect()
}

/// Java's upgrade calls every pending replacecommit a clustering. We ask the plan.
fn pending_action(requested_as: Action, plan: &[u8], layout: Layout) -> Action {
    match requested_as {
        Action::ReplaceCommit | Action::Clustering => {
            let is_clustering = ReplacePlan::decode(plan).is_ok_and(|plan| plan.is_clustering());
            if is_clustering && layout == Layout::V2 { Action::Clustering } else { Action::ReplaceCommit }
        }
        other => other,
    }
}
