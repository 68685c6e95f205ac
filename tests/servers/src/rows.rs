//! Carries rows to and from Java, and puts them in a form in which two engines' answers can be compared.

use std::fs::File;
use std::path::Path;

use arrow::array::{Array, AsArray, RecordBatch, RecordBatchReader};
use arrow::compute::concat_batches;
use arrow::datatypes::DataType;
use arrow::util::display::array_value_to_string;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

/// One line for each row, such as `id=1 name="a" tags=[null]`.
///
/// The order of rows, columns and map entries makes no difference, nor do nullability and the names that
/// Arrow gives to the parts of lists and maps.
pub fn sorted_rows(batch: &RecordBatch) -> Vec<String> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name());
    let mut columns: Vec<_> = names.zip(batch.columns()).collect();
    columns.sort_by_key(|(name, _)| *name);
    let line = |row| {
        let cells = columns.iter().map(|(name, column)| format!("{name}={}", text(column, row)));
        cells.collect::<Vec<_>>().join(" ")
    };
    let mut lines: Vec<_> = (0..batch.num_rows()).map(line).collect();
    lines.sort();
    lines
}

fn text(array: &dyn Array, row: usize) -> String {
    if array.is_null(row) {
        return "null".into();
    }
    match array.data_type() {
        DataType::Utf8 => format!("{:?}", array.as_string::<i32>().value(row)),
        DataType::List(_) => format!("[{}]", texts(&array.as_list::<i32>().value(row)).join(", ")),
        DataType::Map(..) => {
            let entries = array.as_map().value(row);
            let pairs = texts(entries.column(0)).into_iter().zip(texts(entries.column(1)));
            let mut pairs: Vec<_> = pairs.map(|(key, value)| format!("{key}: {value}")).collect();
            pairs.sort();
            format!("{{{}}}", pairs.join(", "))
        }
        DataType::Struct(fields) => {
            let members = fields.iter().zip(array.as_struct().columns());
            let members = members.map(|(field, member)| format!("{}: {}", field.name(), text(member, row)));
            format!("{{{}}}", members.collect::<Vec<_>>().join(", "))
        }
        _ => array_value_to_string(array, row).unwrap(),
    }
}

fn texts(array: &dyn Array) -> Vec<String> {
    (0..array.len()).map(|row| text(array, row)).collect()
}

/// Drops Hudi's five meta columns.
pub fn without_meta_columns(batch: &RecordBatch) -> RecordBatch {
    const META: [&str; 5] = ["commit_time", "commit_seqno", "record_key", "partition_path", "file_name"];
    let is_meta = |name: &str| name.strip_prefix("_hoodie_").is_some_and(|rest| META.contains(&rest));
    let kept = (0..batch.num_columns()).filter(|&column| !is_meta(batch.schema_ref().field(column).name()));
    batch.project(&kept.collect::<Vec<_>>()).unwrap()
}

/// All the rows of a Parquet file.
pub fn read_parquet(path: &Path) -> RecordBatch {
    let file = File::open(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let reader = ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap();
    let schema = reader.schema();
    concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>().unwrap()).unwrap()
}

pub(crate) fn write_parquet(path: &Path, rows: &RecordBatch) {
    let mut writer = ArrowWriter::try_new(File::create(path).unwrap(), rows.schema(), None).unwrap();
    writer.write(rows).unwrap();
    writer.close().unwrap();
}
