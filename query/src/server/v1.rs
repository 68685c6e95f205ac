//! The `/v1` protocol: SQL or a cursor in, a page of JSON or Arrow out.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::datatypes::{Schema, SchemaRef};
use arrow::ipc::writer::StreamWriter;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde_json::json;
use tokio::time::Instant;

use super::cursor::Cursor;
use super::json::{Style, write_rows};
use super::listen::read_body;
use super::pager::Page;
use super::query::{Query, QueryKey, Submission, cursor_expired, deadline_passed};
use super::service::{Service, json_response};
use super::type_name;
use crate::engine::{Sql, check_schema};
use crate::error::{Error, QueryErrorKind, Result, bail, error};
use lakewright_client::wire::{self, QueryList, Refusal, Request};

const DEFAULT_FETCH_SIZE: usize = 1000;
const MAX_ID_CHARS: usize = 128;

pub async fn query(State(service): State<Arc<Service>>, headers: HeaderMap, body: Body) -> Result<Response> {
    let request = parse(body).await?;
    let (query, page, fetch_size) = match &request {
        Request { query: Some(sql), cursor: None, .. } => first_page(&service, sql, &request).await?,
        Request { query: None, cursor: Some(cursor), .. } => {
            let cursor = service.signer.open(cursor)?;
            check_age(&cursor)?;
            if let Some(answer) = service.ask_owner(&cursor, wire::QUERY_PATH, &headers, &request).await {
                return Ok(answer);
            }
            let fetch_size = fetch_size(&request)?.unwrap_or(cursor.fetch_size);
            let (query, page) = next_page(&service, cursor, fetch_size).await?;
            (query, page, fetch_size)
        }
        _ => bail!(Invalid, "a request must have either \"query\" or \"cursor\""),
    };
    let cursor = Cursor {
        query: query.key.clone(),
        owner: service.forwarder.own_url.clone(),
        offset: page.offset + page.rows as u64,
        fetch_size,
        expires: page.made + service.options.cursor_timeout,
        deadline: query.deadline,
        bookmark: page.bookmark.clone(),
    };
    let cursor = (!page.is_last).then(|| service.signer.seal(&cursor)).transpose()?;
    let schema = query.schema().unwrap_or_else(|| Arc::new(Schema::empty()));
    let wants_arrow = |accept: &axum::http::HeaderValue| {
        accept.to_str().is_ok_and(|types| types.contains(wire::ARROW_STREAM))
    };
    let encode = if headers.get_all(ACCEPT).iter().any(wants_arrow) { arrow_page } else { json_page };
    service.encode(page, move |page| encode(&schema, page, cursor)).await
}

async fn first_page(
    service: &Service,
    sql: &str,
    request: &Request,
) -> Result<(Arc<Query>, Arc<Page>, usize)> {
    let fetch_size = fetch_size(request)?.unwrap_or(DEFAULT_FETCH_SIZE);
    request.schema.as_deref().map(check_schema).transpose()?;
    let is_plain = |id: &String| {
        (1..=MAX_ID_CHARS).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_graphic())
    };
    if !request.query_id.as_ref().is_none_or(is_plain) {
        bail!(Invalid, "query_id must be 1 to {MAX_ID_CHARS} ASCII letters, digits and punctuation marks");
    }
    let key = QueryKey::new(request.query_id.clone());
    let query = service.start(
        key,
        Sql::with(sql, &request.parameters),
        request.timeout_ms.map(Duration::from_millis),
    )?;
    let page = query.fetch(0, fetch_size, None, service.hold_until()).await?;
    let page =
        page.ok_or_else(|| error!(Invalid, "query {} is past its first page; use a new id", query.key.id))?;
    Ok((query, page, fetch_size))
}

/// From the live stream if it is at the cursor's place. Otherwise a scan starts again there.
async fn next_page(service: &Service, cursor: Cursor, size: usize) -> Result<(Arc<Query>, Arc<Page>)> {
    let until = service.hold_until();
    if let Some(query) = service.registry.find(&cursor.query) {
        match page_of(query, &cursor, size, until).await {
            // A scan that found the queue full when it was resumed may be resumed again.
            Err(error)
                if cursor.bookmark.is_some()
                    && (error.is_retryable() || error.kind() == QueryErrorKind::Expired) => {}
            answer => return answer,
        }
    }
    let Some(bookmark) = cursor.bookmark.clone() else {
        bail!(
            Lost,
            "the server that held this result has stopped or no longer has it, and only a plain scan can be resumed; run the query again"
        );
    };
    let (engine, sql, offset) = (service.engine.clone(), bookmark.scan.sql.clone(), cursor.offset);
    let plan = Box::pin(engine.plan(sql.clone(), Some((bookmark, offset))));
    let submission = Submission {
        key: cursor.query.clone(),
        sql,
        deadline: cursor.deadline,
        offset,
        needs_slot: true,
        plan,
    };
    page_of(service.registry.resume(submission)?, &cursor, size, until).await
}

async fn page_of(
    query: Arc<Query>,
    cursor: &Cursor,
    size: usize,
    until: Instant,
) -> Result<(Arc<Query>, Arc<Page>)> {
    let page = query.fetch(cursor.offset, size, cursor.bookmark.as_ref(), until).await?;
    let page = page.ok_or_else(|| {
        error!(Expired, "the result has moved on; only the latest cursor can be sent again")
    })?;
    Ok((query, page))
}

pub async fn close(State(service): State<Arc<Service>>, headers: HeaderMap, body: Body) -> Result<Response> {
    let request = parse(body).await?;
    let cursor = request.cursor.as_ref().ok_or_else(|| error!(Invalid, "the request has no \"cursor\""))?;
    let cursor = service.signer.open(cursor)?;
    service.registry.close(&cursor.query).await;
    let answer = service.ask_owner(&cursor, wire::CLOSE_PATH, &headers, &request).await;
    Ok(answer.unwrap_or_else(|| json_response(&json!({"closed": true}))))
}

pub async fn kill(State(service): State<Arc<Service>>, body: Body) -> Result<Response> {
    let id = parse(body).await?.query_id.ok_or_else(|| error!(Invalid, "the request has no \"query_id\""))?;
    service.registry.kill(&id).await?;
    Ok(json_response(&json!({"killed": true})))
}

pub async fn list(State(service): State<Arc<Service>>) -> Response {
    json_response(&QueryList {
        queries: service.registry.open_queries().iter().map(|query| query.info()).collect(),
    })
}

async fn parse(body: Body) -> Result<Request> {
    let body = read_body(body).await?;
    serde_json::from_slice(&body)
        .map_err(|cause| error!(Invalid, "the request is not the JSON that /v1 takes: {cause}"))
}

fn fetch_size(request: &Request) -> Result<Option<usize>> {
    if request.fetch_size == Some(0) {
        bail!(Invalid, "fetch_size must be at least 1");
    }
    Ok(request.fetch_size)
}

fn check_age(cursor: &Cursor) -> Result<()> {
    match SystemTime::now() {
        now if now > cursor.deadline => Err(deadline_passed()),
        now if now > cursor.expires => Err(cursor_expired()),
        _ => Ok(()),
    }
}

fn json_page(schema: &SchemaRef, page: &Page, cursor: Option<String>) -> Result<Response> {
    let columns = schema
        .fields()
        .iter()
        .map(|field| json!({"name": field.name(), "type": type_name::of(field.data_type())}));
    let mut body = format!(r#"{{"schema":{},"rows":"#, columns.collect::<serde_json::Value>()).into_bytes();
    write_rows(&page.batches, Style::Text, &mut body)?;
    body.extend(format!(r#","cursor":{}}}"#, json!(cursor)).as_bytes());
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

fn arrow_page(schema: &SchemaRef, page: &Page, cursor: Option<String>) -> Result<Response> {
    let room = page.bytes + page.bytes / 16 + 4096;
    let mut writer = StreamWriter::try_new(Vec::with_capacity(room), schema)?;
    page.batches.iter().try_for_each(|batch| writer.write(batch))?;
    let cursor = AppendHeaders(cursor.map(|cursor| (wire::CURSOR_HEADER, cursor)));
    Ok(([(CONTENT_TYPE, wire::ARROW_STREAM)], cursor, writer.into_inner()?).into_response())
}

/// No refusal is a 503 or a 408, which proxies and HTTP libraries send again by themselves.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        use QueryErrorKind::*;
        let status = match self.kind() {
            Invalid => StatusCode::BAD_REQUEST,
            TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            NotFound => StatusCode::NOT_FOUND,
            Unauthorized => StatusCode::UNAUTHORIZED,
            Forbidden => StatusCode::FORBIDDEN,
            QueueFull => StatusCode::TOO_MANY_REQUESTS,
            Unavailable => StatusCode::MISDIRECTED_REQUEST,
            Expired | Lost | Cancelled => StatusCode::GONE,
            Timeout | OutOfMemory => StatusCode::UNPROCESSABLE_ENTITY,
            Failed => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let challenge = AppendHeaders((self.kind() == Unauthorized).then_some((WWW_AUTHENTICATE, "Bearer")));
        (status, challenge, json_response(&Refusal { error: self.into() })).into_response()
    }
}
