//! Spreads work over scoped threads, and turns a panic in it into an error.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;

use crate::error::{Result, error};

/// A number of threads. With one, everything runs on the caller's thread, in order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Workers(usize);

impl Workers {
    pub const ONE: Self = Self(1);

    pub fn new(threads: usize) -> Self {
        Self(threads.max(1))
    }

    pub fn count(self) -> usize {
        self.0
    }

    /// The workers for each of `jobs` jobs that run side by side. Two at least, so that the last job to
    /// finish does not leave cores idle.
    pub(crate) fn for_each_of(self, jobs: usize) -> Self {
        Self(self.0.div_ceil(jobs.max(1)).max(2).min(self.0))
    }

    /// Applies `work` to every item and returns the results in order. The first error stops the rest.
    pub fn map<T: Send, U: Send>(
        self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        let items: Vec<T> = items.into_iter().collect();
        let helpers = self.0.min(items.len()).saturating_sub(1);
        let queue = Mutex::new(items.into_iter().enumerate());
        let results = Mutex::new(Vec::new());
        let failed = AtomicBool::new(false);
        let drain = || {
            while !failed.load(Ordering::Relaxed) {
                let Some((index, item)) = locked(&queue).next() else { break };
                let result = contain_panic(|| work(item));
                failed.fetch_or(result.is_err(), Ordering::Relaxed);
                locked(&results).push((index, result));
            }
        };
        thread::scope(|threads| {
            for _ in 0..helpers {
                threads.spawn(drain);
            }
            drain();
        });
        let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
        results.sort_unstable_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Like [`Self::map`] for a stream: only a few items are in flight, and `sink` gets the results in order.
    /// `items` and `sink` run on the caller's thread.
    pub fn pipeline<T: Send, U: Send>(
        self,
        items: impl IntoIterator<Item = Result<T>>,
        work: impl Fn(T) -> Result<U> + Sync,
        mut sink: impl FnMut(U) -> Result<()>,
    ) -> Result<()> {
        let mut items = items.into_iter().fuse();
        let head = items.by_ref().take(2).collect::<Result<Vec<T>>>()?;
        let alone = self == Self::ONE || head.len() < 2;
        let mut items = head.into_iter().map(Ok).chain(items);
        if alone {
            return items.try_for_each(|item| sink(contain_panic(|| work(item?))?));
        }
        let (jobs, queue) = mpsc::channel::<(T, mpsc::SyncSender<Result<U>>)>();
        let queue = Mutex::new(queue);
        let next_job = || locked(&queue).recv().ok();
        let serve = || {
            while let Some((item, reply)) = next_job() {
                // The caller hangs up after an error.
                let _ = reply.send(contain_panic(|| work(item)));
            }
        };
        let mut deliver = |reply: mpsc::Receiver<Result<U>>| {
            sink(reply.recv().map_err(|_| error!(Storage, "a worker thread ended early"))??)
        };
        thread::scope(move |threads| {
            let mut in_flight = VecDeque::new();
            for (index, item) in items.enumerate() {
                if index < self.0 {
                    threads.spawn(serve);
                }
                let (reply, result) = mpsc::sync_channel(1);
                let _ = jobs.send((item?, reply));
                in_flight.push_back(result);
                if in_flight.len() > self.0 {
                    in_flight.pop_front().map_or(Ok(()), &mut deliver)?;
                }
            }
            in_flight.into_iter().try_for_each(deliver)
        })
    }
}

/// Runs `work`, which may hand damaged bytes to a decoder that panics on them. We live in someone else's
/// process, so that must end the operation and not the process.
pub fn contain_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let text =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(error!(Corrupt, "the data could not be processed: {}", text.unwrap_or("no reason given")))
    })
}

/// Locks a mutex. Ours guard nothing that a panic could leave half-changed.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
