//! Knows what the table must hold, and looks each time an instant completes. No fault touches its handle.

use lakewright::{ScanOptions, SourceBatch, Table};

use super::scheduler::ActorId;
use crate::support::{Change, Model, Row, scan};

/// Starts the message for a table that differs from the model.
pub const WRONG_ROWS: &str = "the table holds the wrong rows";

pub struct Oracle {
    table: Table,
    /// Every state that the table has been in, oldest first.
    states: Vec<Model>,
    /// What each actor is trying to commit.
    intents: Vec<Option<Intent>>,
    restores: usize,
}

struct Intent {
    change: Change,
    source: SourceBatch,

    has_landed: bool,
}

impl Oracle {
    pub fn new(table: Table, initial: Model, actors: usize) -> Self {
        Self { table, states: vec![initial], intents: (0..actors).map(|_| None).collect(), restores: 0 }
    }

    /// The number of the present state.
    pub fn now(&self) -> usize {
        self.states.len() - 1
    }

    pub fn model(&self) -> &Model {
        &self.states[self.now()]
    }

    pub fn expect(&mut self, actor: ActorId, change: &Change, source: &SourceBatch) {
        let intent = Intent { change: change.clone(), source: source.clone(), has_landed: false };
        self.intents[actor] = Some(intent);
    }

    pub fn has_landed(&self, actor: ActorId) -> bool {
        self.intents[actor].as_ref().is_some_and(|intent| intent.has_landed)
    }

    pub fn restores(&self) -> usize {
        self.restores
    }

    /// A restore takes effect when it is planned, and leads back to the first state.
    pub fn saw_restore(&mut self) {
        self.states.push(self.states[0].clone());
        self.restores += 1;
        self.intents.iter_mut().flatten().for_each(|intent| intent.has_landed = false);
        self.assert_table_matches("a restore");
    }

    /// `actor` has completed the instant at `path`. Unless that commits the actor's intent, no row may change.
    pub fn saw_completion(&mut self, actor: ActorId, path: &str) {
        let is_stored =
            |source: &SourceBatch| self.table.last_batch(&source.writer_id).unwrap().as_ref() == Some(source);
        let landed =
            self.intents[actor].as_mut().filter(|intent| !intent.has_landed && is_stored(&intent.source));
        let Some(intent) = landed else { return self.assert_table_matches(path) };
        intent.has_landed = true;

        let mut next = self.states[self.states.len() - 1].clone();
        next.apply(&intent.change);
        self.states.push(next);
        self.assert_table_matches(path);
    }

    pub fn assert_table_matches(&self, after: &str) {
        let rows = scan(&self.table, &ScanOptions::default()).unwrap();
        assert_eq!(rows, self.model().rows(), "{WRONG_ROWS} after {after}");
    }

    /// A read must return a state that the table was in while it ran.
    pub fn assert_was_current(&self, rows: &[Row], began: usize, read: &str) {
        let states: Vec<_> = self.states[began..].iter().map(Model::rows).collect();
        assert!(
            states.iter().any(|state| state == rows),
            "{read} gave {rows:?}, which is none of {states:?}"
        );
    }
}
