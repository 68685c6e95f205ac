//! Version 8 has another layout of the timeline, and stores the merge rule and the key generator's type.
//!
//! Java infers the merge mode from the payload class in a way that can change which row wins. We store the rule
//! that the table has followed so far.

use super::{Edit, Step, V6, V8};
use crate::error::{Result, bail};
use crate::format::definition::keys::WRITER_PARTITION_FIELDS;
use crate::format::definition::{TableType, column_list, keys};
use crate::format::merge_rule::{MergeMode, MergeRule, WRITER_MODE_KEYS};
use crate::format::version::TableVersion;

/// Hudi 0.x stores the id of event-time ordering here whatever the payload, and 1.x reads it as the new key.
const OLD_STRATEGY_ID: &str = "hoodie.compaction.record.merger.strategy";
const TIMELINE_PATH: &str = "timeline";

/// Each type of key generator, and its class.
const KEY_GENERATORS: [(&str, &str); 15] = [
    ("SIMPLE", "org.apache.hudi.keygen.SimpleKeyGenerator"),
    ("SIMPLE_AVRO", "org.apache.hudi.keygen.SimpleAvroKeyGenerator"),
    ("COMPLEX", "org.apache.hudi.keygen.ComplexKeyGenerator"),
    ("COMPLEX_AVRO", "org.apache.hudi.keygen.ComplexAvroKeyGenerator"),
    ("TIMESTAMP", "org.apache.hudi.keygen.TimestampBasedKeyGenerator"),
    ("TIMESTAMP_AVRO", "org.apache.hudi.keygen.TimestampBasedAvroKeyGenerator"),
    ("CUSTOM", "org.apache.hudi.keygen.CustomKeyGenerator"),
    ("CUSTOM_AVRO", "org.apache.hudi.keygen.CustomAvroKeyGenerator"),
    ("NON_PARTITION", "org.apache.hudi.keygen.NonpartitionedKeyGenerator"),
    ("NON_PARTITION_AVRO", "org.apache.hudi.keygen.NonpartitionedAvroKeyGenerator"),
    ("GLOBAL_DELETE", "org.apache.hudi.keygen.GlobalDeleteKeyGenerator"),
    ("GLOBAL_DELETE_AVRO", "org.apache.hudi.keygen.GlobalAvroDeleteKeyGenerator"),
    ("AUTO_RECORD", "org.apache.hudi.keygen.AutoRecordGenWrapperKeyGenerator"),
    ("SPARK_SQL", "org.apache.spark.sql.hudi.command.SqlKeyGenerator"),
    ("SPARK_SQL_UUID", "org.apache.spark.sql.hudi.command.UuidKeyGenerator"),
];

pub const UP: Step = Step {
    from: V6,
    to: V8,
    about: "convert the timeline to Avro and the archive to Parquet; store the merge mode",
    edit: up,
};

pub const DOWN: Step = Step {
    from: V8,
    to: V6,
    about: "convert the timeline to JSON and the history to a log archive; store the payload class",
    edit: down,
};

/// Keeps the table's first version, or else notes `usual`. Hudi 1.0 cannot write to a table that names version 9.
pub(super) fn set_initial_version(edit: &mut Edit, usual: TableVersion) {
    let first = edit.get(keys::INITIAL_VERSION).unwrap_or_else(|| usual.to_string());
    edit.set(keys::INITIAL_VERSION, first.min(V8.to_string()));
}

fn up(edit: &mut Edit) -> Result<()> {
    check_timeline_path(edit)?;
    edit.set(keys::LAYOUT_VERSION, 2);
    edit.set(keys::TIMELINE_PATH, TIMELINE_PATH);
    set_initial_version(edit, V6);

    let mode = MergeMode::of_table(&edit.scope.definition)?;
    edit.set(keys::MERGE_MODE, mode.name());
    edit.set(keys::MERGE_STRATEGY_ID, mode.strategy_id());
    edit.set(keys::PAYLOAD_CLASS, mode.payload_class());
    edit.remove(OLD_STRATEGY_ID);
    if compares_logs_only(edit, mode) {
        edit.warnings.push(
            "from now on the later commit always wins; Hudi 0.x let the greater ordering value win \
             between two updates that had not been compacted yet"
                .into(),
        );
    }

    if let Some(class) = edit.get(keys::KEY_GENERATOR_CLASS) {
        let known = KEY_GENERATORS.iter().find(|(_, known)| *known == class);
        if let Some((kind, _)) = known {
            edit.set(keys::KEY_GENERATOR_TYPE, kind);
        }
        if known.is_some_and(|(kind, _)| kind.starts_with("CUSTOM")) {
            add_partition_types(edit)?;
        }
    }
    Ok(())
}

fn down(edit: &mut Edit) -> Result<()> {
    check_timeline_path(edit)?;
    edit.set(keys::LAYOUT_VERSION, 1);
    edit.remove(keys::TIMELINE_PATH);

    let definition = &edit.scope.definition;
    let (mode, rule) = (MergeMode::of_table(definition)?, MergeRule::of(definition)?);
    edit.set(keys::PAYLOAD_CLASS, mode.payload_class());
    for key in [keys::MERGE_MODE, keys::MERGE_STRATEGY_ID, OLD_STRATEGY_ID] {
        edit.remove(key);
    }
    if !rule.ordering.is_empty() && !rule.within_write {
        // A payload class alone would have us compare the rows of one write.
        edit.set(&format!("{}{}", keys::RECORDED_PREFIX, WRITER_MODE_KEYS[0]), mode.name());
    }
    if compares_logs_only(edit, mode) {
        edit.warnings.push(
            "the later commit wins in this table, but at version 6 the greater ordering value wins \
             between two updates that have not been compacted yet"
                .into(),
        );
    }

    let kind = edit.get(keys::KEY_GENERATOR_TYPE).filter(|_| edit.get(keys::KEY_GENERATOR_CLASS).is_none());
    if let Some(kind) = kind {
        let Some((_, class)) = KEY_GENERATORS.iter().find(|(known, _)| *known == kind) else {
            bail!(Unsupported, "version 6 has no class for the key generator type {kind}")
        };
        edit.set(keys::KEY_GENERATOR_CLASS, class);
    }
    edit.remove(keys::KEY_GENERATOR_TYPE);
    if edit.get(keys::PARTITION_FIELDS).is_some() {
        edit.set(keys::PARTITION_FIELDS, edit.scope.definition.partition_by.join(","));
    }
    Ok(())
}

/// Java's own later version changes would look for the timeline in the usual folder, and lose the table.
fn check_timeline_path(edit: &Edit) -> Result<()> {
    match edit.get(keys::TIMELINE_PATH).filter(|path| path != TIMELINE_PATH) {
        Some(path) => bail!(Unsupported, "version 6 cannot express {}={path}", keys::TIMELINE_PATH),
        None => Ok(()),
    }
}

/// Whether this is the one kind of table whose rule the two versions cannot both express.
fn compares_logs_only(edit: &Edit, mode: MergeMode) -> bool {
    let definition = &edit.scope.definition;
    definition.table_type == TableType::MergeOnRead
        && mode == MergeMode::CommitTime
        && !definition.ordering.is_empty()
}

/// The custom key generator's partition fields are stored as `field:TYPE` from version 8. Only a writer knows those.
fn add_partition_types(edit: &mut Edit) -> Result<()> {
    let stored = &edit.scope.definition.partition_by;
    let typed = column_list(edit.scope.settings.config.get(WRITER_PARTITION_FIELDS));
    let names = typed.iter().map(|field| field.split_once(':').map(|(name, _)| name));
    if !names.eq(stored.iter().map(|name| Some(name.as_str()))) {
        bail!(
            InvalidInput,
            "the table does not store how its custom key generator treats each partition field; \
             give the writers' {WRITER_PARTITION_FIELDS}, such as {}:SIMPLE",
            stored.join(":SIMPLE,")
        );
    }
    edit.set(keys::PARTITION_FIELDS, typed.join(","));
    Ok(())
}
