//! The ResourceManager's HTTP port. It makes the same calls as an RPC client, as the same caller.

mod access;
mod json;
mod rest;
mod submission;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::server;
use crate::wire::{Authenticator, ClientExtension, ClientProtocol};

trait Manager: ClientProtocol + ClientExtension {}

impl<T: ClientProtocol + ClientExtension> Manager for T {}

/// `host` is the name that the ResourceManager goes by. `metrics` gives OpenMetrics text.
pub async fn serve(
    listener: TcpListener,
    host: String,
    manager: Arc<impl ClientProtocol + ClientExtension>,
    policy: Arc<dyn Authenticator>,
    metrics: Arc<dyn Fn() -> String + Send + Sync>,
    shutdown: CancellationToken,
) {
    let router = Router::new()
        .merge(rest::routes())
        .route_layer(axum::middleware::from_fn_with_state(policy, access::authenticate))
        .route("/metrics", get(async move || server::metrics_response(metrics())))
        .with_state(manager);
    server::serve(router, listener, host, shutdown).await;
}
