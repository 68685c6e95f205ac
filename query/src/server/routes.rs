//! The server's paths, and the checks that come before each.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::json;

use super::service::{Service, json_response};
use super::{avatica, metrics, security, v1};
use crate::error::{Result, error};
use lakewright_client::wire;

pub fn routes(service: Arc<Service>) -> Router {
    Router::new()
        .route(wire::QUERY_PATH, post(v1::query))
        .route(wire::CLOSE_PATH, post(v1::close))
        .route(wire::KILL_PATH, post(v1::kill))
        .route(wire::LIST_PATH, get(v1::list))
        .route("/metrics", get(report_metrics))
        .route_layer(from_fn_with_state(service.clone(), require_token))
        // A JDBC connection shows the token when it is opened.
        .route("/avatica", post(avatica::handle))
        .route("/avatica/", post(avatica::handle))
        .route("/health", get(health))
        .method_not_allowed_fallback(async || error!(Invalid, "wrong method; queries and JDBC use POST"))
        .fallback(async || error!(NotFound, "no such path; queries go to /v1/query, and JDBC to /avatica"))
        .layer(from_fn_with_state(service.clone(), refuse_web_pages))
        .with_state(service)
}

async fn refuse_web_pages(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    security::refuse_web_pages(request.headers(), service.options.token.as_ref())?;
    Ok(next.run(request).await)
}

async fn require_token(
    State(service): State<Arc<Service>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    security::authenticate(request.headers(), None, service.options.token.as_ref())?;
    Ok(next.run(request).await)
}

async fn health(State(service): State<Arc<Service>>) -> Response {
    if service.registry.is_draining() {
        return (StatusCode::SERVICE_UNAVAILABLE, json_response(&json!({"status": "draining"})))
            .into_response();
    }
    json_response(&json!({"status": "ok"}))
}

async fn report_metrics(State(service): State<Arc<Service>>) -> Result<Response> {
    let registry = &service.registry;
    let report = registry.metrics.report(registry.open_count(), registry.gate.load(), &service.engine)?;
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], report).into_response())
}
