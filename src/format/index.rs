//! What a table's index type means for a writer: where a key may be, and where a new one must go.

use super::definition::{Definition, TableType, column_list};
use super::key::{EMPTY_PART, NULL_PART};
use super::properties::Properties;
use super::version::TableVersion;
use crate::error::{Result, bail, error};

/// The writer settings that choose an index.
pub mod keys {
    pub const TYPE: &str = "hoodie.index.type";
    pub const BUCKET_COUNT: &str = "hoodie.bucket.index.num.buckets";
    pub const BUCKET_FIELDS: &str = "hoodie.bucket.index.hash.field";
    pub const CONCURRENCY: &str = "hoodie.write.concurrency.mode";
    pub const SIMPLE_MOVES: &str = "hoodie.simple.index.update.partition.path";
    pub const BLOOM_MOVES: &str = "hoodie.bloom.index.update.partition.path";
    pub const RECORD_MOVES: &str = "hoodie.record.index.update.partition.path";
}

pub const NON_BLOCKING: &str = "NON_BLOCKING_CONCURRENCY_CONTROL";
pub const DEFAULT_BUCKET_COUNT: u32 = 256;
/// A file id has eight digits for its bucket, and Spark has a task for each.
pub const MAX_BUCKET_COUNT: u32 = 99_999;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Index {
    /// A key is unique within its partition, and may be in any file group of it.
    Partitioned,
    /// A key is unique in the table. With `moves`, a row whose partition columns change goes to its new partition.
    Global { moves: bool },
    /// A key's hash names its file group.
    Bucket(Buckets),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Buckets {
    pub count: u32,
    /// Writers only add logs, and do not conflict with each other.
    pub is_non_blocking: bool,
    /// The key columns that are hashed, in the key's order.
    fields: Vec<String>,
    /// Hudi 0.x and 1.x take different values out of a key that has a colon.
    is_legacy: bool,
}

impl Index {
    /// The index that is recorded with the table.
    pub fn of(definition: &Definition) -> Result<Self> {
        Self::named_in(&definition.recorded_settings(), definition)
    }

    /// The index that a writer with `settings` would use.
    pub fn named_in(settings: &Properties, definition: &Definition) -> Result<Self> {
        let get =
            |key| settings.get(key).map(String::as_str).filter(|set| !set.is_empty()).or(definition.get(key));
        let global = |key, default| match get(key).map(str::to_ascii_lowercase) {
            None => Ok(Self::Global { moves: default }),
            Some(flag) => flag
                .parse()
                .map(|moves| Self::Global { moves })
                .map_err(|cause| error!(InvalidInput, "{key}={flag}: {cause}")),
        };
        let name = get(keys::TYPE).unwrap_or("SIMPLE").to_ascii_uppercase();
        let is_non_blocking =
            get(keys::CONCURRENCY).is_some_and(|mode| mode.eq_ignore_ascii_case(NON_BLOCKING));
        let logs_by_completion =
            definition.table_type == TableType::MergeOnRead && definition.version >= TableVersion::V8;
        if is_non_blocking && !(name == "BUCKET" && logs_by_completion) {
            bail!(
                InvalidInput,
                "{NON_BLOCKING} needs a merge-on-read table of version 8 or later, with {}=BUCKET",
                keys::TYPE
            );
        }
        match name.as_str() {
            "SIMPLE" | "BLOOM" | "RECORD_LEVEL_INDEX" => Ok(Self::Partitioned),
            "GLOBAL_SIMPLE" => global(keys::SIMPLE_MOVES, true),
            "GLOBAL_BLOOM" => global(keys::BLOOM_MOVES, true),
            "RECORD_INDEX" | "GLOBAL_RECORD_LEVEL_INDEX" => global(keys::RECORD_MOVES, false),
            "BUCKET" => Ok(Self::Bucket(Buckets {
                count: get(keys::BUCKET_COUNT).map_or(Ok(DEFAULT_BUCKET_COUNT), bucket_count)?,
                is_non_blocking,
                fields: hashed_fields(get(keys::BUCKET_FIELDS), &definition.key)?,
                is_legacy: definition.version < TableVersion::V8,
            })),
            _ => {
                bail!(Unsupported, "{}={name} asks for an index that Lakewright does not support", keys::TYPE)
            }
        }
    }

    pub fn buckets(&self) -> Option<&Buckets> {
        if let Self::Bucket(buckets) = self { Some(buckets) } else { None }
    }

    pub fn is_global(&self) -> bool {
        matches!(self, Self::Global { .. })
    }

    pub fn is_non_blocking(&self) -> bool {
        self.buckets().is_some_and(|buckets| buckets.is_non_blocking)
    }
}

fn bucket_count(text: &str) -> Result<u32> {
    text.parse().ok().filter(|count| (1..=MAX_BUCKET_COUNT).contains(count)).ok_or_else(|| {
        error!(InvalidInput, "{}={text}: expected a number from 1 to {MAX_BUCKET_COUNT}", keys::BUCKET_COUNT)
    })
}

fn hashed_fields(named: Option<&str>, key: &[String]) -> Result<Vec<String>> {
    let named = column_list(named);
    if key.is_empty() {
        bail!(Unsupported, "a bucket index on a table without a key is not supported");
    }
    if let Some(stranger) = named.iter().find(|name| !key.contains(name)) {
        bail!(InvalidInput, "{} names {stranger:?}, which is not a key column", keys::BUCKET_FIELDS);
    }
    Ok(key.iter().filter(|name| named.is_empty() || named.contains(name)).cloned().collect())
}

impl Buckets {
    pub fn of_key(&self, key: &str) -> u32 {
        self.hash(key) % self.count
    }

    /// `List.hashCode` of the values that Java's `BucketIdentifier` takes out of a key, without its sign bit.
    pub fn hash(&self, key: &str) -> u32 {
        let is_hashed = |name: &str| self.fields.iter().any(|field| field == name);
        let hash = if !key.contains(':') {
            None
        } else if self.is_legacy {
            let value = |part: &str| match part.split_once(':') {
                Some((name, value)) => is_hashed(name).then(|| value_hash(value)),
                None => Some(text_hash(part)),
            };
            Some(key.trim_end_matches(',').split(',').filter_map(value).fold(1, mix))
        } else {
            let hashed = labelled_values(key).filter(|(name, _)| key.contains(',') && is_hashed(name));
            hashed.fold(None, |hash, (_, value)| Some(mix(hash.unwrap_or(1), value_hash(value))))
        };
        hash.unwrap_or_else(|| mix(1, text_hash(key))) & (u32::MAX >> 1)
    }

    /// How the file ids of a new group for `bucket` start. Writers that do not block each other must agree on it.
    pub fn new_id_prefix(&self, bucket: u32, uuid: &str) -> String {
        let rest = if self.is_non_blocking { "-0000-0000-0000-000000000000" } else { &uuid[8..] };
        format!("{bucket:08}{rest}")
    }
}

/// Cuts `a:1,b:x` as Hudi 1.x does: a value ends at the last comma before the next label's colon.
fn labelled_values(mut rest: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let (name, after) = rest.split_once(':')?;
        let next_colon = after.find(',').and_then(|comma| Some(comma + after[comma..].find(':')?));
        let end = next_colon.and_then(|colon| after[..colon].rfind(','));
        rest = end.map_or("", |end| &after[end + 1..]);
        Some((name, end.map_or(after, |end| &after[..end])))
    })
}

fn value_hash(value: &str) -> u32 {
    if value == NULL_PART || value == EMPTY_PART { 0 } else { text_hash(value) }
}

fn text_hash(text: &str) -> u32 {
    text.encode_utf16().map(u32::from).fold(0, mix)
}

fn mix(hash: u32, next: u32) -> u32 {
    hash.wrapping_mul(31).wrapping_add(next)
}
