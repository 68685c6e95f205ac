//! Reads an HFile. The caller supplies the bytes, so that a look-up fetches only the blocks that it needs.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::block::{self, take, take_length, take_number};
use super::proto::{self, Field};
use super::{FACTS_MAGIC, MAJOR_VERSION, SCHEMA_FACT, TRAILER_BYTES, TRAILER_MAGIC, trailer};
use crate::error::{Result, bail, error};

/// HBase's index has three levels at a terabyte.
const MAX_INDEX_LEVELS: u64 = 8;

/// A key and its value.
pub type Entry = (Bytes, Bytes);

/// What the end of a file says about the rest.
#[derive(Debug)]
pub struct HFile {
    /// The Avro schema of the values.
    pub schema: String,
    is_gzip: bool,
    blocks: Vec<Block>,
}

#[derive(Debug)]
struct Block {
    /// Above every key of the block before, and at most this one's first.
    lowest_key: Bytes,
    range: Range<u64>,
}

impl HFile {
    /// Reads the index of a file of `size` bytes. `fetch` is asked only for ranges inside it.
    pub fn open(size: u64, fetch: impl Fn(Range<u64>) -> Result<Bytes>) -> Result<Self> {
        let Some(end) = size.checked_sub(TRAILER_BYTES as u64) else {
            bail!(Corrupt, "the HFile is too short to have a trailer");
        };
        let trailer = read_trailer(&fetch(end..size)?)?;
        let number = |field| trailer.get(&field).copied().unwrap_or_default();
        let is_gzip = match trailer.get(&trailer::CODEC).copied() {
            Some(trailer::GZIP) => true,
            Some(trailer::UNCOMPRESSED) | None => false,
            Some(other) => bail!(Unsupported, "the HFile uses the codec {other}; Hudi writes gzip or none"),
        };
        let (index_at, facts_at) = (number(trailer::INDEX_OFFSET), number(trailer::FACTS_OFFSET));
        let levels = number(trailer::INDEX_LEVELS);
        if index_at > facts_at || facts_at > end || levels > MAX_INDEX_LEVELS {
            bail!(Corrupt, "the HFile's trailer is damaged");
        }
        let tail = fetch(index_at..end)?;
        let facts = tail.slice(((facts_at - index_at) as usize).min(tail.len())..);
        let schema = read_schema(&block::unpack(&facts, block::FACTS, is_gzip)?)?;

        let root = block::unpack(&tail, block::ROOT_INDEX, is_gzip)?;
        let mut blocks = in_order(read_root_index(&root, number(trailer::DATA_BLOCKS))?, index_at)?;
        for level in (1..levels).rev() {
            let magic = if level == 1 { block::LEAF_INDEX } else { block::MIDDLE_INDEX };
            let mut below = Vec::new();
            for index in blocks {
                below.extend(read_lower_index(&block::unpack(&fetch(index.range)?, magic, is_gzip)?)?);
            }
            blocks = in_order(below, index_at)?;
        }
        // No checksum covers the trailer, and a wrong count there would hide blocks.
        let last_block = blocks.last().map(|block| block.range.start);
        if last_block != (number(trailer::ENTRIES) > 0).then(|| number(trailer::LAST_BLOCK_OFFSET)) {
            bail!(Corrupt, "the HFile's trailer and index disagree");
        }
        Ok(Self { schema, is_gzip, blocks })
    }

    /// Where the blocks lie that may hold a key with one of the sorted `prefixes`, in order.
    pub fn blocks_with(&self, prefixes: &[impl AsRef<[u8]>]) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        let mut next = 0;
        for prefix in prefixes.iter().map(AsRef::as_ref) {
            let above = self.blocks.partition_point(|block| &block.lowest_key[..] <= prefix);
            let end = self.blocks.partition_point(|block| {
                &block.lowest_key[..] <= prefix || block.lowest_key.starts_with(prefix)
            });
            let wanted = self.blocks.get(above.saturating_sub(1).max(next)..end).unwrap_or_default();
            ranges.extend(wanted.iter().map(|block| block.range.clone()));
            next = next.max(end);
        }
        ranges
    }

    /// The entries of one block, from the bytes at a range that [`Self::blocks_with`] gave.
    pub fn entries(&self, stored: &Bytes) -> Result<Vec<Entry>> {
        let content = block::unpack(stored, block::DATA, self.is_gzip)?;
        let mut rest = &content[..];
        let mut entries = Vec::new();
        while !rest.is_empty() {
            let (key_size, value_size) = (take_number(&mut rest, 4)?, take_number(&mut rest, 4)?);
            let key = row_of(take(&mut rest, key_size)?)?;
            entries.push((content.slice_ref(key), content.slice_ref(take(&mut rest, value_size)?)));
            let _sequence_number = take_length(&mut rest)?;
        }
        Ok(entries)
    }
}

/// The trailer's numbers, by field.
fn read_trailer(mut rest: &[u8]) -> Result<BTreeMap<u64, u64>> {
    if take(&mut rest, TRAILER_MAGIC.len() as u64)? != TRAILER_MAGIC {
        bail!(Corrupt, "the HFile is cut short, or no HFile");
    }
    let version = rest.last().copied().unwrap_or_default();
    if u32::from(version) != MAJOR_VERSION {
        bail!(Unsupported, "the HFile has version {version}, not {MAJOR_VERSION}");
    }
    let number = |(name, field)| if let Field::Number(number) = field { Some((name, number)) } else { None };
    Ok(proto::fields(proto::take_sized(&mut rest)?)?.into_iter().filter_map(number).collect())
}

fn read_schema(facts: &[u8]) -> Result<String> {
    let mut rest = facts.strip_prefix(FACTS_MAGIC).unwrap_or_default();
    for (_, fact) in proto::fields(proto::take_sized(&mut rest)?)? {
        if let Field::Bytes(pair) = fact
            && let [(_, Field::Bytes(name)), (_, Field::Bytes(value))] = proto::fields(pair)?[..]
            && name == SCHEMA_FACT.as_bytes()
        {
            return Ok(String::from_utf8_lossy(value).into_owned());
        }
    }
    Err(error!(Corrupt, "the HFile has no schema"))
}

fn read_root_index(content: &Bytes, count: u64) -> Result<Vec<Block>> {
    let mut rest = &content[..];
    let block = |_| {
        let range = take_range(&mut rest)?;
        let key_size = take_length(&mut rest)?;
        Ok(Block { lowest_key: content.slice_ref(row_of(take(&mut rest, key_size)?)?), range })
    };
    (0..count).map(block).collect()
}

/// Below the root, an index starts with the offset of each entry and of their end.
fn read_lower_index(content: &Bytes) -> Result<Vec<Block>> {
    let mut rest = &content[..];
    let count = take_number(&mut rest, 4)?;
    let offsets = (0..=count).map(|_| take_number(&mut rest, 4)).collect::<Result<Vec<_>>>()?;
    let block = |(start, end): (&u64, &u64)| {
        let mut entry = take(&mut rest, end.saturating_sub(*start))?;
        let range = take_range(&mut entry)?;
        Ok(Block { lowest_key: content.slice_ref(row_of(entry)?), range })
    };
    offsets.iter().zip(offsets.iter().skip(1)).map(block).collect()
}

fn take_range(rest: &mut &[u8]) -> Result<Range<u64>> {
    let start = take_number(rest, 8)?;
    Ok(start..start.saturating_add(take_number(rest, 4)?))
}

/// Blocks that follow one another keep the work of reading a file linear in its size.
fn in_order(blocks: Vec<Block>, end: u64) -> Result<Vec<Block>> {
    let edges = blocks.iter().flat_map(|block| [block.range.start, block.range.end]).chain([end]);
    if !edges.is_sorted() {
        bail!(Corrupt, "the HFile's index is damaged");
    }
    Ok(blocks)
}

/// Hudi's key is the row of HBase's.
fn row_of(mut cell_key: &[u8]) -> Result<&[u8]> {
    let size = take_number(&mut cell_key, 2)?;
    take(&mut cell_key, size)
}
