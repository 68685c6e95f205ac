//! The log archive of version 6: `HoodieArchivedMetaEntry` records in Avro blocks.
//!
//! Java stores an entry for each state of an instant. We store one, with the plan beside the result, as
//! Java's own downgrade does.

use std::collections::HashMap;

use bytes::{Buf, BufMut, Bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ArchivedInstant, InstantKey};
use crate::error::{Error, Result, Within, bail, error};
use crate::format::avro_file::shape::{optional, record};
use crate::format::avro_file::{AvroSchema, OwnSchema, own};
use crate::format::commit::{self, CommitMetadata};
use crate::format::instant::{Action, CompletionTime, InstantTime};
use crate::format::log_block::{BlockHead, BlockKind, LogBlock, MAGIC, header, take, take_u32};
use crate::format::plans::clean::{self, CleanPlan, CleanResult};
use crate::format::plans::rollback::{self, RollbackResult};
use crate::format::plans::savepoint::{self, Savepoint};
use crate::format::plans::{CompactionPlan, ReplacePlan, compaction, replace};
use crate::format::version::Layout;

const FILE_PREFIX: &str = ".commits_.archive.";
/// Java's files end in `_1-0-1`, so this token marks ours.
const OWN_TOKEN: &str = "_0-0-0";
const CONTENT_VERSION: u32 = 3;
const COMPLETED: &str = "COMPLETED";

static SCHEMA: OwnSchema = OwnSchema::new(|| own(shape()));

/// The name of our archive file of the given number.
pub fn file_name(number: u64) -> String {
    format!("{FILE_PREFIX}{number}{OWN_TOKEN}")
}

/// The number of an archive file, ours or Java's. Later files have greater ones.
pub fn file_number(name: &str) -> Option<u64> {
    name.strip_prefix(FILE_PREFIX)?.split('_').next()?.parse().ok()
}

fn schema() -> Result<&'static AvroSchema> {
    SCHEMA.as_deref().map_err(Error::clone)
}

/// One log block that holds entries from [`encode`].
pub fn block(entries: &[Vec<u8>]) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    content.put_u32(CONTENT_VERSION);
    content.put_u32(entries.len() as u32);
    for entry in entries {
        content.put_u32(entry.len() as u32);
        content.put_slice(entry);
    }
    Ok(LogBlock::new(BlockKind::Avro, [(header::SCHEMA, schema()?.text().to_owned())], content).encode())
}

/// The blocks of an archive file. Java writes in place, so a killed archiver leaves part of a block. Its
/// instants were still active, and the next run archives them again.
pub fn whole_blocks(file: &Bytes) -> Result<Vec<LogBlock>> {
    if !file.starts_with(MAGIC) && !MAGIC.starts_with(file) {
        bail!(Corrupt, "this is not a log file");
    }
    let (mut blocks, mut rest) = (Vec::new(), file.clone());
    while !rest.is_empty() {
        let size = BlockHead::decode(&rest).ok().and_then(|(_, size)| usize::try_from(size).ok());
        let whole = size.filter(|size| *size <= rest.len());
        let whole = whole.and_then(|size| Some((LogBlock::decode_all(&rest.slice(..size)).ok()?, size)));
        let next_magic = || rest.windows(MAGIC.len()).skip(1).position(|bytes| bytes == MAGIC);
        let (found, skip) =
            whole.unwrap_or_else(|| (Vec::new(), next_magic().map_or(rest.len(), |at| at + 1)));
        blocks.extend(found.into_iter().filter(|block| block.head.kind == BlockKind::Avro));
        rest.advance(skip);
    }
    Ok(blocks)
}

/// The instants that a block has entries for.
pub fn keys(block: &LogBlock) -> Result<Vec<InstantKey>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Key {
        commit_time: InstantTime,
        action_type: String,
    }
    let parse = |key: Key| Ok((key.commit_time, parse_action(&key.action_type, key.commit_time)?));
    entries(block)?.map(|key| parse(key?)).collect()
}

fn entries<T: DeserializeOwned>(block: &LogBlock) -> Result<impl Iterator<Item = Result<T>>> {
    let schema = AvroSchema::parse(block.head.header.get(&header::SCHEMA).map_or("", String::as_str))?;
    let mut rest = &block.content[..];
    let (_version, count) = (take_u32(&mut rest)?, take_u32(&mut rest)?);
    Ok((0..count).map(move |_| {
        let length = take_u32(&mut rest)?;
        schema.decode_datum(take(&mut rest, length.into())?)
    }))
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    commit_time: String,
    action_type: String,
    /// Absent from the oldest archives, which hold only completed instants.
    action_state: Option<String>,
    /// Absent before Hudi 0.14.
    state_transition_time: Option<String>,
    hoodie_commit_metadata: Option<CommitMetadata>,
    hoodie_replace_commit_metadata: Option<CommitMetadata>,
    hoodie_clean_metadata: Option<CleanResult>,
    hoodie_rollback_metadata: Option<RollbackResult>,
    hoodie_save_point_metadata: Option<Savepoint>,
    hoodie_compaction_plan: Option<CompactionPlan>,
    hoodie_cleaner_plan: Option<CleanPlan>,
    hoodie_requested_replace_metadata: Option<ReplacePlan>,
}

impl Entry {
    fn plan(&self) -> Result<Option<Vec<u8>>> {
        let compaction = self.hoodie_compaction_plan.as_ref().map(CompactionPlan::encode);
        compaction
            .or_else(|| self.hoodie_cleaner_plan.as_ref().map(CleanPlan::encode))
            .or_else(|| self.hoodie_requested_replace_metadata.as_ref().map(ReplacePlan::encode))
            .transpose()
    }

    fn metadata(&self, action: Action) -> Result<Option<Vec<u8>>> {
        let commit = self.hoodie_replace_commit_metadata.as_ref().or(self.hoodie_commit_metadata.as_ref());
        commit
            .map(|commit| commit.encode(Layout::V2, action))
            .or_else(|| self.hoodie_clean_metadata.as_ref().map(CleanResult::encode))
            .or_else(|| self.hoodie_rollback_metadata.as_ref().map(RollbackResult::encode))
            .or_else(|| self.hoodie_save_point_metadata.as_ref().map(Savepoint::encode))
            .transpose()
    }
}

/// One instant as an entry.
pub fn encode(instant: &ArchivedInstant) -> Result<Vec<u8>> {
    let ArchivedInstant { time, completed, action, metadata, plan } = instant;
    let mut entry = Entry {
        commit_time: time.to_string(),
        action_type: action.to_string(),
        action_state: Some(COMPLETED.into()),
        state_transition_time: Some(completed.to_string()),
        ..Entry::default()
    };
    let place = format_args!("{action} {time}");
    let commit = || CommitMetadata::decode(metadata).map(with_operation).within(place);
    // Java keeps other things than plans in a plan's place, and nothing depends on an archived plan.
    match action {
        Action::Commit | Action::DeltaCommit => {
            entry.hoodie_commit_metadata = Some(commit()?);
            entry.hoodie_compaction_plan = CompactionPlan::decode(plan).ok();
        }
        Action::ReplaceCommit => {
            entry.hoodie_replace_commit_metadata = Some(commit()?);
            entry.hoodie_requested_replace_metadata =
                ReplacePlan::decode(plan).ok().filter(|plan| plan.operation_type.is_some());
        }
        Action::Clean | Action::Rollback | Action::Savepoint if metadata.is_empty() => {}
        Action::Clean => {
            entry.hoodie_clean_metadata = Some(CleanResult::decode(metadata).within(place)?);
            entry.hoodie_cleaner_plan = CleanPlan::decode(plan).ok();
        }
        Action::Rollback => {
            entry.hoodie_rollback_metadata = Some(RollbackResult::decode(metadata).within(place)?);
        }
        Action::Savepoint => {
            entry.hoodie_save_point_metadata = Some(Savepoint::decode(metadata).within(place)?);
        }
        _ => bail!(Unsupported, "the archive of table version 6 has no place for {action} {time}"),
    }
    schema()?.encode_datum(&entry)
}

/// Java parses the operation as an enum, which has no empty value.
fn with_operation(mut commit: CommitMetadata) -> CommitMetadata {
    if commit.operation.is_empty() {
        commit.operation = "UNKNOWN".into();
    }
    commit
}

/// Joins the entries of an archive, taken in their stored order, into instants.
#[derive(Default)]
pub struct EntryReader {
    /// The plans of instants whose completed entry is still to come.
    plans: HashMap<InstantKey, Vec<u8>>,
}

impl EntryReader {
    /// Gives `visit` the instants that the block's entries complete.
    pub fn read_block(
        &mut self,
        block: &LogBlock,
        visit: &mut dyn FnMut(ArchivedInstant) -> Result<()>,
    ) -> Result<()> {
        entries(block)?.try_for_each(|entry| self.read(entry?)?.map_or(Ok(()), &mut *visit))
    }

    fn read(&mut self, entry: Entry) -> Result<Option<ArchivedInstant>> {
        let time = parse_time(&entry.commit_time)?;
        let action = parse_action(&entry.action_type, time)?;
        if entry.action_state.as_deref().is_some_and(|state| state != COMPLETED) {
            if !self.plans.contains_key(&(time, action)) {
                self.plans.extend(entry.plan()?.map(|plan| ((time, action), plan)));
            }
            return Ok(None);
        }
        let earlier_plan = self.plans.remove(&(time, action));
        Ok(Some(ArchivedInstant {
            time,
            completed: parse_completion(entry.state_transition_time.as_deref(), time),
            action,
            metadata: entry.metadata(action)?.map(Bytes::from).unwrap_or_default(),
            plan: entry.plan()?.or(earlier_plan).map(Bytes::from).unwrap_or_default(),
        }))
    }
}

pub(super) fn parse_time(text: &str) -> Result<InstantTime> {
    text.parse().map_err(|cause| error!(Corrupt, "an archived entry is damaged: {cause}"))
}

pub(super) fn parse_action(name: &str, time: InstantTime) -> Result<Action> {
    Action::from_name(name)
        .map(Action::when_completed)
        .ok_or_else(|| error!(Unsupported, "archived instant {time} has the unknown action {name:?}"))
}

/// Where no completion time was stored, Hudi takes the requested time.
pub(super) fn parse_completion(text: Option<&str>, time: InstantTime) -> CompletionTime {
    CompletionTime(text.and_then(|text| text.parse().ok()).unwrap_or(time))
}

fn shape() -> Value {
    // Java casts these to its own string class, which it gets only when the schema asks.
    let text = |name| (name, optional(json!({"type": "string", "avro.java.string": "String"})));
    record(
        "HoodieArchivedMetaEntry",
        [
            ("hoodieCommitMetadata", optional(commit::commit_shape())),
            ("hoodieCleanMetadata", optional(clean::result_shape())),
            ("hoodieRollbackMetadata", optional(rollback::result_shape())),
            ("hoodieSavePointMetadata", optional(savepoint::shape())),
            text("commitTime"),
            text("actionType"),
            ("hoodieCompactionPlan", optional(compaction::plan_shape())),
            ("hoodieCleanerPlan", optional(clean::plan_shape())),
            text("actionState"),
            ("hoodieReplaceCommitMetadata", optional(commit::replace_shape())),
            ("hoodieRequestedReplaceMetadata", optional(replace::plan_shape())),
            text("stateTransitionTime"),
        ],
    )
}
