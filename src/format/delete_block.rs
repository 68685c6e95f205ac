//! The content of a delete block: for each deleted key, its partition and an ordering value.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Decimal128Array, Float64Array, Int64Array, StringArray,
    StringBuilder,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float32Type, Float64Type, Int64Type};
use bytes::BufMut;

use super::avro_file::{decode, encode};
use super::kryo_deletes::{self, Object};
use super::log_block::{take, take_u32};
use crate::error::{Result, bail};

/// Earlier versions hold objects that Kryo serialized.
const CONTENT_VERSION: u32 = 3;

/// The branches of the ordering value's union.
mod branch {
    pub const NULL: i64 = 0;
    pub const BOOLEAN: i64 = 1;
    pub const INT: i64 = 2;
    pub const LONG: i64 = 3;
    pub const FLOAT: i64 = 4;
    pub const DOUBLE: i64 = 5;
    pub const BYTES: i64 = 6;
    pub const STRING: i64 = 7;
    pub const DATE: i64 = 8;
    pub const DECIMAL: i64 = 9;
    pub const TIME: i64 = 10;
    pub const TIMESTAMP: i64 = 11;
    /// A list of values, for several ordering columns. Inside that list, a date.
    pub const LIST: i64 = 12;
}

#[derive(Debug)]
pub struct Deletes {
    pub keys: StringArray,
    /// One array for each ordering column. A null marks a delete that no ordering value can stop.
    pub ordering: Vec<ArrayRef>,
}

#[derive(Debug, Clone, Copy)]
enum Value<'a> {
    None,
    Integer(i64),
    Float(f64),
    Bytes(&'a [u8]),
    /// At scale 15.
    Decimal(i128),
}

/// Whether every Java release can read deletes whose ordering columns have these types.
pub fn can_hold(ordering: &[&DataType]) -> bool {
    match ordering {
        [] => true,
        [sole] => branch_of(sole).is_some(),
        _ => false,
    }
}

/// Java wants the column's storage type: the date and timestamp branches crash its 1.x readers.
fn branch_of(data_type: &DataType) -> Option<i64> {
    Some(match data_type {
        DataType::Int32 | DataType::Date32 => branch::INT,
        DataType::Int64 | DataType::Timestamp(..) => branch::LONG,
        DataType::Float32 => branch::FLOAT,
        DataType::Float64 => branch::DOUBLE,
        DataType::Utf8 => branch::STRING,
        _ => return None,
    })
}

/// `ordering` is of a type that [`can_hold`] accepts. Without it, each delete gets the int 0 that always wins.
pub fn encode(keys: &StringArray, partition: &str, ordering: Option<&ArrayRef>) -> Result<Vec<u8>> {
    let zeros: ArrayRef = Arc::new(arrow::array::Int32Array::from_value(0, keys.len()));
    let ordering = ordering.unwrap_or(&zeros);
    let Some(branch) = branch_of(ordering.data_type()).filter(|_| ordering.null_count() == 0) else {
        bail!(
            Unsupported,
            "a delete block cannot hold these ordering values of type {}",
            ordering.data_type()
        );
    };
    let ordering = if [branch::INT, branch::LONG].contains(&branch) {
        cast(ordering, &DataType::Int64)?
    } else {
        ordering.clone()
    };
    let mut list = Vec::new();
    encode::long(keys.len() as i64, &mut list);
    for row in 0..keys.len() {
        for text in [keys.value(row), partition] {
            encode::long(1, &mut list);
            encode::bytes(text.as_bytes(), &mut list);
        }
        encode::long(branch, &mut list);
        match branch {
            branch::FLOAT => list.put_f32_le(ordering.as_primitive::<Float32Type>().value(row)),
            branch::DOUBLE => list.put_f64_le(ordering.as_primitive::<Float64Type>().value(row)),
            branch::STRING => encode::bytes(ordering.as_string::<i32>().value(row).as_bytes(), &mut list),
            _ => encode::long(ordering.as_primitive::<Int64Type>().value(row), &mut list),
        }
    }
    if !keys.is_empty() {
        encode::long(0, &mut list);
    }
    Ok([&CONTENT_VERSION.to_be_bytes()[..], &(list.len() as u32).to_be_bytes(), &list].concat())
}

/// Decodes the keys, and the ordering values as the table's `ordering` types.
pub fn decode(mut content: &[u8], ordering: &[&DataType]) -> Result<Deletes> {
    let version = take_u32(&mut content)?;
    let length = take_u32(&mut content)?;
    let rest = &mut take(&mut content, length.into())?;
    let mut keys = StringBuilder::new();
    let mut columns = vec![Vec::new(); ordering.len()];
    let from_kryo = match version {
        CONTENT_VERSION => None,
        1 | 2 => Some(kryo_deletes::decode(rest)?),
        _ => bail!(Unsupported, "it has a delete block of the unknown version {version}"),
    };
    for (key, value) in from_kryo.iter().flatten() {
        keys.append_value(key);
        columns.iter_mut().for_each(|column| column.push(kryo_value(value)));
    }
    let (mut values, mut left) = (Vec::new(), 0);
    while from_kryo.is_none() && decode::has_next_item(rest, &mut left)? {
        keys.append_option(optional_text(rest)?);
        let _partition = optional_text(rest)?;
        values.clear();
        ordering_values(rest, &mut values)?;
        let is_usable = values.len() == columns.len();
        for (index, column) in columns.iter_mut().enumerate() {
            column.push(if is_usable { values[index] } else { Value::None });
        }
    }
    let ordering = columns.iter().zip(ordering).map(|(values, data_type)| to_array(values, data_type));
    Ok(Deletes { keys: keys.finish(), ordering: ordering.collect::<Result<_>>()? })
}

fn kryo_value(value: &Object) -> Value<'_> {
    match value {
        Object::Int(number) if *number != 0 => Value::Integer((*number).into()),
        Object::Long(number) => Value::Integer(*number),
        Object::Float(number) => Value::Float(*number),
        Object::Text(text) => Value::Bytes(text.as_bytes()),
        _ => Value::None,
    }
}

fn optional_text<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a str>> {
    (decode::long(rest)? != branch::NULL).then(|| decode::text(decode::bytes(rest)?)).transpose()
}

fn ordering_values<'a>(rest: &mut &'a [u8], values: &mut Vec<Value<'a>>) -> Result<()> {
    match decode::long(rest)? {
        branch::LIST if decode::long(rest)? == branch::NULL => {}
        branch::LIST => {
            let mut left = 0;
            while decode::has_next_item(rest, &mut left)? {
                values.push(value(decode::long(rest)?, rest)?);
            }
        }
        sole => match value(sole, rest)? {
            Value::Integer(0) if sole == branch::INT => {}
            other => values.push(other),
        },
    }
    Ok(())
}

fn value<'a>(branch: i64, rest: &mut &'a [u8]) -> Result<Value<'a>> {
    use branch::*;
    Ok(match branch {
        NULL => Value::None,
        BOOLEAN => Value::Integer(decode::take_array::<1>(rest)?[0].into()),
        INT | LONG | DATE | TIME | TIMESTAMP | LIST => Value::Integer(decode::long(rest)?),
        FLOAT => Value::Float(f32::from_le_bytes(decode::take_array(rest)?).into()),
        DOUBLE => Value::Float(f64::from_le_bytes(decode::take_array(rest)?)),
        BYTES | STRING => Value::Bytes(decode::bytes(rest)?),
        DECIMAL => match decode::bytes(rest)? {
            [first, others @ ..] if others.len() < 16 => Value::Decimal(
                others.iter().fold(i128::from(*first as i8), |high, byte| high << 8 | i128::from(*byte)),
            ),
            _ => Value::None,
        },
        _ => bail!(Corrupt, "a delete has an ordering value of the unknown kind {branch}"),
    })
}

/// As in Java, a value of another kind than the column's cannot be compared, and so does not hold the delete back.
fn to_array(values: &[Value], data_type: &DataType) -> Result<ArrayRef> {
    macro_rules! only {
        ($kind:ident) => {
            values
                .iter()
                .map(|value| if let Value::$kind(inner) = value { Some(*inner) } else { None })
                .collect()
        };
    }
    let array: ArrayRef = match data_type {
        DataType::Float32 | DataType::Float64 => Arc::<Float64Array>::new(only!(Float)),
        DataType::Utf8 | DataType::Binary | DataType::FixedSizeBinary(_) => {
            Arc::<BinaryArray>::new(only!(Bytes))
        }
        DataType::Decimal128(..) => {
            Arc::new(Decimal128Array::with_precision_and_scale(only!(Decimal), 38, 15)?)
        }
        _ => Arc::<Int64Array>::new(only!(Integer)),
    };
    Ok(cast(&array, data_type)?)
}

#[cfg(test)]
mod tests {
    use arrow::array::{Date32Array, Float32Array, TimestampMicrosecondArray};

    use super::*;

    #[test]
    fn each_ordering_type_round_trips() {
        let keys = StringArray::from(vec!["a", "é"]);
        let columns: [ArrayRef; 5] = [
            Arc::new(Int64Array::from(vec![0, i64::MIN])),
            Arc::new(Date32Array::from(vec![-3, 19_000])),
            Arc::new(TimestampMicrosecondArray::from(vec![1, 2]).with_timezone("UTC")),
            Arc::new(Float32Array::from(vec![1.1, -2.0])),
            Arc::new(StringArray::from(vec!["", "z"])),
        ];
        for column in columns {
            let deletes = decode(&encode(&keys, "p", Some(&column)).unwrap(), &[column.data_type()]).unwrap();
            assert_eq!((&deletes.keys, &deletes.ordering[0]), (&keys, &column));
        }
    }

    #[test]
    fn int_zero_is_no_ordering_value() {
        let content = encode(&StringArray::from(vec!["a"]), "", None).unwrap();
        assert!(decode(&content, &[&DataType::Int32]).unwrap().ordering[0].is_null(0));
    }
}
