//! The physical scan: its parts are the library's shares, dealt out to DataFusion's partitions.

use std::cmp::Reverse;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::{Precision, Statistics};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source::DataSource;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, Partitioning};
use datafusion::prelude::SessionConfig;
use futures::{TryStreamExt, stream};
use lakewright::{Filter, Scan, ScanOptions, ScanPlan, Share, Table};

use crate::error::{Result, error};
use crate::threads::blocking;

/// In a session's configuration, asks for one partition for each part, in the snapshot's own order.
pub struct PartByPart;

#[derive(Clone)]
pub struct TableScan {
    plan: Arc<ScanPlan>,
    schema: SchemaRef,
    filter: Option<Filter>,
    limit: Option<usize>,
    statistics: Statistics,
    partitions: Vec<Vec<Share>>,
}

impl TableScan {
    /// It blocks while it lists files and reads their footers.
    pub fn plan(
        table: &Table,
        options: &ScanOptions,
        schema: SchemaRef,
        limit: Option<usize>,
        config: &SessionConfig,
    ) -> Result<Self> {
        let plan = table.plan_scan(options)?;
        let (mut partitions, statistics) = match config.get_extension::<PartByPart>() {
            Some(_) => {
                (plan.shares().into_iter().map(|part| vec![part]).collect(), Statistics::new_unknown(&schema))
            }
            None => (deal(plan.shares(), config.target_partitions()), estimate(&plan, options, config)?),
        };
        if partitions.is_empty() {
            partitions.push(Vec::new());
        }
        Ok(Self {
            plan: Arc::new(plan),
            schema,
            filter: options.filter.clone(),
            limit,
            statistics,
            partitions,
        })
    }

    /// Equal for two scans only if the same release reads the same files in the same order.
    pub fn fingerprint(&self) -> Result<u64> {
        let splits = serde_json::to_vec(self.plan.splits()).map_err(|cause| error!(Failed, "{cause}"))?;
        let mut hasher = DefaultHasher::new();
        (env!("CARGO_PKG_VERSION"), splits).hash(&mut hasher);
        Ok(hasher.finish())
    }
}

/// Gives each part, largest first, to the partition that has the least.
fn deal(mut parts: Vec<Share>, partitions: usize) -> Vec<Vec<Share>> {
    parts.sort_by_key(|part| Reverse(part.bytes()));
    let mut hands = vec![(0, Vec::new()); partitions.min(parts.len())];
    for part in parts {
        if let Some((bytes, hand)) = hands.iter_mut().min_by_key(|(bytes, _)| *bytes) {
            *bytes += part.bytes();
            hand.push(part);
        }
    }
    hands.into_iter().map(|(_, hand)| hand).collect()
}

/// The optimizer orders joins by this, and answers `count(*)` from it if it is exact.
fn estimate(plan: &ScanPlan, options: &ScanOptions, config: &SessionConfig) -> Result<Statistics> {
    let estimate = plan.estimate()?;
    let percent = match options.filter {
        Some(_) => config.options().optimizer.default_filter_selectivity.get().into(),
        None => 100,
    };
    let rows = (estimate.rows * percent).div_ceil(100);
    let mut statistics = Statistics::new_unknown(&plan.schema());
    statistics.num_rows = if estimate.exact { Precision::Exact } else { Precision::Inexact }(rows as usize);
    // The bounds themselves are withheld: logs may pass them, and DataFusion could answer `max` from them.
    for (column, span) in statistics.column_statistics.iter_mut().zip(estimate.spans) {
        column.distinct_count =
            span.map_or(Precision::Absent, |span| Precision::Inexact(span.min(rows) as usize));
    }
    Ok(statistics)
}

impl DataSource for TableScan {
    fn open(
        &self,
        partition: usize,
        _: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream, DataFusionError> {
        let parts =
            self.partitions.get(partition).ok_or_else(|| error!(Failed, "no partition {partition}"))?;
        let reader = PartitionReader {
            schema: self.schema.clone(),
            parts: parts.clone().into_iter(),
            current: None,
            rows_left: self.limit.unwrap_or(usize::MAX),
        };
        // A thread is borrowed for one batch at a time, so an idle cursor holds none.
        let batches = stream::try_unfold(reader, |mut reader| {
            blocking(move || Result::<_>::Ok(reader.next_batch()?.map(|batch| (batch, reader))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.err_into())))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions.len())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.schema.clone())
    }

    fn scheduling_type(&self) -> SchedulingType {
        SchedulingType::Cooperative
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>, DataFusionError> {
        let rows = match partition {
            Some(_) => self.statistics.num_rows.map(|rows| rows.div_ceil(self.partitions.len())).to_inexact(),
            None => self.statistics.num_rows,
        };
        let rows = match self.limit {
            Some(limit) => rows.map(|rows| rows.min(limit)).to_inexact(),
            None => rows,
        };
        Ok(Arc::new(self.statistics.clone().with_num_rows(rows)))
    }

    /// The limit holds for each partition; DataFusion applies it to the whole.
    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        Some(Arc::new(Self { limit, ..self.clone() }))
    }

    fn fetch(&self) -> Option<usize> {
        self.limit
    }

    fn try_swapping_with_projection(
        &self,
        _: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>, DataFusionError> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion, DataFusionError>,
    ) -> Result<TreeNodeRecursion, DataFusionError> {
        Ok(TreeNodeRecursion::Continue)
    }
}

/// What `EXPLAIN` shows. It names no path, since clients need not know where tables live.
impl fmt::Debug for TableScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns: Vec<&str> = self.schema.fields().iter().map(|field| field.name().as_str()).collect();
        write!(f, "hudi, file_slices={}, columns=[{}]", self.plan.splits().len(), columns.join(", "))?;
        self.filter.iter().try_for_each(|filter| write!(f, ", filter={filter}"))?;
        self.limit.iter().try_for_each(|limit| write!(f, ", limit={limit}"))
    }
}

/// Reads the parts of one partition in turn.
struct PartitionReader {
    schema: SchemaRef,
    parts: std::vec::IntoIter<Share>,
    current: Option<Scan>,
    rows_left: usize,
}

impl PartitionReader {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while self.rows_left > 0 {
            if let Some(batch) = self.current.as_mut().and_then(Iterator::next).transpose()? {
                let rows = batch.num_rows().min(self.rows_left);
                self.rows_left -= rows;
                let columns = batch.slice(0, rows).columns().to_vec();
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                return Ok(Some(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?));
            }
            let Some(part) = self.parts.next() else { break };
            self.current = Some(part.read()?);
        }
        Ok(None)
    }
}
