//! Building blocks for the schemas of Hudi's timeline records.
//!
//! Java resolves a file's schema against its own by name, so ours need only the fields that we fill in.

use std::collections::HashSet;

use serde_json::{Value, json};

pub const NAMESPACE: &str = "org.apache.hudi.avro.model";

/// A record of Hudi's model. One that is used twice in a schema is defined only once.
pub fn record<const N: usize>(name: &str, fields: [(&str, Value); N]) -> Value {
    let fields = fields.map(|(name, kind)| json!({"name": name, "type": kind}));
    json!({"type": "record", "name": name, "fields": fields.as_slice()})
}

/// A type that is always present, such as `plain("string")`.
pub fn plain(kind: &str) -> Value {
    kind.into()
}

/// A value or null.
pub fn optional(kind: impl Into<Value>) -> Value {
    json!(["null", kind.into()])
}

/// A list.
pub fn array(items: impl Into<Value>) -> Value {
    json!({"type": "array", "items": items.into()})
}

/// A map from strings.
pub fn map(values: impl Into<Value>) -> Value {
    json!({"type": "map", "values": values.into()})
}

pub(super) fn to_text(mut root: Value) -> String {
    refer_to_repeats(&mut root, &mut HashSet::new());
    if let Some(root) = root.as_object_mut() {
        root.insert("namespace".into(), NAMESPACE.into());
    }
    root.to_string()
}

fn refer_to_repeats(schema: &mut Value, defined: &mut HashSet<String>) {
    if schema["type"] == "record" && !defined.insert(schema["name"].to_string()) {
        *schema = schema["name"].take();
    }
    children(schema).for_each(|child| refer_to_repeats(child, defined));
}

/// Decoding needs no defaults, and the parser refuses some that Java has let through.
pub(super) fn drop_defaults(schema: &mut Value) {
    if let Some(attributes) = schema.as_object_mut() {
        attributes.remove("default");
    }
    children(schema).for_each(drop_defaults);
}

fn children(json: &mut Value) -> Box<dyn Iterator<Item = &mut Value> + '_> {
    match json {
        Value::Array(items) => Box::new(items.iter_mut()),
        Value::Object(attributes) => Box::new(attributes.values_mut()),
        _ => Box::new(std::iter::empty()),
    }
}
