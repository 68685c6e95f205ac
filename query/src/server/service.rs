//! What the handlers of both protocols share.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::time::Instant;

use super::avatica::Connections;
use super::cursor::{Cursor, Signer};
use super::forward::Forwarder;
use super::options::ServerOptions;
use super::pager::Page;
use super::query::{Query, QueryKey, Submission};
use super::registry::Registry;
use crate::engine::{Engine, Sql};
use crate::error::Result;
use crate::threads::blocking;
use lakewright_client::wire::Request;

/// A smaller page is encoded sooner than it is handed to another thread.
const SMALL_PAGE_BYTES: usize = 64 << 10;

pub struct Service {
    pub options: ServerOptions,
    pub engine: Engine,
    pub registry: Arc<Registry>,
    pub signer: Signer,
    pub forwarder: Forwarder,
    pub connections: Connections,
}

impl Service {
    /// Starts a query in the background. A client's `timeout` can only shorten the server's.
    pub fn start(&self, key: QueryKey, sql: Sql, timeout: Option<Duration>) -> Result<Arc<Query>> {
        let deadline = SystemTime::now() + self.options.query_timeout.min(timeout.unwrap_or(Duration::MAX));
        let plan = Box::pin(self.engine.clone().plan(sql.clone(), None));
        self.registry.start(Submission { key, sql, deadline, offset: 0, needs_slot: true, plan })
    }

    /// When a request that arrives now must be answered.
    pub fn hold_until(&self) -> Instant {
        Instant::now() + self.options.hold_time()
    }

    pub async fn ask_owner(
        &self,
        cursor: &Cursor,
        path: &str,
        headers: &HeaderMap,
        request: &Request,
    ) -> Option<Response> {
        let answer = self.forwarder.ask(&cursor.owner, path, headers, request).await?;
        self.registry.metrics.forwarded.inc();
        Some(answer)
    }

    /// Turns a page into a reply, without holding up the threads that serve connections.
    pub async fn encode(
        &self,
        page: Arc<Page>,
        encode: impl FnOnce(&Page) -> Result<Response> + Send + 'static,
    ) -> Result<Response> {
        self.registry.metrics.rows.inc_by(page.rows as u64);
        if page.bytes < SMALL_PAGE_BYTES { encode(&page) } else { blocking(move || encode(&page)).await }
    }
}

pub fn json_response(body: &impl Serialize) -> Response {
    ([(CONTENT_TYPE, "application/json")], serde_json::to_vec(body).unwrap_or_default()).into_response()
}
