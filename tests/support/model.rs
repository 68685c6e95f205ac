//! What a table should hold: a plain map from partition and key to row.

use std::collections::BTreeMap;

use super::Row;

/// One write.
#[derive(Debug, Clone)]
pub enum Change {
    Upsert(Vec<Row>),
    /// Only of keys that the table lacks, since an insert does not look.
    Insert(Vec<Row>),
    /// By partition and key, whatever the ordering values.
    Delete(Vec<Row>),
    /// By key alone, in every partition.
    DeleteIds(Vec<i64>),
    /// Every row whose `ts` is below this.
    DeleteOlderThan(i64),
    OverwritePartitions(Vec<Row>),
    OverwriteTable(Vec<Row>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Model {
    rows: BTreeMap<(String, i64), Row>,
    /// Whether the greater `ts` wins, rather than the later row.
    event_time: bool,
}

impl Model {
    pub fn new(event_time: bool) -> Self {
        Self { rows: BTreeMap::new(), event_time }
    }

    /// The rows, sorted.
    pub fn rows(&self) -> Vec<Row> {
        self.rows.values().cloned().collect()
    }

    pub fn get(&self, part: &str, id: i64) -> Option<&Row> {
        self.rows.get(&(part.to_owned(), id))
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Upsert(rows) | Change::Insert(rows) => self.upsert(rows),
            Change::Delete(rows) => {
                self.rows.retain(|_, stored| !rows.iter().any(|row| key(row) == key(stored)));
            }
            Change::DeleteIds(ids) => self.rows.retain(|_, stored| !ids.contains(&stored.id)),
            Change::DeleteOlderThan(ts) => self.rows.retain(|_, stored| stored.ts >= *ts),
            Change::OverwritePartitions(rows) => {
                self.rows.retain(|_, stored| !rows.iter().any(|row| row.part == stored.part));
                self.upsert(rows);
            }
            Change::OverwriteTable(rows) => {
                self.rows.clear();
                self.upsert(rows);
            }
        }
    }

    /// Takes in the result of an incremental read, as a consumer that keeps a copy would.
    pub fn replay(&mut self, changes: &[Row]) {
        self.rows.extend(changes.iter().map(|row| (key(row), row.clone())));
        self.rows.retain(|_, row| !row.deleted);
    }

    /// The batch's own rows compete first, and then each winner with the stored row. A delete leaves no trace.
    fn upsert(&mut self, rows: &[Row]) {
        let beats = |new: &Row, old: Option<&Row>| !self.event_time || old.is_none_or(|old| new.ts >= old.ts);
        let mut winners = BTreeMap::new();
        for row in rows {
            if beats(row, winners.get(&key(row))) {
                winners.insert(key(row), row.clone());
            }
        }
        winners.retain(|key, row| beats(row, self.rows.get(key)));
        self.rows.extend(winners);
        self.rows.retain(|_, row| !row.deleted);
    }
}

fn key(row: &Row) -> (String, i64) {
    (row.part.clone(), row.id)
}
