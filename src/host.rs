//! What the program around the library may lend it: a way to be told to stop, and other machines to work on.

use std::fmt::{self, Debug};
use std::sync::Arc;

use crate::error::{Result, bail};

/// Other processes, such as Spark's executors, that take over the compactions of a handle.
pub trait Executors: Debug + Send + Sync {
    /// Has each task given to [`Table::run_task`](crate::Table::run_task), anywhere and as often as it takes.
    /// Returns one answer for each, in order.
    fn run(&self, tasks: Vec<String>) -> Result<Vec<String>>;
}

#[derive(Clone, Default)]
pub struct Host {
    pub is_interrupted: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    pub executors: Option<Arc<dyn Executors>>,
}

impl Host {
    pub fn check_interrupt(&self) -> Result<()> {
        if self.is_interrupted.as_ref().is_some_and(|is_interrupted| is_interrupted()) {
            bail!(Interrupted, "interrupted");
        }
        Ok(())
    }
}

impl Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("executors", &self.executors).finish_non_exhaustive()
    }
}
