use super::entry::{self, EntryReader};
use super::manifest::Manifest;
use super::rows::{self, RowWriter};
use super::*;
use crate::format::commit::{CommitMetadata, WriteStat};
use crate::format::plans::CompactionPlan;
use crate::format::plans::clean::{CleanPlan, CleanResult};
use crate::format::plans::rollback::RollbackResult;
use crate::format::version::Layout;

fn instants() -> Vec<ArchivedInstant> {
    let mut commit = CommitMetadata { operation: "UPSERT".into(), ..Default::default() };
    commit.write_stats.insert("p".into(), vec![WriteStat { file_id: "f".into(), ..Default::default() }]);
    let commit = |action| commit.encode(Layout::V2, action).unwrap();
    let contents = [
        (Action::DeltaCommit, commit(Action::DeltaCommit), Vec::new()),
        (Action::Commit, commit(Action::Commit), CompactionPlan::new(Vec::new()).encode().unwrap()),
        (Action::ReplaceCommit, commit(Action::ReplaceCommit), Vec::new()),
        (Action::Clean, CleanResult::default().encode().unwrap(), CleanPlan::default().encode().unwrap()),
        (Action::Clean, Vec::new(), Vec::new()),
        (Action::Rollback, RollbackResult::default().encode().unwrap(), Vec::new()),
    ];
    let time = |number: usize| format!("202401020304050{number:02}").parse().unwrap();
    let instant = |(index, (action, metadata, plan)): (usize, (Action, Vec<u8>, Vec<u8>))| ArchivedInstant {
        time: time(2 * index),
        completed: CompletionTime(time(2 * index + 1)),
        action,
        metadata: metadata.into(),
        plan: plan.into(),
    };
    contents.into_iter().enumerate().map(instant).collect()
}

fn archive() -> Vec<u8> {
    entry::block(&instants().iter().map(|instant| entry::encode(instant).unwrap()).collect::<Vec<_>>())
        .unwrap()
}

fn read_archive(file: Vec<u8>) -> crate::Result<Vec<ArchivedInstant>> {
    let mut read = Vec::new();
    for block in entry::whole_blocks(&file.into())? {
        EntryReader::default().read_block(&block, &mut |instant| {
            read.push(instant);
            Ok(())
        })?;
    }
    Ok(read)
}

#[test]
fn every_archived_action_survives_a_log_entry() {
    assert_eq!(read_archive(archive()).unwrap(), instants());
}

#[test]
fn a_block_that_java_left_half_written_is_skipped_but_a_damaged_one_is_not() {
    let (block, torn) = (archive(), &archive()[..500]);
    assert_eq!(read_archive([&block, torn].concat()).unwrap(), instants());
    assert_eq!(read_archive([torn, &block].concat()).unwrap(), instants());
    assert!(read_archive(block[1..].to_vec()).is_err());
}

#[test]
fn every_archived_action_survives_a_parquet_row() {
    let mut writer = RowWriter::new().unwrap();
    instants().into_iter().try_for_each(|instant| writer.push(instant)).unwrap();
    let mut read = Vec::new();
    let mut keep = |instant| {
        read.push(instant);
        Ok(())
    };
    rows::read(Bytes::from(writer.finish(0).unwrap().unwrap().1), None, &mut keep).unwrap();
    assert_eq!(read, instants());
}

#[test]
fn a_manifest_cannot_point_outside_its_folder() {
    assert!(Manifest::decode(br#"{"files": [{"fileName": "1_2_0.parquet", "fileLen": 1}]}"#).is_ok());
    assert!(Manifest::decode(br#"{"files": [{"fileName": "../1_2_0.parquet", "fileLen": 1}]}"#).is_err());
}
