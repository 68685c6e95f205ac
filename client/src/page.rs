//! One page of a result, as the client receives it.

use std::collections::VecDeque;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamDecoder;
use reqwest::blocking::Response;

use crate::wire::CURSOR_HEADER;

pub struct Page {
    pub schema: SchemaRef,
    pub batches: VecDeque<RecordBatch>,
    pub cursor: Option<String>,
}

impl Page {
    /// Takes a page whole or not at all, so that a broken connection cannot repeat rows.
    pub fn read(response: Response) -> Result<Self, ArrowError> {
        let cursor = response.headers().get(CURSOR_HEADER);
        let cursor = cursor.map(|cursor| String::from_utf8_lossy(cursor.as_bytes()).into_owned());
        let mut body = response.bytes().map_err(|cause| ArrowError::ExternalError(cause.into()))?.into();
        let mut decoder = StreamDecoder::new();
        let mut batches = VecDeque::new();
        while let Some(batch) = decoder.decode(&mut body)? {
            batches.push_back(batch);
        }
        decoder.finish()?;
        let schema = decoder.schema().ok_or_else(|| ArrowError::IpcError("the page is empty".into()))?;
        Ok(Self { schema, batches, cursor })
    }
}
