//! Reads every row of a snapshot, and checks that each has the right key and that no key occurs twice.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::datatypes::FieldRef;
use twox_hash::XxHash64;

use super::Checked;
use crate::error::{Result, bail};
use crate::format::definition::keys::META_FIELDS;
use crate::format::schema::{PARTITION_PATH, RECORD_KEY};
use crate::lock::Scope;
use crate::slice::{FileSlice, SliceReader, TableContext, column};
use crate::snapshot::{Lease, Snapshot};
use crate::workers::contain_panic;

/// What one key takes in a hash set of 128-bit digests, at its emptiest.
const BYTES_PER_KEY: u64 = 40;

struct Reader<'a> {
    context: Arc<TableContext>,
    lease: &'a Lease,
    has_meta_columns: bool,
}

/// `slices` are sorted by partition.
pub(super) fn check(
    snapshot: &Snapshot,
    slices: &[FileSlice],
    lease: &Lease,
    checked: &mut Checked,
) -> Result<()> {
    let Some(schema) = checked.unless_damaged(snapshot.schema())?.flatten() else { return Ok(()) };
    let context = Arc::new(TableContext::new(&snapshot.scope, schema)?);
    let reader = Reader {
        context,
        lease,
        has_meta_columns: snapshot.scope.definition.flag(META_FIELDS) != Some(false),
    };
    for partition in slices.chunk_by(|a, b| a.partition == b.partition) {
        let results =
            snapshot.scope.workers().map(partition, |slice| Ok((slice, reader.check_rows(slice))))?;
        let (mut readable, mut rows) = (Vec::new(), 0);
        for (slice, result) in results {
            if let Some(count) = checked.unless_damaged(result)? {
                readable.push(slice);
                rows += count;
            }
        }
        checked.rows += rows;
        if let Some((repeats, example)) = reader.find_repeats(&readable, rows)? {
            checked.report(format!(
                "{repeats} rows in partition {:?} repeat a key, such as {example:?}; an insert does not look for keys",
                partition[0].partition
            ));
        }
    }
    Ok(())
}

impl Reader<'_> {
    /// Decodes every column, and counts the rows.
    fn check_rows(&self, slice: &FileSlice) -> Result<u64> {
        let names = self.context.schema.arrow_with_meta().fields().iter().map(|field| field.name().as_str());
        let mut count = 0;
        self.read(slice, &self.context.fields(names)?, |rows| {
            count += rows.num_rows() as u64;
            if self.has_meta_columns { self.check_meta_columns(slice, rows) } else { Ok(()) }
        })?;
        Ok(count)
    }

    /// Java finds a row by these two columns, and would miss one where they are wrong.
    fn check_meta_columns(&self, slice: &FileSlice, rows: &RecordBatch) -> Result<()> {
        let group = slice.path_of(&slice.file_id);
        let mut paths = column(rows, PARTITION_PATH)?.as_string::<i32>().iter();
        if let Some(path) = paths.find(|path| path.unwrap_or_default() != slice.partition) {
            bail!(
                Corrupt,
                "a row of file group {group} gives its partition as {:?}",
                path.unwrap_or_default()
            );
        }
        let definition = &self.context.scope.definition;
        if definition.key.is_empty() || definition.prefixes_sole_key().is_none() {
            return Ok(());
        }
        // Keys that we cannot spell, such as nested ones, are only checked for repeats.
        let Ok(expected) = self.context.key_encoder.encode(rows) else { return Ok(()) };
        if let Some((stored, expected)) =
            self.keys(rows)?.iter().zip(&expected).find(|(stored, expected)| stored != expected)
        {
            let (stored, expected) = (stored.unwrap_or_default(), expected.unwrap_or_default());
            bail!(
                Corrupt,
                "a row of file group {group} has the key {stored:?}, where an upsert looks for {expected:?}"
            );
        }
        Ok(())
    }

    /// How many rows have the key of an earlier one, and one such key. Each pass takes as many keys as fit in memory.
    fn find_repeats(&self, slices: &[&FileSlice], rows: u64) -> Result<Option<(u64, String)>> {
        let Scope { definition, settings, .. } = &self.context.scope;
        let names = match self.has_meta_columns {
            true => vec![RECORD_KEY],
            false if definition.key.is_empty() => return Ok(None),
            false => definition.key.iter().map(String::as_str).collect(),
        };
        let fields = self.context.fields(names)?;
        let passes = (rows * BYTES_PER_KEY).div_ceil(settings.memory_budget_bytes.max(1 << 20) as u64);
        let mut repeats = None;
        for pass in 0..passes {
            let mut seen = HashSet::new();
            for slice in slices {
                self.read(slice, &fields, |rows| {
                    for key in self.keys(rows)?.iter().flatten() {
                        let digest = [0, 1].map(|seed| XxHash64::oneshot(seed, key.as_bytes()));
                        if digest[0] % passes == pass && !seen.insert(digest) {
                            repeats.get_or_insert_with(|| (0, key.to_owned())).0 += 1;
                        }
                    }
                    Ok(())
                })?;
            }
        }
        Ok(repeats)
    }

    fn keys(&self, rows: &RecordBatch) -> Result<StringArray> {
        match self.has_meta_columns {
            true => Ok(column(rows, RECORD_KEY)?.as_string().clone()),
            false => self.context.key_encoder.encode(rows),
        }
    }

    fn read(
        &self,
        slice: &FileSlice,
        fields: &[FieldRef],
        mut visit: impl FnMut(&RecordBatch) -> Result<()>,
    ) -> Result<()> {
        contain_panic(|| {
            SliceReader::open(&self.context, slice, fields, None)?.into_rows().try_for_each(|rows| {
                self.lease.renew();
                visit(&rows?)
            })
        })
    }
}
