use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;

use super::*;
use crate::error::Result;

type Entries = BTreeMap<Vec<u8>, Vec<u8>>;

fn random_key(random: &mut Rng, longest: usize) -> Vec<u8> {
    (0..random.usize(..=longest)).map(|_| *random.choice(b"ab\xc3\0").unwrap()).collect()
}

fn random_entries(random: &mut Rng, most: usize) -> Entries {
    let entry = |_| {
        let longest = if random.u8(..) == 0 { 400 } else { 12 };
        (random_key(random, longest), vec![random.u8(..); random.usize(..900)])
    };
    (0..most).map(entry).collect()
}

fn write(entries: &Entries) -> Bytes {
    let mut writer = HFileWriter::default();
    entries.iter().for_each(|(key, value)| writer.append(key, value).unwrap());
    writer.finish("the schema").unwrap().into()
}

fn read(bytes: &Bytes, prefixes: &[Vec<u8>]) -> Result<Entries> {
    let fetch = |range: std::ops::Range<u64>| bytes.slice(range.start as usize..range.end as usize);
    let file = HFile::open(bytes.len() as u64, |range| Ok(fetch(range)))?;
    assert_eq!(file.schema, "the schema");
    let mut found = Entries::new();
    for range in file.blocks_with(prefixes) {
        for (key, value) in file.entries(&fetch(range))? {
            assert!(found.insert(key.to_vec(), value.to_vec()).is_none(), "a block came twice");
        }
    }
    Ok(found)
}

#[test]
fn any_prefixes_find_their_entries() {
    for seed in 0..30 {
        let random = &mut Rng::with_seed(seed);
        let entries = random_entries(random, seed as usize * 50);
        let bytes = write(&entries);
        assert_eq!(read(&bytes, &[vec![]]).unwrap(), entries, "seed {seed}");

        let mut prefixes: Vec<_> = (0..random.usize(..6)).map(|_| random_key(random, 5)).collect();
        prefixes.sort();
        let found = read(&bytes, &prefixes).unwrap();
        let mut wanted = entries.keys().filter(|key| prefixes.iter().any(|prefix| key.starts_with(prefix)));
        assert!(wanted.all(|key| found.contains_key(key)), "seed {seed}");
    }
}

#[test]
fn a_look_up_reads_one_block_of_many() {
    let entries: Entries = (0..2000u32).map(|n| (n.to_be_bytes().to_vec(), vec![0; 500])).collect();
    let found = read(&write(&entries), &[1234u32.to_be_bytes().to_vec()]).unwrap();
    assert!(found.len() < 150 && found.contains_key(&1234u32.to_be_bytes()[..]));
}

#[test]
fn damage_gives_an_error_or_no_wrong_entry() {
    let random = &mut Rng::with_seed(1);
    let entries = random_entries(random, 200);
    let bytes = write(&entries);
    for round in 0..2000 {
        let mut damaged = bytes.to_vec();
        match round % 4 {
            0 => damaged.truncate(random.usize(..bytes.len())),
            1 => damaged[bytes.len() - TRAILER_BYTES + random.usize(..90)] = random.u8(..),
            _ => damaged[random.usize(..bytes.len() - TRAILER_BYTES)] ^= 1 << random.u8(..8),
        }
        if let Ok(found) = read(&damaged.into(), &[vec![]]) {
            assert_eq!(found, entries, "round {round}");
        }
    }
}

#[test]
fn keys_out_of_order_or_too_long_are_refused() {
    let mut writer = HFileWriter::default();
    writer.append(b"b", b"").unwrap();
    assert!(writer.append(b"b", b"").is_err());
    assert!(writer.append(b"a", b"").is_err());
    assert!(writer.append(&[b'c'; 40_000], b"").is_err());
}

/// A file as HBase writes a large one, with a two-level index, and with no gzip whose checksum would shield the parsers.
fn uncompressed_with_two_levels() -> Vec<u8> {
    let mut file = Vec::new();
    let mut put_block = |magic: &[u8], content: &[u8]| {
        let (start, size) = (file.len() as u64, (33 + content.len() as u32).to_be_bytes());
        let length = (content.len() as u32).to_be_bytes();
        file.extend([magic, &length, &length, &[0; 13], &size, content].concat());
        (start, [&start.to_be_bytes()[..], &size].concat())
    };
    let key = b"\0\x01k";
    let (_, data) = put_block(block::DATA, b"\0\0\0\x03\0\0\0\x01\0\x01kv\0");
    let (_, leaf) =
        put_block(block::LEAF_INDEX, &[&b"\0\0\0\x01\0\0\0\0\0\0\0\x0f"[..], &data, key].concat());
    let (index_at, _) = put_block(block::ROOT_INDEX, &[&leaf[..], &[3], key].concat());
    let (facts_at, _) = put_block(block::FACTS, b"PBUF\x16\x0a\x14\x0a\x06schema\x12\x0athe schema");
    let mut numbers = Vec::new();
    for (field, number) in [
        (trailer::FACTS_OFFSET, facts_at),
        (trailer::INDEX_OFFSET, index_at),
        (trailer::DATA_BLOCKS, 1),
        (trailer::ENTRIES, 1),
        (trailer::INDEX_LEVELS, 2),
    ] {
        proto::put_number_field(&mut numbers, field, number);
    }
    file.extend(TRAILER_MAGIC);
    proto::put_sized(&mut file, &numbers);
    file
}

#[test]
fn damage_that_no_checksum_catches_never_leads_outside_the_file() {
    let valid = uncompressed_with_two_levels();
    let trailer_at = valid.windows(8).position(|bytes| bytes == TRAILER_MAGIC).unwrap();
    let count_entries = |mut bytes: Vec<u8>| -> Result<usize> {
        bytes.resize(trailer_at + TRAILER_BYTES - 1, 0);
        bytes.push(MAJOR_VERSION as u8);
        let fetch = |range: std::ops::Range<u64>| {
            Bytes::copy_from_slice(&bytes[range.start as usize..range.end as usize])
        };
        let file = HFile::open(bytes.len() as u64, |range| Ok(fetch(range)))?;
        file.blocks_with(&[b""]).into_iter().map(|range| Ok(file.entries(&fetch(range))?.len())).sum()
    };
    assert_eq!(count_entries(valid.clone()).unwrap(), 1);
    lakewright_test_servers::for_each_seed(5000, |random| {
        let _ = count_entries(lakewright_test_servers::damaged(&valid, random));
    });
}
