//! Reads the records of one file slice of the metadata table: a merge of sorted HFiles and lists of deleted keys.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use bytes::Bytes;

use crate::error::{Result, Within, bail, error};
use crate::format::delete_block;
use crate::format::hfile::HFile;
use crate::format::instant::InstantTime;
use crate::format::log_block::{BlockKind, LogBlock, header};
use crate::format::metadata_record::{Dialect, Record};
use crate::lock::Scope;
use crate::slice::{FileSlice, LogFile};

/// A larger base file is read block by block, if only some of its keys are wanted.
const WHOLE_FILE_BYTES: u64 = 1 << 20;

/// What one file or block says of a key: a record still to be decoded, or that the key is deleted.
type Change = Option<(Bytes, Dialect)>;
type Source = Box<dyn Iterator<Item = Result<(Bytes, Change)>> + Send>;

/// The prefix of every key.
pub const EVERYTHING: &[&str] = &[""];

/// Gives `visit` each live record whose key has one of `prefixes`, in the order of the keys.
/// The prefixes are sorted, and none starts with another.
pub fn scan(
    scope: &Scope,
    slice: &FileSlice,
    prefixes: &[impl AsRef<[u8]> + Sync],
    mut visit: impl FnMut(&[u8], Record) -> Result<()>,
) -> Result<()> {
    let base = slice.base.iter().map(|base| {
        let path = slice.path_of(&base.name);
        base_source(scope, &path, base.size, prefixes).within(&path)
    });
    let logs = scope.request_workers().map(&slice.logs, |log| {
        let path = slice.path_of(&log.name);
        log_sources(&scope.storage.read(&path)?, log, prefixes).within(&path)
    })?;
    let sources = base.chain(logs.into_iter().flatten().map(Ok)).collect::<Result<_>>()?;
    let is_wanted = |key: &[u8]| {
        let above = prefixes.partition_point(|prefix| prefix.as_ref() <= key);
        prefixes[..above].last().is_some_and(|prefix| key.starts_with(prefix.as_ref()))
    };
    let merge = || {
        let mut heads = Heads::of(sources)?;
        while let Some(key) = heads.least_key() {
            let (wanted, mut record) = (is_wanted(&key), None);
            while let Some(change) = heads.take(&key)? {
                record = match change.filter(|_| wanted) {
                    Some((datum, dialect)) => Record::decode(&datum, dialect)?.over(record),
                    None => None,
                };
            }
            record.map_or(Ok(()), |record| visit(&key, record))?;
        }
        Ok::<_, crate::Error>(())
    };
    merge().within(format_args!("the metadata table's file group {}", slice.file_id))
}

/// The next entry of each source. Of two with one key, the older source's comes first.
struct Heads {
    sources: Vec<(Source, Change)>,
    keys: BinaryHeap<Reverse<(Bytes, usize)>>,
}

impl Heads {
    fn of(sources: Vec<Source>) -> Result<Self> {
        let sources = sources.into_iter().map(|source| (source, None)).collect();
        let mut heads = Self { sources, keys: BinaryHeap::new() };
        (0..heads.sources.len()).try_for_each(|source| heads.advance(source).map(drop))?;
        Ok(heads)
    }

    fn least_key(&self) -> Option<Bytes> {
        self.keys.peek().map(|Reverse((key, _))| key.clone())
    }

    fn take(&mut self, wanted: &Bytes) -> Result<Option<Change>> {
        let Some(&Reverse((_, source))) = self.keys.peek().filter(|Reverse((key, _))| key == wanted) else {
            return Ok(None);
        };
        self.keys.pop();
        self.advance(source).map(Some)
    }

    /// Moves a source on, and returns the change at which it stood.
    fn advance(&mut self, source: usize) -> Result<Change> {
        let (entries, current) = &mut self.sources[source];
        let Some((key, change)) = entries.next().transpose()? else { return Ok(current.take()) };
        self.keys.push(Reverse((key, source)));
        Ok(std::mem::replace(current, change))
    }
}

fn base_source(scope: &Scope, path: &str, size: u64, prefixes: &[impl AsRef<[u8]>]) -> Result<Source> {
    if size <= WHOLE_FILE_BYTES {
        return source_in(&scope.storage.read(path)?, prefixes);
    }
    let file = HFile::open(size, |range| scope.storage.read_range(path, range))?;
    let blocks = scope.storage.read_ranges(path, &file.blocks_with(prefixes))?;
    Ok(entries_of(file, blocks))
}

fn log_sources(bytes: &Bytes, log: &LogFile, prefixes: &[impl AsRef<[u8]>]) -> Result<Vec<Source>> {
    let mut sources: Vec<(InstantTime, Source)> = Vec::new();
    for LogBlock { head, content } in LogBlock::decode_all(bytes)? {
        let commit = head.instant(header::INSTANT)?;
        // A log compaction only repeats blocks that are still there.
        let repeats = head.header.contains_key(&header::COMPACTED_INSTANTS);
        match head.kind {
            BlockKind::Rollback => {
                let target = head.instant(header::TARGET_INSTANT)?;
                sources.retain(|(earlier, _)| *earlier != target);
            }
            _ if repeats || !log.commits.contains(&commit) => {}
            BlockKind::HFile => sources.push((commit, source_in(&content, prefixes)?)),
            BlockKind::Delete => {
                let deletes = delete_block::decode(&content, &[])?;
                let mut keys: Vec<_> =
                    deletes.keys.iter().flatten().map(|key| Bytes::from(key.to_owned())).collect();
                keys.sort_unstable();
                sources.push((commit, Box::new(keys.into_iter().map(|key| Ok((key, None))))));
            }
            other => bail!(Unsupported, "a metadata table with {other:?} blocks is not supported"),
        }
    }
    Ok(sources.into_iter().map(|(_, source)| source).collect())
}

fn source_in(bytes: &Bytes, prefixes: &[impl AsRef<[u8]>]) -> Result<Source> {
    let fetch = |range: Range<u64>| {
        let part = bytes.get(range.start as usize..range.end as usize);
        part.map(|part| bytes.slice_ref(part)).ok_or_else(|| error!(Corrupt, "the HFile is cut short"))
    };
    let file = HFile::open(bytes.len() as u64, fetch)?;
    let blocks = file.blocks_with(prefixes).into_iter().map(fetch).collect::<Result<_>>()?;
    Ok(entries_of(file, blocks))
}

/// Inflates one block at a time.
fn entries_of(file: HFile, blocks: Vec<Bytes>) -> Source {
    let dialect = Dialect::of(&file.schema);
    Box::new(blocks.into_iter().flat_map(move |block| {
        let (entries, failure) = match file.entries(&block) {
            Ok(entries) => (entries, None),
            Err(error) => (Vec::new(), Some(Err(error))),
        };
        entries.into_iter().map(move |(key, datum)| Ok((key, Some((datum, dialect))))).chain(failure)
    }))
}
