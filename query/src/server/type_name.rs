//! The SQL names of Arrow's types, as both protocols show them.

use arrow::datatypes::DataType;

/// With its parameters, such as `DECIMAL(10, 2)` or `ARRAY<BIGINT>`.
pub fn of(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        UInt64 => "DECIMAL(20, 0)".to_owned(),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            format!("DECIMAL({precision}, {scale})")
        }
        Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE".to_owned(),
        List(item) | LargeList(item) | FixedSizeList(item, _) => format!("ARRAY<{}>", of(item.data_type())),
        Struct(fields) => {
            let fields = fields.iter().map(|field| format!("{} {}", field.name(), of(field.data_type())));
            format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", "))
        }
        Map(entry, _) if let Struct(pair) = entry.data_type() => {
            format!("MAP<{}>", pair.iter().map(|field| of(field.data_type())).collect::<Vec<_>>().join(", "))
        }
        other => base(other).to_owned(),
    }
}

/// Without parameters. An unsigned integer has the next wider type, and what SQL has no name for is text.
pub fn base(data_type: &DataType) -> &'static str {
    use DataType::*;
    match data_type {
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 | UInt8 => "SMALLINT",
        Int32 | UInt16 => "INTEGER",
        Int64 | UInt32 => "BIGINT",
        Float32 => "REAL",
        Float16 | Float64 => "DOUBLE",
        UInt64 | Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => "DECIMAL",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "VARBINARY",
        Date32 | Date64 => "DATE",
        Time32(_) | Time64(_) => "TIME",
        Timestamp(..) => "TIMESTAMP",
        List(_) | LargeList(_) | FixedSizeList(..) => "ARRAY",
        Struct(_) => "STRUCT",
        Map(..) => "MAP",
        _ => "VARCHAR",
    }
}
