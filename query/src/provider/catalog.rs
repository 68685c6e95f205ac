//! The tables that SQL may name. Nothing else is within its reach.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::logical_expr::TableType;
use lakewright::{Config, Folder, Table};

use super::{TableSnapshot, check_table_name};
use crate::error::{Result, bail};
use crate::threads::{blocking, locked};

/// Joins a table's name and a time: `"orders@2024-01-02T03:04:05Z"`.
pub const AS_OF_MARK: char = '@';

/// Named tables, as a DataFusion schema. Each statement gets the latest snapshot of each table that it names,
/// or with `"name@time"` an earlier one. Clones share their tables.
#[derive(Clone, Default)]
pub struct Catalog {
    entries: Arc<Mutex<BTreeMap<String, Entry>>>,
    folder: Option<(Folder, Config)>,
    /// Overrides the time of every table.
    checkpoint: Option<String>,
}

#[derive(Clone)]
enum Entry {
    Hudi(Arc<Table>),
    Other(Arc<dyn TableProvider>),
}

impl Catalog {
    /// No tables yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// The tables directly under a folder, by their folders' names, including those that appear later.
    /// Each is opened with `config`.
    pub fn from_folder(location: &str, config: &Config) -> Result<Self> {
        Ok(Self { folder: Some((Folder::open(location, config)?, config.clone())), ..Self::default() })
    }

    /// Names a Hudi table.
    pub fn add(&self, name: &str, table: impl Into<Arc<Table>>) -> Result<()> {
        self.insert(name, Entry::Hudi(table.into()))
    }

    /// Names a table of any other kind.
    pub fn add_provider(&self, name: &str, table: Arc<dyn TableProvider>) -> Result<()> {
        self.insert(name, Entry::Other(table))
    }

    /// The tables' names, in order. It blocks while it lists the folder.
    pub fn names(&self) -> Result<Vec<String>> {
        let mut names: Vec<String> = locked(&self.entries).keys().cloned().collect();
        if let Some((folder, _)) = &self.folder {
            names.extend(folder.tables()?.into_iter().filter(|name| check_table_name(name).is_ok()));
        }
        names.sort_unstable();
        names.dedup();
        Ok(names)
    }

    /// The same tables, each read at `checkpoint`.
    pub(crate) fn at(&self, checkpoint: &str) -> Self {
        Self { checkpoint: Some(checkpoint.to_owned()), ..self.clone() }
    }

    /// Pins the table that `reference` names. It blocks.
    pub(crate) fn pin(&self, reference: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let (name, time) =
            reference.split_once(AS_OF_MARK).map_or((reference, None), |(name, time)| (name, Some(time)));
        Ok(match (self.find(name)?, self.checkpoint.as_deref().or(time)) {
            (None, _) => None,
            (Some(Entry::Hudi(table)), time) => {
                Some(Arc::new(TableSnapshot::new(table, time.map(str::parse).transpose()?)?))
            }
            (Some(Entry::Other(table)), None) => Some(table),
            (Some(Entry::Other(_)), Some(_)) => bail!(Invalid, "{name} is no Hudi table, and has no past"),
        })
    }

    fn insert(&self, name: &str, entry: Entry) -> Result<()> {
        check_table_name(name)?;
        let mut entries = locked(&self.entries);
        if entries.contains_key(name) {
            bail!(Invalid, "two tables are named {name}");
        }
        entries.insert(name.to_owned(), entry);
        Ok(())
    }

    /// Only a name that the folder's own listing gave ever becomes part of a path.
    fn find(&self, wanted: &str) -> Result<Option<Entry>> {
        let known = |name: &str| locked(&self.entries).get(name).cloned();
        if let Some(entry) = known(wanted) {
            return Ok(Some(entry));
        }
        // SQL lowers the case of a name that is not quoted.
        let names = self.names()?;
        let exact = names.iter().find(|name| *name == wanted);
        let Some(name) = exact.or_else(|| names.iter().find(|name| name.eq_ignore_ascii_case(wanted))) else {
            return Ok(None);
        };
        match (known(name), &self.folder) {
            (None, Some((folder, config))) => {
                let table =
                    Table::builder(format!("{}/{name}", folder.url())).config(config.clone()).open()?;
                let entry = Entry::Hudi(Arc::new(table));
                locked(&self.entries).insert(name.clone(), entry.clone());
                Ok(Some(entry))
            }
            (entry, _) => Ok(entry),
        }
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(locked(&self.entries).keys()).finish()
    }
}

#[async_trait]
impl SchemaProvider for Catalog {
    fn table_names(&self) -> Vec<String> {
        self.names()
            .inspect_err(|error| tracing::warn!("cannot list the tables: {error}"))
            .unwrap_or_default()
    }

    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        let (catalog, name) = (self.clone(), name.to_owned());
        Ok(blocking(move || catalog.pin(&name)).await?)
    }

    async fn table_type(&self, _name: &str) -> datafusion::error::Result<Option<TableType>> {
        Ok(Some(TableType::Base))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.find(name).is_ok_and(|entry| entry.is_some())
    }
}
