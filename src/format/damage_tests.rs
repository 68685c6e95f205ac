//! Every parser, on damaged copies of what Java wrote: each gives a value or an error, and never panics.

use std::sync::LazyLock;

use arrow::datatypes::DataType;
use bytes::Bytes;
use fastrand::Rng;
use lakewright_test_servers::{Fixture, damaged, for_each_seed};

use super::commit::CommitMetadata;
use super::definition::Definition;
use super::file_name::DataFileName;
use super::history::entry;
use super::instant::InstantFile;
use super::log_block::{BlockKind, LogBlock, header};
use super::merge_rule::MergeRule;
use super::plans::clean::{CleanPlan, CleanResult};
use super::plans::rollback::RollbackResult;
use super::plans::{CompactionPlan, ReplacePlan, RollbackPlan};
use super::properties::{self, Properties};
use super::schema::TableSchema;
use super::version::Layout;
use super::{avro_rows, delete_block};
use crate::workers::contain_panic;

/// The name and content of each file of some tables.
static FILES: LazyLock<Vec<(String, Bytes)>> = LazyLock::new(|| {
    let read = |path: std::path::PathBuf| {
        (path.file_name().unwrap().to_str().unwrap().to_owned(), std::fs::read(path).unwrap().into())
    };
    let files_of = |fixture: Fixture| fixture.files().into_iter().map(read).collect::<Vec<_>>();
    ["logs-1.2.0", "logs-1.0.2", "busy-mor-v6"].map(Fixture::unpack).into_iter().flat_map(files_of).collect()
});

fn any_file(random: &mut Rng, is_wanted: impl Fn(&str) -> bool) -> &'static Bytes {
    let wanted: Vec<_> = FILES.iter().filter(|(name, bytes)| is_wanted(name) && !bytes.is_empty()).collect();
    &random.choice(wanted).unwrap().1
}

fn any_block(random: &mut Rng, kind: BlockKind, mark: &str) -> LogBlock {
    loop {
        let mut blocks = LogBlock::decode_all(any_file(random, |name| name.contains(mark))).unwrap();
        blocks.retain(|block| block.head.kind == kind);
        if let Some(block) = random.choice(blocks) {
            return block;
        }
    }
}

fn damaged_text(text: &str, random: &mut Rng) -> String {
    String::from_utf8_lossy(&damaged(text.as_bytes(), random)).into_owned()
}

#[test]
fn damaged_log_files_give_an_error_or_blocks_that_round_trip() {
    for_each_seed(2000, |random| {
        let file = damaged(any_file(random, |name| name.contains(".log.")), random).into();
        let _ = entry::whole_blocks(&file);
        for block in LogBlock::decode_all(&file).unwrap_or_default() {
            assert_eq!(LogBlock::decode_all(&block.encode().into()).unwrap(), [block]);
        }
    });
}

#[test]
fn damaged_delete_blocks_give_an_error_or_one_ordering_value_for_each_key() {
    for_each_seed(2000, |random| {
        let content = damaged(&any_block(random, BlockKind::Delete, ".log.").content, random);
        let types =
            [DataType::Int32, DataType::Int64, DataType::Float32, DataType::Utf8, DataType::Decimal128(9, 2)];
        if let Ok(deletes) = delete_block::decode(&content, &[random.choice(&types).unwrap()]) {
            assert_eq!(deletes.keys.iter().count(), deletes.ordering[0].len());
        }
    });
}

#[test]
fn damaged_avro_blocks_and_schemas_do_not_exhaust_memory() {
    for_each_seed(300, |random| {
        let block = any_block(random, BlockKind::Avro, ".log.");
        let (mut schema, mut content) = (block.head.header[&header::SCHEMA].clone(), block.content.to_vec());
        let stored = TableSchema::from_avro(&schema).unwrap();
        match random.u8(..4) {
            0 => schema = damaged_text(&schema, random),
            _ => content = damaged(&content, random),
        }
        let _ = TableSchema::from_avro(&schema).and_then(|schema| schema.parquet().map(drop));
        let mut columns: Vec<_> = stored.arrow().fields().iter().map(|field| field.name().as_str()).collect();
        columns.retain(|_| random.bool());
        // As for every caller, since Arrow's decoder does panic.
        let _ = contain_panic(|| avro_rows::decode_avro_rows(&content, &schema, &columns));
    });
}

#[test]
fn damaged_timeline_files_do_not_panic() {
    for_each_seed(500, |random| {
        let bytes = damaged(any_file(random, |name| InstantFile::parse(name).is_some()), random);
        let _ = CommitMetadata::decode(&bytes).map(|commit| commit.groups().count());
        let _ = CleanPlan::decode(&bytes).map(|plan| plan.files().count());
        let _ = RollbackPlan::decode(&bytes).map(|plan| plan.target());
        let _ = (CleanResult::decode(&bytes), RollbackResult::decode(&bytes));
        let _ = (CompactionPlan::decode(&bytes), ReplacePlan::decode(&bytes));
    });
}

#[test]
fn damaged_archives_do_not_panic() {
    for_each_seed(200, |random| {
        let mut block = any_block(random, BlockKind::Avro, ".archive.");
        block.content = damaged(&block.content, random).into();
        let _ = entry::keys(&block);
    });
}

#[test]
fn damaged_properties_give_an_error_or_pairs_that_round_trip() {
    for_each_seed(500, |random| {
        let bytes = damaged(any_file(random, |name| name == "hoodie.properties"), random);
        let Ok(mut pairs) = properties::decode(&bytes) else { return };
        let _ = Definition::parse(pairs.clone())
            .map(|table| (MergeRule::of(&table).is_ok(), table.check_writable()));
        pairs.insert(damaged_text("k =:\\", random), damaged_text(" \\uD83D\\uDE00 😀\r\n\u{85}", random));
        let without_checksum = |mut pairs: Properties| (pairs.remove("hoodie.table.checksum"), pairs).1;
        let stored = properties::decode(&properties::encode_table(&pairs)).unwrap();
        assert_eq!(without_checksum(stored), without_checksum(pairs));
    });
}

#[test]
fn damaged_names_are_passed_over_or_name_an_instant_that_round_trips() {
    for_each_seed(5000, |random| {
        let name = damaged_text(&random.choice(&*FILES).unwrap().0, random);
        let _ = DataFileName::parse(&name).map(|file| file.instant.wall_clock());
        if let Some(file) = InstantFile::parse(&name) {
            let again = InstantFile::parse(&file.name(Layout::V2)).unwrap();
            assert_eq!(
                (again.time, again.action, again.state),
                (file.time, file.action, file.state),
                "{name}"
            );
            let _ = file.time.wall_clock();
        }
    });
}
