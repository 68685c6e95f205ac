//! HFile version 3, HBase's sorted file of keys and values, in which Hudi stores the metadata table.
//!
//! A file holds data blocks, meta blocks, an index of each, a map of facts, and a trailer of fixed size.
//! We read what HBase and Hudi's own writer produce, and write gzip blocks under a one-level index.

mod block;
mod proto;
mod read;
mod write;

pub use read::HFile;
pub use write::HFileWriter;

const TRAILER_MAGIC: &[u8] = b"TRABLK\"$";
const TRAILER_BYTES: usize = 4096;
const MAJOR_VERSION: u32 = 3;
/// Starts the block of facts.
const FACTS_MAGIC: &[u8] = b"PBUF";
/// The fact that holds the Avro schema of the values.
const SCHEMA_FACT: &str = "schema";

/// The numbers of the trailer's fields.
mod trailer {
    pub const FACTS_OFFSET: u64 = 1;
    pub const INDEX_OFFSET: u64 = 2;
    pub const DATA_BLOCKS: u64 = 5;
    pub const META_BLOCKS: u64 = 6;
    pub const ENTRIES: u64 = 7;
    pub const INDEX_LEVELS: u64 = 8;
    pub const FIRST_BLOCK_OFFSET: u64 = 9;
    pub const LAST_BLOCK_OFFSET: u64 = 10;
    pub const COMPARATOR: u64 = 11;
    pub const CODEC: u64 = 12;

    pub const GZIP: u64 = 1;
    pub const UNCOMPRESSED: u64 = 2;
}

#[cfg(test)]
mod tests;
