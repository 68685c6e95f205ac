//! The plans and results of table services, as Hudi stores them in Avro files on the timeline.
//!
//! Each module pairs its structs with their schemas. Names follow Hudi's model classes.

pub mod clean;
pub mod compaction;
pub mod replace;
pub mod restore;
pub mod rollback;
pub mod savepoint;

pub use clean::clean_horizon;
pub use compaction::CompactionPlan;
pub use replace::ReplacePlan;
pub use rollback::RollbackPlan;

/// The last part of a path. Plans name files by name alone or by URL, depending on their kind and age.
pub fn file_name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

#[cfg(test)]
mod tests;
