//! A table's timeline as it is stored, read without the library, so that an entry stored twice shows twice.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use apache_avro::Schema;
use apache_avro::types::Value;
use arrow::array::AsArray;
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::{FOLDER, TestTable};

/// A completed instant: its requested time and its action.
pub type Stored = (String, String);

impl TestTable {
    /// The path in the store of a file in `.hoodie`.
    pub fn meta(&self, name: &str) -> String {
        format!("{FOLDER}/.hoodie/{name}")
    }

    /// The names of the files directly in a folder of `.hoodie`, such as `timeline/`.
    pub fn names_in(&self, folder: &str) -> Vec<String> {
        let prefix = self.meta(folder);
        let name = |path: &String| path.strip_prefix(&prefix).map(str::to_owned);
        self.store.paths().iter().filter_map(name).filter(|name| !name.contains('/')).collect()
    }

    pub fn property(&self, key: &str) -> Option<String> {
        java_properties::read(&self.store.read(&self.meta("hoodie.properties"))[..]).unwrap().remove(key)
    }

    fn has_new_layout(&self) -> bool {
        self.property("hoodie.timeline.layout.version").unwrap() == "2"
    }

    /// The completed instants of the active timeline, oldest first.
    pub fn active(&self) -> Vec<Stored> {
        let completed = |name: &String| {
            let (times, action) = name.split_once('.')?;
            let is_completed = times.starts_with('2') && !action.contains('.') && action != "inflight";
            is_completed.then(|| (times.split('_').next().unwrap().to_owned(), action.to_owned()))
        };
        self.names_in(if self.has_new_layout() { "timeline/" } else { "" })
            .iter()
            .filter_map(completed)
            .collect()
    }

    /// The completed entries of the history, oldest first.
    pub fn archived(&self) -> Vec<Stored> {
        let mut entries = if self.has_new_layout() { self.parquet_history() } else { self.log_archive() };
        entries.sort();
        entries
    }

    /// Every commit, clean and rollback, archived or active, oldest first.
    pub fn whole_timeline(&self) -> Vec<Stored> {
        let mut all = [self.archived(), self.active()].concat();
        all.retain(|(_, action)| action != "savepoint");
        all.sort();
        all
    }

    fn parquet_history(&self) -> Vec<Stored> {
        let read = |name: &str| self.store.read(&self.meta(&format!("timeline/history/{name}")));
        let names = self.names_in("timeline/history/");
        let Some(version) = names.iter().find(|name| *name == "_version_") else { return Vec::new() };
        let manifest = read(&format!("manifest_{}", str::from_utf8(&read(version)).unwrap()));
        let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap();
        let mut entries = Vec::new();
        for file in manifest["files"].as_array().unwrap() {
            let file = ParquetRecordBatchReaderBuilder::try_new(read(file["fileName"].as_str().unwrap()));
            for rows in file.unwrap().build().unwrap().map(Result::unwrap) {
                let texts = |name| rows[name].as_string::<i32>().iter().map(|text| text.unwrap().to_owned());
                entries.extend(texts("instantTime").zip(texts("action")));
            }
        }
        entries
    }

    fn log_archive(&self) -> Vec<Stored> {
        let mut entries = Vec::new();
        let folder = self.property("hoodie.archivelog.folder").unwrap_or_else(|| "archived".into());
        for name in self.names_in(&format!("{folder}/")) {
            let mut file = self.store.read(&self.meta(&format!("{folder}/{name}")));
            while file.has_remaining() {
                file.advance("#HUDI#".len());
                let size = file.get_u64() as usize;
                // Kill tests read the same blocks hundreds of times.
                static SEEN: Mutex<BTreeMap<Bytes, Vec<Stored>>> = Mutex::new(BTreeMap::new());
                let mut seen = SEEN.lock().unwrap_or_else(PoisonError::into_inner);
                let found =
                    seen.entry(file.split_to(size)).or_insert_with_key(|block| block_entries(block.clone()));
                entries.extend(found.iter().cloned());
            }
        }
        entries
    }
}

/// A block has a version, a type, a header with the schema alone, and content: a version, then counted records.
fn block_entries(mut block: Bytes) -> Vec<Stored> {
    block.advance(16);
    let size = block.get_u32() as usize;
    let schema = Schema::parse_str(str::from_utf8(&block.split_to(size)).unwrap()).unwrap();
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(&schema).build().unwrap();
    block.advance(12);
    let count = block.get_u32();
    let entry = |_| {
        let size = block.get_u32() as usize;
        let Value::Record(fields) = reader.read_value(&mut block.split_to(size).reader()).unwrap() else {
            panic!("an entry is a record")
        };
        let text = |name| match &fields.iter().find(|(field, _)| field == name).unwrap().1 {
            Value::Union(_, text) => {
                serde_json::Value::try_from(*text.clone()).unwrap().as_str().unwrap().to_owned()
            }
            other => panic!("{name} is {other:?}"),
        };
        (text("actionState") == "COMPLETED").then(|| (text("commitTime"), text("actionType")))
    };
    (0..count).filter_map(entry).collect()
}
