//! The Avro schema of the records, in each of its three generations.
//!
//! Java compacts under the schema that it finds in the table, and copies its own records into that by position.
//! So we write exactly the schema of the release that brought the table's version.

use serde_json::{Value, json};

use crate::format::avro_file::shape::{NAMESPACE, array, map, optional, plain};
use crate::format::schema::{COMMIT_TIME, META_COLUMNS};
use crate::format::version::TableVersion;

/// Which fields a schema has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Dialect {
    pub(super) meta_columns: bool,
    pub(super) since_1_0: bool,
    pub(super) since_1_1: bool,
}

type Field = (&'static str, Value);

impl Dialect {
    /// The one in which we write.
    pub fn writing(version: TableVersion) -> Self {
        Self {
            meta_columns: true,
            since_1_0: version >= TableVersion::V8,
            since_1_1: version >= TableVersion::V9,
        }
    }

    /// That of a stored file.
    pub fn of(schema: &str) -> Self {
        let has = |field: &str| schema.contains(&format!("\"{field}\""));
        Self { meta_columns: has(COMMIT_TIME), since_1_0: has("isTightBound"), since_1_1: has("valueType") }
    }

    /// As a commit records it. Files have the meta columns too, and leave them null.
    pub fn without_meta_columns(self) -> Self {
        Self { meta_columns: false, ..self }
    }

    /// The schema as JSON.
    pub fn schema(self) -> String {
        let mut files = map(record("HoodieMetadataFileInfo", [("size", plain("long")), is_deleted()]));
        files["avro.java.string"] = "String".into();
        let meta_columns = META_COLUMNS.map(|name| (name, optional("string")));
        let fields = [
            ("key", text()),
            ("type", plain("int")),
            ("filesystemMetadata", optional(files)),
            ("BloomFilterMetadata", optional(bloom_filter())),
            ("ColumnStatsMetadata", optional(self.stats())),
            ("recordIndexMetadata", optional(self.location())),
        ];
        let secondary =
            ("SecondaryIndexMetadata", optional(record("HoodieSecondaryIndexInfo", [is_deleted()])));
        let fields = meta_columns.into_iter().filter(|_| self.meta_columns).chain(fields);
        let mut root = record("HoodieMetadataRecord", fields.chain(self.since_1_0.then_some(secondary)));
        root["namespace"] = NAMESPACE.into();
        root.to_string()
    }

    fn stats(self) -> Value {
        let wrappers = self.wrappers();
        let union = |member: fn(&Value) -> Value| {
            [plain("null")].into_iter().chain(wrappers.iter().map(member)).collect()
        };
        let mut fields = vec![
            ("fileName", optional(text())),
            ("columnName", optional(text())),
            ("minValue", union(Value::clone)),
            ("maxValue", union(|wrapper| wrapper["name"].clone())),
            ("valueCount", optional("long")),
            ("nullCount", optional("long")),
            ("totalSize", optional("long")),
            ("totalUncompressedSize", optional("long")),
            is_deleted(),
        ];
        let value_type = [("typeOrdinal", plain("int")), ("additionalInfo", optional(text()))];
        fields.extend(self.since_1_0.then(|| ("isTightBound", plain("boolean"))));
        fields.extend(
            self.since_1_1.then(|| ("valueType", optional(record("HoodieValueTypeInfo", value_type)))),
        );
        record("HoodieMetadataColumnStats", fields)
    }

    fn wrappers(self) -> Vec<Value> {
        let decimal = json!({"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 15});
        let mut kinds = vec![
            ("BooleanWrapper", plain("boolean")),
            ("IntWrapper", plain("int")),
            ("LongWrapper", plain("long")),
            ("FloatWrapper", plain("float")),
            ("DoubleWrapper", plain("double")),
            ("BytesWrapper", plain("bytes")),
            ("StringWrapper", text()),
            ("DateWrapper", plain("int")),
            ("DecimalWrapper", decimal),
            ("TimeMicrosWrapper", json!({"type": "long", "logicalType": "time-micros"})),
            ("TimestampMicrosWrapper", plain("long")),
        ];
        kinds.extend(self.since_1_0.then(|| ("LocalDateWrapper", plain("int"))));
        let any: Value = ["null"].into_iter().chain(kinds.iter().map(|(name, _)| *name)).collect();
        let list = self.since_1_1.then(|| record("ArrayWrapper", [("wrappedValues", optional(array(any)))]));
        kinds.into_iter().map(|(name, kind)| record(name, [("value", kind)])).chain(list).collect()
    }

    fn location(self) -> Value {
        let fields = [
            ("partitionName", optional(text())),
            ("fileIdHighBits", optional("long")),
            ("fileIdLowBits", optional("long")),
            ("fileIndex", optional("int")),
            ("fileId", optional(text())),
            ("instantTime", optional("long")),
            ("fileIdEncoding", plain("int")),
        ];
        let position = self.since_1_0.then(|| ("position", optional("long")));
        record("HoodieRecordIndexInfo", fields.into_iter().chain(position))
    }
}

fn bloom_filter() -> Value {
    let fields = [("type", text()), ("timestamp", text()), ("bloomFilter", plain("bytes")), is_deleted()];
    record("HoodieMetadataBloomFilter", fields)
}

fn record(name: &str, fields: impl IntoIterator<Item = Field>) -> Value {
    let field = |(name, kind): Field| {
        let default = match name {
            "filesystemMetadata" => None,
            "isTightBound" => Some(false.into()),
            "fileIdEncoding" => Some(0.into()),
            _ => kind.is_array().then_some(Value::Null),
        };
        match default {
            Some(default) => json!({"name": name, "type": kind, "default": default}),
            None => json!({"name": name, "type": kind}),
        }
    };
    json!({"type": "record", "name": name, "fields": fields.into_iter().map(field).collect::<Value>()})
}

/// Java casts these to `String`, which fails on Avro's own kind of text.
fn text() -> Value {
    json!({"type": "string", "avro.java.string": "String"})
}

fn is_deleted() -> Field {
    ("isDeleted", plain("boolean"))
}
