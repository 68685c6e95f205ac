//! Where each row of a write goes if its key is new, on tables where one partition's rows cannot all go together.

use std::collections::BTreeMap;

use super::staged::Partitioned;
use crate::error::Result;
use crate::format::index::Index;

/// A partition and, under the bucket index, one of its buckets.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub partition: String,
    pub hash_bucket: Option<u32>,
}

pub struct Places {
    pub all: Vec<Place>,
    /// For each row, by its position in the input, its place among them. Empty if there is just one.
    of_row: Vec<u32>,
}

impl Places {
    /// For the rows that `input` holds under `partition`. A delete that names no partition has no place.
    pub fn of(input: &Partitioned, partition: &Option<String>, bucket: usize) -> Result<Self> {
        let context = &input.context;
        let mut numbers = BTreeMap::new();
        let mut number_of = |partition: &str, hash_bucket| {
            let next = numbers.len() as u32;
            *numbers.entry(Place { partition: partition.to_owned(), hash_bucket }).or_insert(next)
        };
        let mut of_row = Vec::new();
        match (partition, &context.index) {
            (Some(partition), Index::Bucket(buckets)) => {
                let mut known = vec![None; buckets.count as usize];
                for rows in input.spool.read(bucket) {
                    for key in context.key_encoder.encode(&rows?)?.iter().flatten() {
                        let hash_bucket = buckets.of_key(key);
                        let known = &mut known[hash_bucket as usize];
                        of_row.push(*known.get_or_insert_with(|| number_of(partition, Some(hash_bucket))));
                    }
                }
            }
            (Some(partition), _) => drop(number_of(partition, None)),
            (None, _) if input.operation == super::Operation::Delete => {}
            (None, _) => {
                for rows in input.spool.read(bucket) {
                    let (paths, path_of_row) = context.partition_encoder.assign(&rows?, 0)?;
                    let known: Vec<_> = paths.iter().map(|path| number_of(path, None)).collect();
                    of_row.extend(path_of_row.iter().map(|path| known[*path as usize]));
                }
            }
        }
        let mut all: Vec<_> = numbers.into_iter().collect();
        all.sort_by_key(|(_, number)| *number);
        if all.len() == 1 {
            of_row = Vec::new();
        }
        Ok(Self { all: all.into_iter().map(|(place, _)| place).collect(), of_row })
    }

    /// The position in [`Self::all`] of the place of the row at `origin`.
    pub fn of_row(&self, origin: u32) -> usize {
        self.of_row.get(origin as usize).map_or(0, |place| *place as usize)
    }

    pub fn partition_of(&self, origin: u32) -> Option<&str> {
        self.all.get(self.of_row(origin)).map(|place| place.partition.as_str())
    }
}
