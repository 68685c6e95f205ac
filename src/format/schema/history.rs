//! The names that a table's columns have had. With `hoodie.schema.on.read.enable`, Spark gives each column and
//! nested field a number, and can rename or drop it without touching a file.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayData, ArrayRef, make_array};
use arrow::datatypes::{DataType, Field, FieldRef};
use serde_json::Value;

use crate::error::{Result, Within, error};
use crate::format::instant::InstantTime;

/// The key in a commit's extra metadata of its numbered schema.
pub const NUMBERED_SCHEMA_KEY: &str = "latest_schema";
/// Each commit stores there every numbered schema so far.
pub const HISTORY_FOLDER: &str = ".hoodie/.schema";

#[derive(Debug)]
pub struct ColumnHistory {
    current: Value,
    /// By the instant from which each held.
    versions: BTreeMap<u64, Value>,
}

impl ColumnHistory {
    pub fn parse(current: &str, history: &[u8]) -> Result<Self> {
        let mut history: Value =
            serde_json::from_slice(history).within("the history of the table's schema")?;
        let schemas = history.get_mut("schemas").and_then(Value::as_array_mut).map(std::mem::take);
        let version = |schema: Value| Some((schema["version_id"].as_i64()?.max(0) as u64, schema));
        let versions = schemas.and_then(|schemas| schemas.into_iter().map(version).collect());
        Ok(Self {
            current: serde_json::from_str(current).within("the table's numbered schema")?,
            versions: versions
                .ok_or_else(|| error!(Corrupt, "the history of the table's schema is damaged"))?,
        })
    }

    /// Whether any column or field has changed since `commit` wrote its files.
    pub fn differs_at(&self, commit: InstantTime) -> bool {
        self.at(commit)["fields"] != self.current["fields"]
    }

    /// The name under which `commit` stored the column `name`; `None` if the column is younger.
    pub fn name_at<'a>(&'a self, commit: InstantTime, name: &'a str) -> Option<&'a str> {
        match counterparts(&self.current, self.at(commit), name) {
            Some((_, then)) => then?["name"].as_str(),
            None => Some(name),
        }
    }

    /// `field` with every name in it as `commit` stored it. What is younger gets a name that no file has.
    pub fn field_at(&self, commit: InstantTime, field: &FieldRef) -> FieldRef {
        old_field(field, &self.current, self.at(commit))
    }

    fn at(&self, commit: InstantTime) -> &Value {
        let time = commit.as_str().parse().unwrap_or(u64::MAX);
        let version = self.versions.range(..=time).next_back().or(self.versions.first_key_value());
        version.map_or(&self.current, |(_, schema)| schema)
    }
}

/// The field of `now` called `name`, and the one of `then` with its number.
fn counterparts<'a>(now: &'a Value, then: &'a Value, name: &str) -> Option<(&'a Value, Option<&'a Value>)> {
    let fields = |record: &'a Value| record["fields"].as_array().into_iter().flatten();
    let now = fields(now).find(|field| field["name"] == name)?;
    Some((now, fields(then).find(|field| field["id"] == now["id"])))
}

fn old_field(field: &FieldRef, now: &Value, then: &Value) -> FieldRef {
    Arc::new(match counterparts(now, then, field.name()) {
        None => return field.clone(),
        Some((_, None)) => Field::clone(field).with_name(format!("{} (added later)", field.name())),
        Some((now, Some(then))) => Field::clone(field)
            .with_name(then["name"].as_str().unwrap_or(field.name()))
            .with_data_type(old_type(field.data_type(), &now["type"], &then["type"])),
    })
}

fn old_type(data_type: &DataType, now: &Value, then: &Value) -> DataType {
    let with_type = |field: &FieldRef, data_type| Arc::new(Field::clone(field).with_data_type(data_type));
    let inner = |field: &FieldRef, key| with_type(field, old_type(field.data_type(), &now[key], &then[key]));
    match data_type {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| old_field(field, now, then)).collect())
        }
        DataType::List(element) => DataType::List(inner(element, "element")),
        DataType::Map(entry, sorted) if let DataType::Struct(halves) = entry.data_type() => {
            let halves = [halves[0].clone(), inner(&halves[1], "value")];
            DataType::Map(with_type(entry, DataType::Struct(halves.into())), *sorted)
        }
        leaf => leaf.clone(),
    }
}

/// The same values under a type that differs only in the names of its fields.
pub fn renamed(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    fn rename(data: &ArrayData, to: &DataType) -> Result<ArrayData> {
        let fields = match to {
            DataType::Struct(fields) if data.data_type() != to => &fields[..],
            DataType::List(inner) | DataType::Map(inner, _) => std::slice::from_ref(inner),
            _ => return Ok(data.clone()),
        };
        let children = data.child_data().iter().zip(fields).map(|(child, to)| rename(child, to.data_type()));
        let children = children.collect::<Result<_>>()?;
        Ok(data.clone().into_builder().data_type(to.clone()).child_data(children).build()?)
    }
    Ok(make_array(rename(&values.to_data(), to)?))
}
