//! The tables that runs start from. A seed picks one.

use std::sync::OnceLock;

use crate::support::*;

pub const KEYS: i64 = 6;
/// This many consecutive seeds start from every table once.
pub const STARTS: usize = Kind::ALL.len() * Flavour::ALL.len();

const BUCKETS: &[(&str, &str)] = &[("hoodie.index.type", "BUCKET"), ("hoodie.bucket.index.num.buckets", "2")];
const METADATA: &[(&str, &str)] = &[
    ("hoodie.metadata.enable", "true"),
    ("hoodie.metadata.index.column.stats.enable", "true"),
    ("hoodie.metadata.compact.max.delta.commits", "3"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flavour {
    /// With enough history that every service is about to run, as the next two have.
    Plain,
    Bucketed,
    WithMetadataTable,
    /// The writers race for the first commit.
    Empty,
}

impl Flavour {
    const ALL: [Self; 5] = [Self::Plain, Self::WithMetadataTable, Self::Empty, Self::Bucketed, Self::Plain];
}

#[derive(Debug, Clone, Copy)]
pub struct Start(pub Kind, pub Flavour);

impl Start {
    pub fn of(seed: u64) -> Self {
        let (kinds, number) = (Kind::ALL.len(), seed as usize % STARTS);
        Self(Kind::ALL[number % kinds], Flavour::ALL[number / kinds])
    }

    /// A copy of the table of `seed`, and its rows.
    pub fn table(seed: u64) -> (TestTable, Model) {
        static TABLES: [OnceLock<(TestTable, Model)>; STARTS] = [const { OnceLock::new() }; STARTS];
        let (place, model) = TABLES[seed as usize % STARTS].get_or_init(|| Self::of(seed).build());
        (place.fork(), model.clone())
    }

    fn build(self) -> (TestTable, Model) {
        let Self(kind, flavour) = self;
        let (settings, commits) = match flavour {
            Flavour::Plain => (&[][..], 4),
            Flavour::Bucketed => (BUCKETS, 4),
            Flavour::WithMetadataTable => (METADATA, 4),
            Flavour::Empty => (&[][..], 0),
        };
        let place = TestTable::new(kind, &[EAGER_SERVICES, settings].concat());
        let (mut workload, mut model) = (Workload::new(1, KEYS), Model::new(true));
        for _ in 0..commits {
            let change = Change::Upsert([workload.rows(), rows(0..2, "a", 0, "first")].concat());
            apply(&place.open(), &change).unwrap();
            model.apply(&change);
        }
        (place, model)
    }
}
