//! Runs a decoder on its own thread, a few batches ahead of the writer.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use lakewright::Result;

use super::invalid;

const BATCHES_AHEAD: usize = 2;

/// The decoded batches. A decoder that stops early gives an error, never a shorter input.
pub struct ReadAhead {
    schema: SchemaRef,
    running: Option<(Receiver<RecordBatch>, JoinHandle<Result<()>>)>,
}

impl ReadAhead {
    /// Starts `decode`, which hands over each batch through its argument.
    pub(super) fn start(
        schema: SchemaRef,
        decode: impl FnOnce(&dyn Fn(RecordBatch) -> Result<()>) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
        let decoder = thread::Builder::new()
            .name("input".into())
            .spawn(move || decode(&|batch| sender.send(batch).map_err(|_| invalid("the write has ended"))))?;
        Ok(Self { schema, running: Some((batches, decoder)) })
    }

    /// Stops the decoder, and says how it ended.
    fn stop(&mut self) -> Result<()> {
        let Some((batches, decoder)) = self.running.take() else { return Ok(()) };
        drop(batches);
        decoder.join().unwrap_or_else(|_| Err(invalid("the input could not be decoded")))
    }
}

impl Iterator for ReadAhead {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.running.as_ref()?.0.recv() {
            Ok(batch) => Some(Ok(batch)),
            Err(_) => self.stop().err().map(|error| Err(error.into())),
        }
    }
}

impl RecordBatchReader for ReadAhead {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        // The writer has gone, so nobody is left to hear of a failure.
        let _ = self.stop();
    }
}

thread_local! {
    static DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Runs a decoder. Arrow's panic on some damaged files, which is bad input and is reported as that.
pub(super) fn contain_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !DECODING.get() {
                usual(panic);
            }
        }));
    });
    DECODING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(false);
    outcome.unwrap_or_else(|_| Err(invalid("the file is damaged and cannot be decoded")))
}
