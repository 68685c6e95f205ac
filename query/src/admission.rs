//! Admission: a limit on running queries, and the gate that holds an entry point to its share of it.
//!
//! A query passes the gate once, where it arrives. Were work limited where it runs, two queries could each
//! hold a slot on one server and wait for one on the other.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::error::{Result, bail, error};
use crate::threads::locked;

/// How many queries a cluster may run at once. By default there is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// For the whole cluster.
    pub max_queries: Option<NonZeroUsize>,
    /// For each server. If both are given, the smaller total wins.
    pub max_queries_per_server: Option<NonZeroUsize>,
}

impl Limits {
    /// The limit of a cluster with this many servers.
    pub fn total(&self, servers: usize) -> Option<usize> {
        let by_servers = self.max_queries_per_server.map(|each| each.get().saturating_mul(servers));
        self.max_queries.map(NonZeroUsize::get).into_iter().chain(by_servers).min()
    }

    /// What each entry point may admit: an equal share of the total, and one at least.
    ///
    /// ```
    /// # use lakewright_query::Limits;
    /// let limits = Limits { max_queries_per_server: 6.try_into().ok(), ..Limits::default() };
    /// assert_eq!(limits.share(3, 2), Some(9));
    /// ```
    pub fn share(&self, servers: usize, entry_points: usize) -> Option<usize> {
        self.total(servers).map(|total| (total / entry_points.max(1)).max(1))
    }
}

/// A semaphore that admits in the order of arrival and can be resized while in use. Clones are one gate.
///
/// It needs no particular async runtime.
#[derive(Debug, Clone)]
pub struct Gate(Arc<Mutex<GateState>>);

/// How busy a [`Gate`] is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// How many may run. `None` is any number.
    pub limit: Option<usize>,
    /// How many hold a slot.
    pub running: usize,
    /// How many wait for one.
    pub queued: usize,
}

#[derive(Debug, Default)]
struct GateState {
    limit: Option<usize>,
    max_queued: usize,
    running: usize,
    /// By ticket number, which is the order of arrival.
    queue: BTreeMap<u64, oneshot::Sender<()>>,
    next_ticket: u64,
}

impl GateState {
    fn has_room(&self) -> bool {
        self.limit.is_none_or(|limit| self.running < limit)
    }

    fn admit_waiting(&mut self) {
        while self.has_room()
            && let Some((_, waiter)) = self.queue.pop_first()
        {
            self.running += 1;
            // A waiter that is just giving up returns the slot when it drops its ticket.
            let _ = waiter.send(());
        }
    }
}

impl Gate {
    /// A gate with no limit yet, at which at most `max_queued` may wait.
    pub fn new(max_queued: usize) -> Self {
        Self(Arc::new(Mutex::new(GateState { max_queued, ..GateState::default() })))
    }

    /// Changes the limit at once. A lower one interrupts nobody: it takes hold as slots are returned.
    pub fn set_limit(&self, limit: Option<usize>) {
        let mut state = locked(&self.0);
        state.limit = limit;
        state.admit_waiting();
    }

    /// Waits for a slot, or fails at once if the queue is full. Dropping the future leaves the queue.
    pub async fn admit(&self) -> Result<Slot> {
        let (waiter, admitted) = oneshot::channel();
        let slot = self.enqueue(waiter)?;
        admitted.await.map_err(|_| error!(Failed, "the admission gate is gone"))?;
        Ok(slot)
    }

    fn enqueue(&self, waiter: oneshot::Sender<()>) -> Result<Slot> {
        let mut state = locked(&self.0);
        if !state.has_room() && state.queue.len() >= state.max_queued {
            bail!(
                QueueFull,
                "the queue is full, with {} queries waiting; try again later",
                state.queue.len()
            );
        }
        let ticket = state.next_ticket;
        state.next_ticket += 1;
        state.queue.insert(ticket, waiter);
        state.admit_waiting();
        Ok(Slot { gate: self.clone(), ticket })
    }

    /// The limit, and how many run and wait.
    pub fn load(&self) -> Load {
        let state = locked(&self.0);
        Load { limit: state.limit, running: state.running, queued: state.queue.len() }
    }
}

/// The right to run one query, until it is dropped.
#[derive(Debug)]
#[must_use]
pub struct Slot {
    gate: Gate,
    ticket: u64,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = locked(&self.gate.0);
        let was_admitted = state.queue.remove(&self.ticket).is_none();
        if was_admitted {
            state.running -= 1;
            state.admit_waiting();
        }
    }
}
