//! What a caller asks of a version change, and what it hears back.

use std::fmt::{self, Display};

use serde::Serialize;

use super::Unfinalized;
use crate::error::ErrorKind;
use crate::format::version::TableVersion;

/// How to change a table's version.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct UpgradeOptions {
    /// Only reports the steps and what blocks them. Takes no lock and changes nothing.
    pub dry_run: bool,
    /// Reads every row before and after, under the lock, and undoes the switch if they differ.
    pub verify: bool,
    /// Deletes the old timeline at once, also that of an earlier change. Jobs that opened the table before the
    /// switch must have ended, or they may read wrong rows.
    pub finalize: bool,
}

/// What an upgrade or a downgrade did, or would do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct VersionChange {
    /// The version that the table had.
    pub from: TableVersion,
    /// The version asked for.
    pub to: TableVersion,
    /// Whether nothing was changed.
    pub dry_run: bool,
    /// The work, in order. Empty if there was nothing to do.
    pub steps: Vec<String>,
    /// The size of the logs and base files to compact, and of the timeline and history to convert.
    pub bytes_to_rewrite: u64,
    /// Why a real run would be refused. Only a dry run has any. Those that waiting will not cure come first.
    pub blockers: Vec<Blocker>,
    /// What other engines will do differently afterwards.
    pub warnings: Vec<String>,
    /// The releases of Hudi that can open the result.
    pub readable_by: &'static str,
    /// How many rows were compared, if that was asked for.
    pub verified_rows: Option<u64>,
    /// The change, this one or an earlier, that still waits to be finalized.
    pub unfinalized: Option<Unfinalized>,
}

/// A reason why a version change would be refused.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Blocker {
    /// The kind of error that a real run would give. [`ErrorKind::Busy`] passes by itself.
    pub kind: ErrorKind,
    /// The cause, and what to do about it.
    pub message: String,
}

impl Display for VersionChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, .. } = self;
        let verb = if from < to { "upgrade" } else { "downgrade" };
        match (from == to, self.dry_run) {
            (true, _) if self.steps.is_empty() => write!(f, "already at version {to}; nothing to do")?,
            (true, true) => write!(f, "would stay at version {to}")?,
            (true, false) => write!(f, "stays at version {to}")?,
            (false, _) if !self.blockers.is_empty() => {
                write!(f, "cannot {verb} from version {from} to {to}")?
            }
            (false, true) => write!(f, "would {verb} from version {from} to {to}")?,
            (false, false) => write!(f, "{verb}d from version {from} to {to}")?,
        }
        self.steps.iter().try_for_each(|step| write!(f, "\n  - {step}"))?;
        if from != to {
            write!(
                f,
                "\n  bytes to rewrite: {}\n  readable by: {}",
                self.bytes_to_rewrite, self.readable_by
            )?;
        }
        self.verified_rows.iter().try_for_each(|rows| write!(f, "\n  verified: the same rows ({rows})"))?;
        self.blockers.iter().try_for_each(|blocker| write!(f, "\n  blocked: {}", blocker.message))?;
        self.warnings.iter().try_for_each(|warning| write!(f, "\n  warning: {warning}"))?;
        self.unfinalized.iter().try_for_each(|change| write!(f, "\n  {change}"))
    }
}
