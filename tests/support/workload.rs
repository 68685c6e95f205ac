//! Random writes over few keys, so that they often meet.

use fastrand::Rng;

use super::{Change, Row, row};

const PARTITIONS: [&str; 3] = ["a", "b/c", "d e"];

pub struct Workload {
    rng: Rng,
    keys: i64,
    /// How many changes have been made. It marks their rows, and makes ordering values drift upwards.
    made: i64,
}

impl Workload {
    pub fn new(seed: u64, keys: i64) -> Self {
        Self { rng: Rng::with_seed(seed), keys, made: 0 }
    }

    pub fn next_change(&mut self) -> Change {
        self.made += 1;
        match self.rng.u8(..100) {
            0..45 => Change::Upsert(self.rows()),
            45..60 => {
                let rows = self.rows().into_iter();
                Change::Upsert(rows.map(|row| if self.rng.bool() { row.tombstone() } else { row }).collect())
            }
            60..70 => Change::Insert(self.distinct_rows(self.made * self.keys)),
            70..80 => Change::Delete(self.rows()),
            80..86 => Change::DeleteIds(self.rows().iter().map(|row| row.id).collect()),
            86..90 => Change::DeleteOlderThan(self.made / 2 - 2),
            90..97 => Change::OverwritePartitions(self.distinct_rows(0)),
            _ => Change::OverwriteTable(self.distinct_rows(0)),
        }
    }

    /// Rows in one partition or in several, with repeated keys, ties and late ordering values.
    pub fn rows(&mut self) -> Vec<Row> {
        let first = self.rng.usize(..PARTITIONS.len());
        let partitions = &PARTITIONS[first..=self.rng.usize(first..PARTITIONS.len())];
        let one_row = |number| {
            let (id, part) = (self.rng.i64(0..self.keys), self.rng.choice(partitions).unwrap());
            row(id, part, self.made / 2 + self.rng.i64(-3..3), &format!("change {} row {number}", self.made))
        };
        let count = 1 + self.made * 7 % self.keys;
        (0..count).map(one_row).collect()
    }

    /// For writes that do not merge rows with equal keys.
    fn distinct_rows(&mut self, first_id: i64) -> Vec<Row> {
        let mut rows = self.rows();
        rows.sort();
        rows.dedup_by(|a, b| (a.id, &a.part) == (b.id, &b.part));
        rows.into_iter().map(|row| Row { id: first_id + row.id, ..row }).collect()
    }
}
