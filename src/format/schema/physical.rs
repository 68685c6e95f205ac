//! The Parquet forms that Java Hudi rewrites without damage.

use std::sync::Arc;

use arrow::datatypes::Fields;
use arrow::datatypes::Schema;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::decimal_bytes;
use crate::error::Result;

/// The Parquet schema for `columns`, whose lists and maps already bear the names that Java needs.
pub(super) fn descriptor(columns: &Fields) -> Result<SchemaDescriptor> {
    let plain = ArrowSchemaConverter::new().schema_root("schema").convert(&Schema::new(columns.clone()))?;
    Ok(SchemaDescriptor::new(with_fixed_decimals(&plain.root_schema_ptr())?))
}

/// The `parquet` crate stores short decimals as integers, which Java's next upsert multiplies by their scale.
fn with_fixed_decimals(node: &TypePtr) -> Result<TypePtr> {
    let info = node.get_basic_info();
    let logical = info.logical_type_ref().cloned();
    let rebuilt = match (node.as_ref(), &logical) {
        (Type::GroupType { fields, .. }, _) => {
            let fields = fields.iter().map(with_fixed_decimals).collect::<Result<_>>()?;
            let group = Type::group_type_builder(info.name()).with_logical_type(logical).with_fields(fields);
            if info.has_repetition() { group.with_repetition(info.repetition()) } else { group }.build()?
        }
        (&Type::PrimitiveType { precision, scale, .. }, Some(LogicalType::Decimal(_))) => {
            Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY)
                .with_repetition(info.repetition())
                .with_logical_type(logical)
                .with_length(decimal_bytes(precision as u8) as i32)
                .with_precision(precision)
                .with_scale(scale)
                .build()?
        }
        _ => return Ok(node.clone()),
    };
    Ok(Arc::new(rebuilt))
}
