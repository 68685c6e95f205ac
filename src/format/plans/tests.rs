use super::clean::{CleanFile, CleanPlan, CleanResult, HORIZON_KEY};
use super::replace::{ClusteringGroup, ClusteringPlan, SliceInfo};
use super::restore::{RestorePlan, RestoreResult};
use super::rollback::RollbackResult;
use super::savepoint::Savepoint;
use super::*;
use crate::format::instant::State;

#[test]
fn every_record_fits_its_schema() {
    macro_rules! round_trip {
        ($($record:ty),+) => {$(
            let record = <$record>::default();
            assert_eq!(<$record>::decode(&record.encode().unwrap()).unwrap(), record);
        )+};
    }
    round_trip!(CleanPlan, CleanResult, CompactionPlan, ReplacePlan, RestorePlan, RestoreResult);
    round_trip!(RollbackPlan, RollbackResult, Savepoint);
}

#[test]
fn only_a_clustering_names_its_groups() {
    let overwrite = ReplacePlan::decode(b"").unwrap();
    assert!(!overwrite.is_clustering() && overwrite.groups().next().is_none());

    let slice = SliceInfo { partition_path: "p".into(), file_id: "f".into(), ..Default::default() };
    let input_groups = vec![ClusteringGroup { slices: vec![slice], ..Default::default() }];
    let plan = ReplacePlan {
        operation_type: Some(replace::CLUSTER_OPERATION.into()),
        clustering_plan: Some(ClusteringPlan { input_groups, ..Default::default() }),
        ..Default::default()
    };
    let plan = ReplacePlan::decode(&plan.encode().unwrap()).unwrap();
    assert!(plan.is_clustering() && plan.groups().eq([("p", "f")]));
}

#[test]
fn a_clean_that_names_no_commit_to_retain_vouches_only_for_the_newest() {
    let horizon = |plan: &CleanPlan| clean_horizon(&plan.encode().unwrap(), State::Requested).unwrap();
    let mut plan = CleanPlan { last_completed_commit_timestamp: "9".into(), ..Default::default() };
    assert_eq!(horizon(&plan), None);

    let file = CleanFile { file_path: "file:/t/p/old.parquet".into(), ..Default::default() };
    plan.file_paths_to_be_deleted_per_partition.insert("p".into(), vec![file]);
    assert_eq!(horizon(&plan), "9".parse().ok());

    plan.extra_metadata.insert(HORIZON_KEY.into(), "4".into());
    assert_eq!(horizon(&plan), "4".parse().ok());
}
