//! The steps of a write, spread over processes. Rows travel between tasks in parcels, and never to the driver.
//!
//! 1. Any number of tasks *deal* the input: they check it, and address it by partition and key.
//! 2. Each numbered task *routes* its keys. It writes the new file groups, and addresses the changes to stored
//!    groups by group, since several tasks may have some for one.
//! 3. Each numbered task *writes* its groups, and reports.
//!
//! An insert that looks for no key can do without all three: any number of tasks *append* a piece of the input each.
//!
//! A task may be repeated, duplicated or killed. Each run names its files differently, and the commit deletes those
//! of the runs whose reports it was not given.

mod layout;
mod parcel;
mod report;
mod task;

use serde::{Deserialize, Serialize};

use super::append::may_stream;
use super::plan::WriteTicket;
use super::steps::Write;
use crate::error::Result;
use crate::timeline::Timeline;
use crate::txn::Pass;
pub use layout::{Layout, Load};
pub use parcel::{Parcel, Parcels};
pub use report::{Report, settle};
pub use task::WriteTask;

/// Lets other processes work on a write that has begun. It is plain data, and holds no credentials.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ticket {
    write: WriteTicket,
    pass: Pass,
    /// As it was at the start, so that every task sees the same slices whatever services do meanwhile.
    timeline: Timeline,
    layout: Layout,
    may_append: bool,
}

impl Ticket {
    pub(crate) fn issue(write: &Write, layout: Layout) -> Result<Self> {
        let (pass, timeline) = (write.transaction.admit_tasks()?, write.snapshot.timeline.clone());
        let may_append = may_stream(write.ticket.operation, &write.snapshot, &write.ticket.schema)?;
        Ok(Self { write: write.ticket.clone(), pass, timeline, layout, may_append })
    }

    /// Whether tasks may [append](WriteTask::append) their rows where they are.
    pub fn may_append(&self) -> bool {
        self.may_append
    }
}
