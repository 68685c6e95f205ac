//! The steps between neighbouring table versions: what each refuses, and what it does to the properties.
//!
//! A change over several versions runs them in a row, and stores only the result.

mod eight_to_nine;
mod five_to_six;
mod four_to_five;
mod six_to_eight;

pub use self::five_to_six::delete_plan_copies;
use crate::error::{Result, bail};
use crate::format::definition::{Definition, keys};
use crate::format::index::Index;
use crate::format::payload::{Payload, has_merge_properties};
use crate::format::properties::Properties;
use crate::format::version::TableVersion::{self, V4, V5, V6, V8, V9};
use crate::lock::Scope;
use crate::snapshot::Snapshot;

/// One step, in one direction.
pub struct Step {
    pub from: TableVersion,
    pub to: TableVersion,
    /// What it does, for people.
    pub about: &'static str,
    /// Edits the properties that the steps before it have left, or refuses. It changes nothing stored.
    edit: fn(&mut Edit) -> Result<()>,
}

/// The properties on their way to another version.
pub struct Edit<'a> {
    /// The table as it is stored.
    scope: &'a Scope,
    snapshot: &'a Snapshot,
    properties: Properties,
    /// What other engines will do differently afterwards.
    warnings: Vec<String>,
}

const STEPS: [&Step; 6] = [
    &four_to_five::UP,
    &five_to_six::UP,
    &six_to_eight::UP,
    &eight_to_nine::UP,
    &eight_to_nine::DOWN,
    &six_to_eight::DOWN,
];

/// The steps that lead from one version to another, in order.
pub fn between(from: TableVersion, to: TableVersion) -> impl Iterator<Item = &'static Step> {
    let span = from.min(to)..=from.max(to);
    let is_on_the_way = move |step: &&Step| span.contains(&step.from) && span.contains(&step.to);
    STEPS.into_iter().filter(is_on_the_way).filter(move |step| (step.from < step.to) == (from < to))
}

/// The table's definition at version `to`, and warnings about it.
pub fn apply(snapshot: &Snapshot, to: TableVersion) -> Result<(Definition, Vec<String>)> {
    let scope = &snapshot.scope;
    let mut edit =
        Edit { scope, snapshot, properties: scope.definition.properties.clone(), warnings: Vec::new() };
    for step in between(scope.definition.version, to) {
        (step.edit)(&mut edit)?;
        edit.set(keys::VERSION, step.to);
    }
    if scope.definition.version != to {
        keep_payload(&mut edit, to)?;
    }
    let target = Definition::parse(edit.properties)?;
    Index::of(&target)?;
    Ok((target, edit.warnings))
}

/// The steps store a merge mode. A payload class that says more has its own properties in each version.
fn keep_payload(edit: &mut Edit, to: TableVersion) -> Result<()> {
    let definition = &edit.scope.definition;
    let Some(payload) = Payload::special_of(definition)? else {
        if to < V9 && has_merge_properties(definition) {
            bail!(
                Unsupported,
                "versions before 9 cannot express the table's delete marker or partial updates"
            );
        }
        return Ok(());
    };
    if let Some(ordering) = payload.stored_ordering(to).filter(|_| to.max(definition.version) >= V9) {
        edit.set(if to >= V9 { keys::ORDERING_FIELDS } else { keys::PRECOMBINE_FIELD }, ordering);
    }
    for (key, value) in payload.properties(to) {
        if value.is_empty() { edit.remove(key) } else { edit.set(key, value) }
    }
    Ok(())
}

/// The releases of Hudi that can open a table of this version.
pub fn readable_by(version: TableVersion) -> &'static str {
    match version {
        V4 => "Hudi 0.11 and later",
        V5 => "Hudi 0.12 and later",
        V6 => "Hudi 0.14 and later",
        V8 => "Hudi 1.0 and later",
        V9 => "Hudi 1.1 and later",
    }
}

impl Edit<'_> {
    /// A value, unless it is empty.
    fn get(&self, key: &str) -> Option<String> {
        self.properties.get(key).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn set(&mut self, key: &str, value: impl ToString) {
        self.properties.insert(key.to_owned(), value.to_string());
    }

    fn remove(&mut self, key: &str) {
        self.properties.remove(key);
    }

    fn rename(&mut self, old: &str, new: &str) {
        if let Some(value) = self.get(old) {
            self.set(new, value);
        }
        self.remove(old);
    }
}
