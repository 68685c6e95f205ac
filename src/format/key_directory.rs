//! The key directory: a hash table in a base file that tells in which rows a key may be.
//!
//! Its sections lie between row groups, where no Parquet reader looks, and the footer lists them. It only narrows a
//! search, since the keys in those rows are still compared. A block that fails its checksum narrows nothing.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

/// The footer's key for the list of [`Section`]s, in JSON.
pub const FOOTER_KEY: &str = "lakewright.key_directory.v1";
pub const MAX_SECTION_ROWS: usize = ZONE_ROWS << ZONE_BITS;

/// An entry has 32 bits: the low bits of a key's hash, and then the number of its zone of rows.
const ZONE_BITS: u32 = 14;
const ZONE_ROWS: usize = 64;
/// With 18 bits of each hash, one search in 256 then finds a zone that lacks the key.
const MEAN_BLOCK_ENTRIES: usize = 1024;
const WORD_BYTES: usize = size_of::<u32>();

/// The directory of some consecutive rows. Its blocks have one size, so that a key costs one read.
/// Each holds a checksum and then entries, all little-endian.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Section {
    pub rows: Range<u64>,
    offset: u64,
    blocks: u32,
    block_bytes: u32,
}

/// Of a text key's bytes, or of an integer key's eight little-endian ones.
pub fn hash(key: &[u8]) -> u32 {
    XxHash64::oneshot(0, key) as u32
}

impl Section {
    /// The section for the rows from `first_row` on, and the bytes to store at `offset`. `subject` names the file and
    /// the keys. `None` if a few keys repeat so often that the blocks would be mostly padding.
    pub fn encode(subject: &str, first_row: u64, hashes: &[u32], offset: u64) -> Option<(Self, Vec<u8>)> {
        let rows = first_row..first_row + hashes.len() as u64;
        let blocks = hashes.len().div_ceil(MEAN_BLOCK_ENTRIES) as u32;
        let mut section = Self { rows, offset, blocks, block_bytes: 0 };
        let mut counts = vec![0; blocks as usize];
        hashes.iter().for_each(|hash| counts[section.block_of(*hash) as usize] += 1);
        let fullest = counts.iter().copied().max().filter(|count| *count <= 2 * MEAN_BLOCK_ENTRIES)?;
        let block_words = 1 + fullest;
        section.block_bytes = (block_words * WORD_BYTES) as u32;
        // Padding reads as an entry for the last zone, which costs a rare search one look too many.
        let mut words = vec![[0xff; WORD_BYTES]; blocks as usize * block_words];
        for (row, hash) in hashes.iter().enumerate() {
            let block = section.block_of(*hash) as usize;
            words[block * block_words + counts[block]] =
                (hash << ZONE_BITS | (row / ZONE_ROWS) as u32).to_le_bytes();
            counts[block] -= 1;
        }
        for (block, words) in (0..).zip(words.chunks_exact_mut(block_words)) {
            words[0] = section.checksum(subject, block, words[1..].as_flattened());
        }
        Some((section, words.into_flattened()))
    }

    pub fn block_of(&self, hash: u32) -> u32 {
        ((u64::from(hash) * u64::from(self.blocks)) >> u32::BITS) as u32
    }

    /// Where a block lies in the file.
    pub fn place_of(&self, block: u32) -> Range<u64> {
        let start = |block: u64| self.offset.saturating_add(block * u64::from(self.block_bytes));
        start(block.into())..start(u64::from(block) + 1)
    }

    /// The rows that may hold a key with one of `hashes`, going by the `bytes` of their block; `None` if those are
    /// damaged, or were made for another file or other keys.
    pub fn rows_with(&self, subject: &str, hashes: &[u32], bytes: &[u8]) -> Option<Vec<Range<u64>>> {
        let (checksum, entries) = bytes.split_first_chunk()?;
        if *checksum != self.checksum(subject, self.block_of(*hashes.first()?), entries) {
            return None;
        }
        let start = |zone: u32| self.rows.end.min(self.rows.start + u64::from(zone) * ZONE_ROWS as u64);
        let mut rows = Vec::new();
        for hash in hashes {
            let entries = entries.as_chunks().0.iter().map(|entry| u32::from_le_bytes(*entry));
            let zones = entries.map(|entry| entry ^ hash << ZONE_BITS).filter(|zone| zone >> ZONE_BITS == 0);
            rows.extend(zones.map(|zone| start(zone)..start(zone + 1)));
        }
        Some(rows)
    }

    fn checksum(&self, subject: &str, block: u32, entries: &[u8]) -> [u8; WORD_BYTES] {
        let mut sum = crc32fast::Hasher::new();
        sum.update(subject.as_bytes());
        for number in [self.rows.start, self.rows.end, self.blocks.into(), block.into()] {
            sum.update(&number.to_le_bytes());
        }
        sum.update(entries);
        sum.finalize().to_le_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Stored directories depend on it. The value is that of XXH64's specification for no input.
    #[test]
    fn the_hash_is_the_low_half_of_xxh64() {
        assert_eq!(hash(b""), 0xef46_db37_51d8_e999_u64 as u32);
    }

    #[test]
    fn every_row_of_a_full_section_is_found_but_only_for_its_own_subject() {
        let hashes = Vec::from_iter((0..MAX_SECTION_ROWS).map(|key| hash(&key.to_le_bytes())));
        let (section, bytes) = Section::encode("ours", 500, &hashes, 0).unwrap();
        for (row, hash) in (500..)
            .zip(hashes)
            .step_by(1021)
            .chain([(section.rows.end - 1, hash(&(MAX_SECTION_ROWS - 1).to_le_bytes()))])
        {
            let place = section.place_of(section.block_of(hash));
            let block = &bytes[place.start as usize..place.end as usize];
            let zones = section.rows_with("ours", &[hash], block).unwrap();
            assert!(zones.len() < 4 && zones.iter().any(|zone| zone.contains(&row)), "{row}: {zones:?}");
            assert_eq!(section.rows_with("another file", &[hash], block), None);
        }
    }

    #[test]
    fn one_key_many_times_over_gets_no_section() {
        assert_eq!(Section::encode("ours", 0, &[7; 10_000], 0), None);
    }
}
