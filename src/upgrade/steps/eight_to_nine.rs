//! Version 9 merges by mode rather than by payload class, and allows several ordering fields. The timeline is
//! the same.

use arrow::datatypes::DataType;

use super::{Edit, Step, V8, V9};
use crate::error::{Result, bail};
use crate::format::definition::keys;
use crate::format::merge_rule::MergeMode;
use crate::format::payload::{LEGACY_CLASS_KEY, Payload};

pub const UP: Step =
    Step { from: V8, to: V9, about: "store ordering fields, and retire the payload class", edit: up };

pub const DOWN: Step =
    Step { from: V9, to: V8, about: "store a precombine field and a payload class", edit: down };

fn up(edit: &mut Edit) -> Result<()> {
    edit.set(keys::MERGE_MODE, MergeMode::of_table(&edit.scope.definition)?.name());
    edit.remove(keys::MERGE_STRATEGY_ID);
    edit.rename(keys::PAYLOAD_CLASS, LEGACY_CLASS_KEY);
    edit.rename(keys::PRECOMBINE_FIELD, keys::ORDERING_FIELDS);
    Ok(())
}

fn down(edit: &mut Edit) -> Result<()> {
    let definition = &edit.scope.definition;
    let is_dictated = Payload::special_of(definition)?.is_some_and(|payload| !payload.ordering.is_empty());
    if definition.ordering.len() > 1 && !is_dictated {
        bail!(
            Unsupported,
            "the table is ordered by {}, and versions before 9 allow one ordering field",
            definition.ordering.join(", ")
        );
    }
    check_column_types(edit)?;
    let mode = MergeMode::of_table(definition)?;
    edit.set(keys::MERGE_MODE, mode.name());
    edit.set(keys::MERGE_STRATEGY_ID, mode.strategy_id());
    edit.set(keys::PAYLOAD_CLASS, mode.payload_class());
    super::six_to_eight::set_initial_version(edit, V8);
    edit.remove(LEGACY_CLASS_KEY);
    edit.rename(keys::ORDERING_FIELDS, keys::PRECOMBINE_FIELD);
    Ok(())
}

fn check_column_types(edit: &Edit) -> Result<()> {
    let Some(schema) = edit.snapshot.schema()? else { return Ok(()) };
    match schema.arrow().fields().iter().find(|column| has_zoneless_timestamp(column.data_type())) {
        Some(column) => bail!(
            Unsupported,
            "the column {} holds timestamps without a time zone, which releases before Hudi 1.1 cannot read",
            column.name()
        ),
        None => Ok(()),
    }
}

fn has_zoneless_timestamp(kind: &DataType) -> bool {
    match kind {
        DataType::Timestamp(_, zone) => zone.is_none(),
        DataType::List(item) | DataType::Map(item, _) => has_zoneless_timestamp(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| has_zoneless_timestamp(field.data_type())),
        _ => false,
    }
}
