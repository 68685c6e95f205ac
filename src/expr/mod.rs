//! Filters: a subset of SQL that selects rows, and rules out partitions and parts of files unread.
//!
//! Text is parsed into a [`syntax`] tree, which [`bind`] turns into a [`bound`] test for one table.
//! A test is [`evaluate`]d on rows, or used to [`prune`].

mod bind;
mod bound;
mod evaluate;
mod literal;
mod parse;
mod prune;
mod syntax;
#[cfg(test)]
mod tests;

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

pub use self::prune::Bounds;
use crate::error::{Error, Result, Within};

/// A condition on rows, written as in a SQL `WHERE` clause.
///
/// It may use comparisons, `AND`, `OR`, `NOT`, `IN`, `BETWEEN`, `LIKE`, `ILIKE`, `IS [NOT] NULL`,
/// `IS [NOT] TRUE`, `IS [NOT] DISTINCT FROM`, `+ - * / %` and fields of structs (`address.city`).
/// Dates and times are quoted ISO 8601, in UTC unless they name a zone. As in Spark, NaN equals itself and
/// is greater than any other number. A filter may have 1 MiB of text and 4,000 names and operators,
/// nested 40 deep.
///
/// ```
/// let filter: lakewright::Filter = "city IN ('Oslo', 'Lima') AND day >= '2024-01-02'".parse()?;
/// # Ok::<(), lakewright::Error>(())
/// ```
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Filter {
    sql: Arc<str>,
    condition: Arc<syntax::Condition>,
}

impl Filter {
    /// Resolves names against `schema`, and gives each literal the type of what it is compared with.
    pub(crate) fn bind(&self, schema: &Schema) -> Result<Predicate> {
        let mut binder = bind::Binder::new(schema);
        let test = binder.condition(&self.condition, false).within("filter")?;
        Ok(Predicate { test: Arc::new(test), columns: binder.into_columns() })
    }
}

impl FromStr for Filter {
    type Err = Error;

    fn from_str(sql: &str) -> Result<Self> {
        Ok(Self { condition: Arc::new(parse::parse(sql).within("filter")?), sql: sql.into() })
    }
}

impl TryFrom<String> for Filter {
    type Error = Error;

    fn try_from(sql: String) -> Result<Self> {
        sql.parse()
    }
}

impl From<Filter> for String {
    fn from(filter: Filter) -> Self {
        filter.to_string()
    }
}

impl PartialEq for Filter {
    fn eq(&self, other: &Self) -> bool {
        self.sql == other.sql
    }
}

impl Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.sql)
    }
}

/// A [`Filter`] bound to a table's columns.
#[derive(Debug, Clone)]
pub struct Predicate {
    test: Arc<bound::Test>,
    columns: Vec<String>,
}

impl Predicate {
    /// The columns that it reads, each once and spelt as the table spells them.
    pub fn columns(&self) -> Vec<&str> {
        self.columns.iter().map(String::as_str).collect()
    }

    /// The rows for which it is true, and so neither false nor null. Columns are found by name.
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        evaluate::rows_passing(&self.test, batch).within("filter")
    }

    /// The only values that `column` can have in a matching row; `None` if it does not list them.
    pub fn values_allowed_in(&self, column: &str) -> Option<ArrayRef> {
        prune::values_allowed(&self.test, column)
    }

    /// Which of `zones` partitions, row groups or pages may hold a matching row. Never wrongly false.
    pub fn may_match(&self, zones: usize, bounds: &dyn Fn(&str) -> Option<Bounds>) -> BooleanBuffer {
        let known = self.columns.iter().filter_map(|name| Some((name.as_str(), bounds(name)?)));
        prune::Zones::new(zones, known).may_pass(&self.test)
    }
}
