//! Threads, and the way from asynchronous code to the table library, which blocks.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::runtime::{Builder, Handle, Runtime};

use crate::error::{Error, Result, error};

/// Planning and evaluating recurse as deep as the SQL nests. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 64 << 20;

/// A runtime that, unlike tokio's, may be dropped anywhere, and does not wait for its work then.
#[derive(Debug)]
pub struct Threads {
    runtime: Option<Runtime>,
    handle: Handle,
}

impl Threads {
    pub fn start(name: &str) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .thread_name(name)
            .thread_stack_size(STACK_BYTES)
            .enable_all()
            .build()
            .map_err(|cause| error!(Failed, "cannot start threads: {cause}"))?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Runs `work` on these threads while the calling one waits.
    pub fn wait_for<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> Result<T> {
        Ok(futures::executor::block_on(self.handle.spawn(work))?)
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Runs work that waits for storage, or computes for long, where it holds up no other task.
pub async fn blocking<T: Send + 'static, E: Into<Error>>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(|| work().map_err(Into::into)).await?
}

/// Locks a mutex. Ours guard nothing that a panic could leave half-changed.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
