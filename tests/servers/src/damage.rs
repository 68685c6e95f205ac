//! Seeded damage to valid input, for testing parsers.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fastrand::Rng;

/// Where lengths, counts and syntax go wrong: the edges of fixed and variable-length numbers, and special text.
const EDGES: [&[u8]; 22] = [
    &[0],
    &[0x7f],
    &[0x80],
    &[0; 4],
    &[0xff; 4],
    &[0x7f, 0xff, 0xff, 0xff],
    &[0xff; 8],
    &[0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
    &[0xfe, 0xff, 0xff, 0xff, 0x0f],
    &[0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01],
    &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01],
    b"-",
    b"0",
    b"99999999999999999",
    b"18446744073709551615",
    b"1e999999999",
    b"\"",
    b"\\",
    b"\\ud83d",
    b"\n",
    b"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[",
    "é😀".as_bytes(),
];

/// `valid` with one to three changes.
pub fn damaged(valid: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = valid.to_vec();
    for _ in 0..*random.choice(&[1, 1, 1, 2, 3]).unwrap() {
        let (here, there) = (span(bytes.len(), random), span(bytes.len(), random));
        let edge = *random.choice(&EDGES).unwrap();
        // Most changes keep the length, or the outermost check would catch them all.
        let (replaced, with) = match random.u8(..12) {
            0 => (here.start..bytes.len(), Vec::new()),
            1 => (here, Vec::new()),
            2 => (here.start..here.start, bytes[there].to_vec()),
            3 => (here.start..here.start, edge.to_vec()),
            4..7 => (here.start..here.start + edge.len(), edge.to_vec()),
            7 => (here.start..here.start + there.len(), bytes[there].to_vec()),
            8 => (here.start..here.start + 1, vec![random.u8(..)]),
            _ => {
                (here.start..here.start + 1, vec![bytes.get(here.start).unwrap_or(&0) ^ 1 << random.u8(..8)])
            }
        };
        bytes.splice(replaced.start..replaced.end.min(bytes.len()), with);
    }
    bytes
}

/// A few bytes, half the time near an end, where headers and trailers are.
fn span(length: usize, random: &mut Rng) -> Range<usize> {
    let start = match random.u8(..4) {
        0 => random.usize(..=length.min(100)),
        1 => length - random.usize(..=length.min(300)),
        _ => random.usize(..=length),
    };
    start..length.min(start + random.usize(1..24))
}

/// Runs `case` on `quick` seeds, or on those that `LAKEWRIGHT_SEEDS=FROM..TO` names. A failure names its seed.
pub fn for_each_seed(quick: u64, mut case: impl FnMut(&mut Rng)) {
    let named = std::env::var("LAKEWRIGHT_SEEDS").ok().map(|seeds| {
        let (from, to) = seeds.split_once("..").expect("LAKEWRIGHT_SEEDS looks like 0..100000");
        from.parse().unwrap()..to.parse().unwrap()
    });
    for seed in named.unwrap_or(0..quick) {
        if let Err(failure) = catch_unwind(AssertUnwindSafe(|| case(&mut Rng::with_seed(seed)))) {
            eprintln!("to run this case again, set LAKEWRIGHT_SEEDS={seed}..{}", seed + 1);
            resume_unwind(failure);
        }
    }
}
