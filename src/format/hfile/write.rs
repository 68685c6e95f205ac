//! Writes an HFile in memory.

use bytes::BufMut;

use super::{FACTS_MAGIC, MAJOR_VERSION, SCHEMA_FACT, TRAILER_BYTES, TRAILER_MAGIC, block, proto, trailer};
use crate::error::{Result, bail};

/// A look-up inflates one block.
const BLOCK_BYTES: usize = 64 << 10;
/// Java reads a key's length as a signed 16-bit number.
const MAX_KEY_BYTES: usize = i16::MAX as usize;
const COMPARATOR: &str = "org.apache.hudi.io.storage.HoodieHBaseKVComparator";
/// Java can be set to consult a bloom filter, and then fails without one. Ours lets every key through.
const OPEN_BLOOM_FILTER: &str = "/////wAAAAEBAAAACAAAAAEAAAABAAAAAf////8AAAABAQAAAAj/";

/// Takes entries in the order of their keys.
#[derive(Default)]
pub struct HFileWriter {
    file: Vec<u8>,
    block: Vec<u8>,
    index: Vec<u8>,
    blocks: u64,
    last_block_offset: u64,
    entries: u64,
    first_key: Vec<u8>,
    first_key_of_block: Vec<u8>,
    last_key: Vec<u8>,
}

impl HFileWriter {
    pub fn append(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if key.len() > MAX_KEY_BYTES {
            bail!(InvalidInput, "the metadata table holds keys of {MAX_KEY_BYTES} bytes, not {}", key.len());
        }
        if self.entries == 0 {
            key.clone_into(&mut self.first_key);
        } else if key <= self.last_key.as_slice() {
            bail!(Corrupt, "the key \"{}\" comes twice, or out of order", key.escape_ascii());
        }
        if self.block.is_empty() {
            key.clone_into(&mut self.first_key_of_block);
        }
        key.clone_into(&mut self.last_key);
        self.entries += 1;
        self.block.put_u32((key.len() + CELL_KEY_OVERHEAD) as u32);
        self.block.put_u32(value.len() as u32);
        put_cell_key(&mut self.block, key);
        self.block.put_slice(value);
        self.block.put_u8(0); // HBase's sequence number.
        if self.block.len() >= BLOCK_BYTES { self.end_block() } else { Ok(()) }
    }

    pub fn entries(&self) -> u64 {
        self.entries
    }

    /// The whole file. `schema` is that of the values.
    pub fn finish(mut self, schema: &str) -> Result<Vec<u8>> {
        self.end_block()?;
        let mut meta_index = Vec::new();
        let meta_offset = self.file.len();
        block::pack(&mut self.file, block::META, OPEN_BLOOM_FILTER.as_bytes())?;
        put_index_entry(&mut meta_index, meta_offset, self.file.len(), b"bloomFilter");

        let index_offset = self.file.len();
        block::pack(&mut self.file, block::ROOT_INDEX, &self.index)?;
        block::pack(&mut self.file, block::ROOT_INDEX, &meta_index)?;
        let facts_offset = self.file.len();
        let facts = self.facts(schema);
        block::pack(&mut self.file, block::FACTS, &facts)?;
        self.put_trailer(index_offset as u64, facts_offset as u64);
        Ok(self.file)
    }

    fn end_block(&mut self) -> Result<()> {
        if self.block.is_empty() {
            return Ok(());
        }
        let offset = self.file.len();
        block::pack(&mut self.file, block::DATA, &self.block)?;
        put_index_entry(&mut self.index, offset, self.file.len(), &cell_key(&self.first_key_of_block));
        self.block.clear();
        self.blocks += 1;
        self.last_block_offset = offset as u64;
        Ok(())
    }

    fn facts(&self, schema: &str) -> Vec<u8> {
        let last_cell = cell_key(&self.last_key);
        let facts: [(&str, &[u8]); _] = [
            (SCHEMA_FACT, schema.as_bytes()),
            ("bloomFilterTypeCode", b"DYNAMIC_V0"),
            ("minRecordKey", &self.first_key),
            ("maxRecordKey", &self.last_key),
            ("hfile.LASTKEY", &last_cell),
            // HBase's reader needs these: the first two to step over sequence numbers, the others only to exist.
            ("KEY_VALUE_VERSION", &1u32.to_be_bytes()),
            ("MAX_MEMSTORE_TS_KEY", &[0; 8]),
            ("hfile.AVG_KEY_LEN", &[0; 4]),
            ("hfile.AVG_VALUE_LEN", &[0; 4]),
        ];
        let mut message = Vec::new();
        for (name, value) in facts {
            let mut pair = Vec::new();
            proto::put_bytes_field(&mut pair, 1, name.as_bytes());
            proto::put_bytes_field(&mut pair, 2, value);
            proto::put_bytes_field(&mut message, 1, &pair);
        }
        let mut content = FACTS_MAGIC.to_vec();
        proto::put_sized(&mut content, &message);
        content
    }

    fn put_trailer(&mut self, index_offset: u64, facts_offset: u64) {
        let mut message = Vec::new();
        for (field, number) in [
            (trailer::FACTS_OFFSET, facts_offset),
            (trailer::INDEX_OFFSET, index_offset),
            (trailer::DATA_BLOCKS, self.blocks),
            (trailer::META_BLOCKS, 1),
            (trailer::ENTRIES, self.entries),
            (trailer::INDEX_LEVELS, 1),
            (trailer::FIRST_BLOCK_OFFSET, 0),
            (trailer::LAST_BLOCK_OFFSET, self.last_block_offset),
            (trailer::CODEC, trailer::GZIP),
        ] {
            proto::put_number_field(&mut message, field, number);
        }
        proto::put_bytes_field(&mut message, trailer::COMPARATOR, COMPARATOR.as_bytes());
        let end = self.file.len() + TRAILER_BYTES;
        self.file.put_slice(TRAILER_MAGIC);
        proto::put_sized(&mut self.file, &message);
        self.file.resize(end - 4, 0);
        self.file.put_u32(MAJOR_VERSION);
    }
}

const CELL_KEY_OVERHEAD: usize = 12;

/// To HBase a key is a row, followed by a column family, a timestamp and a type.
fn put_cell_key(out: &mut Vec<u8>, key: &[u8]) {
    const PUT: u8 = 4;
    out.put_u16(key.len() as u16);
    out.put_slice(key);
    out.put_u8(0);
    out.put_i64(i64::MAX);
    out.put_u8(PUT);
}

fn cell_key(key: &[u8]) -> Vec<u8> {
    let mut cell = Vec::new();
    put_cell_key(&mut cell, key);
    cell
}

fn put_index_entry(index: &mut Vec<u8>, start: usize, end: usize, key: &[u8]) {
    index.put_u64(start as u64);
    index.put_u32((end - start) as u32);
    block::put_length(index, key.len());
    index.put_slice(key);
}
