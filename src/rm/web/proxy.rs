//! Tracking URLs. An application's own page is relayed on a second port, so that it runs in another
//! origin than ours and a browser never sends it what the user signed in with.
//!
//! Spark and MapReduce write links under `/proxy/<application>/` and accept requests only from the
//! ResourceManager's host, so sending the browser straight to them would not do.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;
use axum::{Extension, Router};
use futures_util::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, lookup_host};
use url::{Position, Url};

use super::Manager;
use keddah_http::{Answer, Problem};
use keddah_http::{RELAYED, header_text};
use keddah_model::*;
use keddah_wire::{Caller, tokens};

const COOKIE: &str = "keddah-page=";
const TICKET_LIFE: Millis = 3_600_000;
const MAX_TARGETS: usize = 10_000;
/// For a page that has begun. The server bounds the wait for its head.
const SILENCE: Duration = Duration::from_secs(60);

pub struct Proxy {
    port: u16,
    main_port: u16,
    is_on_loopback: bool,
    /// Signs tickets, each of which opens one application's page.
    key: MasterKey,
    targets: Mutex<HashMap<ApplicationId, Target>>,
}

#[derive(Clone)]
struct Target {
    url: Url,
    may_be_loopback: bool,
    expires_at: Millis,
}

/// `/proxy/<application>` and what follows it.
fn split_path(path_and_query: &str) -> Answer<(ApplicationId, &str)> {
    let rest = path_and_query.strip_prefix("/proxy/").unwrap_or_default();
    let rest = rest.strip_prefix("redirect/").unwrap_or(rest);
    let (id, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    Ok((id.parse()?, rest.strip_prefix('/').unwrap_or(rest)))
}

fn path_and_query(uri: &Uri) -> &str {
    uri.path_and_query().map_or("", |target| target.as_str())
}

fn origin_on_port(headers: &HeaderMap, port: u16) -> Answer<String> {
    let authority = header_text(headers, "host").and_then(|host| host.parse::<Authority>().ok());
    Ok(format!(
        "http://{}:{port}",
        authority.ok_or_else(|| Problem::bad_request("no Host header"))?.host()
    ))
}

/// On the main port: checks the caller, and sends the browser on with a ticket.
pub async fn admit(
    State(rm): State<Arc<impl Manager>>,
    Extension(proxy): Extension<Arc<Proxy>>,
    Extension(caller): Extension<Caller>,
    uri: Uri,
    headers: HeaderMap,
) -> Answer<Redirect> {
    let (id, rest) = split_path(path_and_query(&uri))?;
    let application = rm.watch(&caller, Watch { application: id, seen_version: None }).await?;
    let given = &application.report.original_tracking_url;
    let url =
        Url::parse(&if given.contains("://") { given.clone() } else { format!("http://{given}") });
    let Some(url) =
        url.ok().filter(|url| given != "N/A" && ["http", "https"].contains(&url.scheme()))
    else {
        return Ok(Redirect::temporary(&format!("/cluster/app/{id}")));
    };
    // A history server's page needs no relay.
    if application.report.state.is_final() || url.scheme() == "https" {
        return Ok(Redirect::temporary(url.as_str()));
    }
    let is_local = |host: &str| {
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    };
    // A loopback address is the job's own only if its AM is on this host.
    let master_host =
        application.containers.iter().rfind(|it| it.is_master).map(|it| &it.report.node.host);
    let may_be_loopback = master_host.map_or(proxy.is_on_loopback, |host| is_local(host));
    let expires_at = now_millis() + TICKET_LIFE;
    let mut targets = proxy.targets();
    targets.retain(|_, target| target.expires_at > now_millis());
    if targets.len() >= MAX_TARGETS {
        return Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "too many applications' pages are open",
        ));
    }
    targets.insert(id, Target { url, may_be_loopback, expires_at });
    let ticket = tokens::log_token(&proxy.key, id, expires_at);
    Ok(Redirect::temporary(&format!(
        "{}/enter/{ticket}/{rest}",
        origin_on_port(&headers, proxy.port)?
    )))
}

impl Proxy {
    pub fn new(port: u16, main: SocketAddr) -> Arc<Self> {
        let (main_port, is_on_loopback) = (main.port(), main.ip().is_loopback());
        Arc::new(Self {
            port,
            main_port,
            is_on_loopback,
            key: tokens::generate_key(0),
            targets: Mutex::default(),
        })
    }

    /// Of the second port.
    pub fn routes(self: Arc<Self>) -> Router {
        Router::new()
            .route("/enter/{*rest}", get(enter))
            .route("/proxy/{*rest}", get(relay))
            .with_state(self)
    }

    fn targets(&self) -> MutexGuard<'_, HashMap<ApplicationId, Target>> {
        self.targets.lock().expect("no holder panics")
    }

    fn opened_by(&self, ticket: &str) -> Option<ApplicationId> {
        tokens::check_log_token(ticket, [&self.key], now_millis())
    }
}

async fn enter(State(proxy): State<Arc<Proxy>>, uri: Uri) -> Answer<Response> {
    let (ticket, rest) =
        path_and_query(&uri).trim_start_matches("/enter/").split_once('/').unwrap_or_default();
    let id = proxy
        .opened_by(ticket)
        .ok_or_else(|| Problem::forbidden("this link has expired; open the tracking URL again"))?;
    let cookie = format!("{COOKIE}{ticket}; Path=/proxy/{id}; HttpOnly; SameSite=Lax");
    Ok(([(header::SET_COOKIE, cookie)], Redirect::temporary(&format!("/proxy/{id}/{rest}")))
        .into_response())
}

async fn relay(State(proxy): State<Arc<Proxy>>, uri: Uri, headers: HeaderMap) -> Answer<Response> {
    let (id, rest) = split_path(path_and_query(&uri))?;
    let cookies = header_text(&headers, "cookie").unwrap_or_default().split("; ");
    let has_ticket = cookies
        .filter_map(|cookie| cookie.strip_prefix(COOKIE))
        .any(|ticket| proxy.opened_by(ticket) == Some(id));
    let Some(target) = proxy.targets().get(&id).filter(|_| has_ticket).cloned() else {
        let origin = origin_on_port(&headers, proxy.main_port)?;
        return Ok(Redirect::temporary(&format!("{origin}/proxy/{id}/{rest}")).into_response());
    };
    let base = target.url.path().trim_end_matches('/');
    let path = if rest.is_empty() {
        target.url[Position::BeforePath..Position::AfterQuery].to_owned()
    } else {
        format!("{base}/{rest}")
    };
    let answer = fetch(&target, &path, &headers).await.map_err(|error| {
        Problem::new(
            StatusCode::BAD_GATEWAY,
            format!("cannot show the page of {id} at {}: {error}", target.url),
        )
    })?;

    let (head, body) = answer.into_parts();
    let mut response = (head.status, until_silence(Body::new(body))).into_response();
    let relayed = response.headers_mut();
    relayed.insert(
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("frame-ancestors 'self'"),
    );
    for name in [header::CONTENT_TYPE, header::CONTENT_DISPOSITION, header::CONTENT_ENCODING] {
        relayed.extend(head.headers.get(&name).map(|value| (name, value.clone())));
    }
    if let Some(to) = header_text(&head.headers, "location")
        .and_then(|to| target.url.join(&path).ok()?.join(to).ok())
    {
        let to_path = &to[Position::BeforePath..];
        let location = match to.origin() == target.url.origin() {
            true if to_path.starts_with("/proxy/") => to_path.to_owned(),
            true => format!("/proxy/{id}{}", to_path.strip_prefix(base).unwrap_or(to_path)),
            false => to.to_string(),
        };
        relayed.extend(
            HeaderValue::try_from(location).ok().map(|location| (header::LOCATION, location)),
        );
    }
    Ok(response)
}

fn until_silence(body: Body) -> Body {
    Body::from_stream(stream::try_unfold(body.into_data_stream(), |mut body| async {
        let piece = tokio::time::timeout(SILENCE, body.next()).await.map_err(axum::Error::new)?;
        piece.transpose().map(|piece| piece.zip(Some(body)))
    }))
}

/// A job chooses the address, so those that mean something only on this host or link are refused.
fn is_allowed(address: &SocketAddr, may_be_loopback: bool) -> bool {
    match address.ip().to_canonical() {
        address if address.is_loopback() || address.is_unspecified() => may_be_loopback,
        IpAddr::V4(address) => !address.is_link_local(),
        IpAddr::V6(address) => !address.is_unicast_link_local(),
    }
}

async fn fetch(
    target: &Target,
    path: &str,
    headers: &HeaderMap,
) -> anyhow::Result<Response<hyper::body::Incoming>> {
    let authority = format!(
        "{}:{}",
        target.url.host_str().unwrap_or_default(),
        target.url.port().unwrap_or(80)
    );
    let addresses: Vec<_> = lookup_host(&authority)
        .await?
        .filter(|address| is_allowed(address, target.may_be_loopback))
        .collect();
    anyhow::ensure!(!addresses.is_empty(), "loopback and link-local addresses are not relayed");
    let stream = TokioIo::new(TcpStream::connect(addresses.as_slice()).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    tokio::spawn(connection);
    let mut request =
        Request::get(path).header(header::HOST, authority).header(header::VIA, RELAYED);
    if let Some(accept) = headers.get(header::ACCEPT) {
        request = request.header(header::ACCEPT, accept);
    }
    Ok(sender.send_request(request.body(Body::empty())?).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_of_this_host_and_link_are_not_relayed() {
        let allowed = |address: &str, local| is_allowed(&address.parse().unwrap(), local);
        for address in ["127.0.0.1:1", "0.0.0.0:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(!allowed(address, false) && allowed(address, true), "{address}");
        }
        assert!(!allowed("169.254.1.1:1", true) && !allowed("[fe80::1]:1", true));
        assert!(allowed("192.0.2.1:1", false));
    }
}
