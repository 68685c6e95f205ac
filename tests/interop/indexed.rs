//! A shared table with a metadata table, and the ways in which Java judges that.

use std::fs;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef};
use arrow::util::display::array_value_to_string;
use lakewright::{Table, TableVersion};
use lakewright_test_servers::{Options, sorted_rows, without_meta_columns};

use super::case::Case;
use super::shared::{ModelledTable, SharedTable, assert_same_rows, spread};
use super::typed_rows::typed_batch;
use crate::support::{Change, Model, Row};

/// Services come so soon that a few commits see them all. The indexes are those that Spark chooses.
const JOB: Options = &[
    ("hoodie.metadata.enable", "true"),
    ("hoodie.datasource.write.recordkey.field", "id"),
    ("hoodie.datasource.write.partitionpath.field", "part"),
    ("hoodie.datasource.write.precombine.field", "ts"),
    ("hoodie.metadata.compact.max.delta.commits", "5"),
    ("hoodie.cleaner.commits.retained", "2"),
    ("hoodie.keep.min.commits", "4"),
    ("hoodie.keep.max.commits", "5"),
];

pub const COLUMN_STATS: (&str, &str) = ("hoodie.metadata.index.column.stats.enable", "true");
pub const BLOOM_FILTERS: (&str, &str) = ("hoodie.metadata.index.bloom.filter.enable", "true");
pub const RECORD_INDEX: (&str, &str) = ("hoodie.metadata.record.index.enable", "true");

/// By default Spark would hide a failure to use an index, and read every file.
const SKIPPING: Options = &[
    ("hoodie.metadata.enable", "true"),
    ("hoodie.enable.data.skipping", "true"),
    ("hoodie.fileIndex.dataSkippingFailureMode", "strict"),
];

pub struct IndexedTable {
    pub modelled: ModelledTable,
    job: Vec<(&'static str, &'static str)>,
}

impl IndexedTable {
    /// Spark makes the table, with the rows 0 to 11.
    pub fn created_by_java(case: Case, indexes: Options<'static>) -> Self {
        let table_type = if case.is_merge_on_read() { "MERGE_ON_READ" } else { "COPY_ON_WRITE" };
        let job =
            [JOB, indexes, columns_for(case), &[("hoodie.datasource.write.table.type", table_type)]].concat();
        let version = ("hoodie.write.table.version", &*case.version.to_string());
        let (first, mut model) = (spread(0..12, 1, "first"), Model::new(true));
        let shared =
            SharedTable::created_by_java(case, &[&job[..], &[version]].concat(), &typed_batch(&first));
        model.apply(&Change::Upsert(first));
        Self { modelled: ModelledTable { shared, model }, job }
    }

    /// We make the table, with the same rows, and then its metadata table.
    pub fn created_by_us(case: Case, indexes: Options<'static>) -> Self {
        let mut modelled = ModelledTable::create(case);
        modelled.we(Change::Upsert(spread(0..12, 0, "before")));
        modelled.we(Change::Upsert(spread(0..12, 1, "first")));
        let job = [JOB, indexes, columns_for(case)].concat();
        let builder = Table::builder(modelled.shared.table.location()).config(job.iter().copied().collect());
        builder.open().unwrap().configure().unwrap();
        Self { modelled, job }
    }

    pub fn table(&self) -> &Table {
        &self.modelled.shared.table
    }

    #[track_caller]
    pub fn java(&mut self, change: Change) {
        self.modelled.java(change, &self.job);
    }

    /// The indexes that `hoodie.properties` advertises, sorted.
    pub fn advertised(&self) -> Vec<String> {
        let properties = fs::read(self.modelled.shared.path().join(".hoodie/hoodie.properties")).unwrap();
        let properties = java_properties::read(&properties[..]).unwrap();
        let mut names: Vec<_> =
            properties["hoodie.table.metadata.partitions"].split(',').map(str::to_owned).collect();
        names.sort();
        names
    }

    /// The names in the metadata table's active timeline.
    pub fn metadata_timeline(&self) -> Vec<String> {
        let is_old = self.table().spec().unwrap().version == Some(TableVersion::V6);
        let folder = self.modelled.shared.path().join(".hoodie/metadata/.hoodie");
        let entries = folder.join(if is_old { "" } else { "timeline" }).read_dir().unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) -> RecordBatch {
        self.sql_with(statement, &[])
    }

    #[track_caller]
    pub fn sql_with(&self, statement: &str, more: Options) -> RecordBatch {
        let SharedTable { java, .. } = &self.modelled.shared;
        let switches = self.job.iter().filter(|(key, _)| key.starts_with("hoodie.metadata."));
        let options: Vec<_> = SKIPPING.iter().chain(switches).chain(more).copied().collect();
        java.sql(self.modelled.shared.path(), statement, &options).unwrap()
    }

    /// Java's validation passes, and through each index Java finds what it should. So does our own check.
    #[track_caller]
    pub fn assert_indexes_hold(&self) {
        let checked = self.table().check().unwrap();
        assert!(checked.is_sound(), "{checked}");
        let differences = self.sql("call validate_metadata_table_files(table => '{table}')");
        assert_eq!(sorted_rows(&differences), [""; 0]);
        let rows = self.modelled.model.rows();
        let all = without_meta_columns(&self.sql("select * from {table}"));
        assert_same_rows(&all, &typed_batch(&rows), "Java lists through the metadata table");
        let advertised = self.advertised();
        if advertised.contains(&"column_stats".into()) {
            self.assert_finds(newest(&rows));
        }
        if advertised.contains(&"record_index".into()) {
            self.assert_keys_are_placed(&rows);
        }
    }

    /// Filters on every plain column at once, so that the row is lost if the bounds of any leave it out.
    #[track_caller]
    pub fn assert_finds(&self, row: &Row) {
        let expected = typed_batch(std::slice::from_ref(row));
        let found = self.sql(&format!("select * from {{table}} where {}", equalities(&expected)));
        assert_same_rows(&without_meta_columns(&found), &expected, "Java skips by statistics");
    }

    #[track_caller]
    fn assert_keys_are_placed(&self, rows: &[Row]) {
        // Spark reads only the file groups that the index names, so a key in the wrong one is lost.
        let wanted = [newest(rows).clone()];
        let found =
            self.sql(&format!("select * from {{table}} where _hoodie_record_key = '{}'", wanted[0].id));
        assert_same_rows(&without_meta_columns(&found), &typed_batch(&wanted), "Java looks a key up");
        // Hudi 0.15 cannot list a metadata table, nor 1.0 one whose base files hold the statistics of decimals.
        if self.table().spec().unwrap().version < Some(TableVersion::V9) {
            return;
        }
        let keys = self.sql("select key from hudi_metadata('{path}') where recordIndexMetadata is not null");
        let mut keys: Vec<i64> =
            keys["key"].as_string::<i32>().iter().map(|key| key.unwrap().parse().unwrap()).collect();
        let mut ids: Vec<_> = rows.iter().map(|row| row.id).collect();
        keys.sort();
        ids.sort();
        assert_eq!(keys, ids, "the keys of the record index");
    }
}

/// Version 6 would index every column, and its statistics cannot hold the values of `huge`.
fn columns_for(case: Case) -> Options<'static> {
    const LIST: &str = "id,ts,value,flag,small,single,wide,price,total,day,moment";
    if case.version == TableVersion::V6 {
        &[("hoodie.metadata.index.column.stats.column.list", LIST)]
    } else {
        &[]
    }
}

/// Of the rows whose typed columns are not null.
fn newest(rows: &[Row]) -> &Row {
    rows.iter().filter(|row| row.id % 7 != 0).max_by_key(|row| (row.ts, row.id)).unwrap()
}

fn equalities(row: &RecordBatch) -> String {
    let equality = |(field, column): (&FieldRef, &ArrayRef)| {
        let sql_type = match field.data_type() {
            DataType::Boolean => "boolean".to_owned(),
            DataType::Int32 => "int".to_owned(),
            DataType::Int64 => "bigint".to_owned(),
            DataType::Float32 => "float".to_owned(),
            DataType::Float64 => "double".to_owned(),
            DataType::Utf8 => "string".to_owned(),
            DataType::Decimal128(precision, scale) => format!("decimal({precision}, {scale})"),
            DataType::Date32 => "date".to_owned(),
            DataType::Timestamp(..) => "timestamp".to_owned(),
            _ => return None,
        };
        let text = array_value_to_string(column, 0).unwrap();
        // A filter on the partition column would keep Spark from using the statistics of partitions.
        let is_asked = !text.is_empty() && !["id", "part"].contains(&field.name().as_str());
        is_asked.then(|| format!("{} = cast('{text}' as {sql_type})", field.name()))
    };
    row.schema_ref().fields().iter().zip(row.columns()).filter_map(equality).collect::<Vec<_>>().join(" and ")
}
