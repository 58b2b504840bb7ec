//! The parts that every page is made of. One template turns them into HTML, and escapes all text.

mod chart;

use askama::Template;
use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
pub use chart::Chart;

use super::problem::Problem;
use keddah_model::{ContainerState, ExitCode, Layer, Verdict, human_bytes};

const ROWS_PER_PAGE: usize = 50;

#[derive(Default, Template)]
#[template(path = "page.html")]
pub struct Page {
    pub title: String,
    pub badge: Option<Cell>,
    pub navigation: Vec<Link>,
    /// The text of the navigation link that leads here.
    pub current: &'static str,
    pub viewer: String,
    pub sections: Vec<Section>,
}

pub struct Section {
    heading: String,
    block: Block,
    is_half: bool,
}

pub enum Block {
    Text(String),
    Code(String),
    Tiles(Vec<(&'static str, Cell)>),
    Facts(Vec<(String, Cell)>),
    Table(Table),
    Verdict(Verdict, Option<Link>),
    Search(Search),
    Frame(Link),
    Chart(Chart),
}

pub struct Link {
    pub text: String,
    pub href: String,
}

pub enum Cell {
    Text(String),
    /// Never broken across lines.
    Figure(String),
    Code(String),
    Link(Link),
    Badge(String, Tone),
    Meter(Meter),
}

#[derive(Clone, Copy)]
pub enum Tone {
    Plain,
    Good,
    Warn,
    Bad,
}

/// Positions are in percent.
pub struct Meter {
    text: String,
    fill: u64,
    mark: Option<u64>,
    tone: Tone,
}

pub struct Table {
    headings: &'static [&'static str],
    rows: Vec<Vec<Cell>>,
    pager: Option<Pager>,
}

struct Pager {
    position: String,
    links: Vec<Link>,
}

pub struct Search {
    pub text: String,
    pub state: String,
}

impl Search {
    const STATES: &[&str] = &["ACCEPTED", "RUNNING", "SUCCEEDED", "FAILED", "KILLED"];
}

impl Page {
    pub fn add(&mut self, heading: &str, block: Block) {
        self.sections.push(Section { heading: heading.to_owned(), block, is_half: false });
    }

    /// Beside the next such section, where the screen is wide.
    pub fn add_half(&mut self, heading: &str, block: Block) {
        self.sections.push(Section { heading: heading.to_owned(), block, is_half: true });
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        self.render().map(Html).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR).into_response()
    }
}

impl Block {
    /// Leaves out those that are empty text.
    pub fn facts(facts: impl IntoIterator<Item = (impl ToString, Cell)>) -> Self {
        let known = facts
            .into_iter()
            .filter(|(_, value)| !matches!(value, Cell::Text(text) if text.is_empty()));
        Self::Facts(known.map(|(name, value)| (name.to_string(), value)).collect())
    }

    pub fn table(
        headings: &'static [&'static str],
        rows: impl IntoIterator<Item = Vec<Cell>>,
    ) -> Self {
        Self::Table(Table { headings, rows: rows.into_iter().collect(), pager: None })
    }

    /// Page `number`, from 1. `query` holds what the links must keep, each pair followed by `&`.
    pub fn paged<T>(
        headings: &'static [&'static str],
        items: &[T],
        number: usize,
        query: &str,
        row: impl Fn(&T) -> Vec<Cell>,
    ) -> Self {
        let pages = items.len().div_ceil(ROWS_PER_PAGE).max(1);
        let number = number.clamp(1, pages);
        let first = (number - 1) * ROWS_PER_PAGE;
        let rows: Vec<_> = items.iter().skip(first).take(ROWS_PER_PAGE).map(row).collect();
        let neighbours = [("Previous", number - 1), ("Next", number + 1)].into_iter();
        let pager = (pages > 1).then(|| Pager {
            position: format!("{} to {} of {}", first + 1, first + rows.len(), items.len()),
            links: neighbours
                .filter(|(_, page)| (1..=pages).contains(page))
                .map(|(text, page)| Link::new(text, format!("?{query}page={page}")))
                .collect(),
        });
        Self::Table(Table { headings, rows, pager })
    }
}

impl Link {
    pub fn new(text: impl ToString, href: impl Into<String>) -> Self {
        Self { text: text.to_string(), href: href.into() }
    }
}

impl Tone {
    fn class(&self) -> &'static str {
        ["", "good", "warn", "bad"][*self as usize]
    }
}

impl Cell {
    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn figure(figure: impl ToString) -> Self {
        Self::Figure(figure.to_string())
    }

    pub fn link(text: impl ToString, href: impl Into<String>) -> Self {
        Self::Link(Link::new(text, href))
    }

    /// One of Hadoop's names for a state.
    pub fn state(state: impl ToString) -> Self {
        let state = state.to_string();
        let tone = match state.as_str() {
            "RUNNING" | "SUCCEEDED" | "READY" | "HEALTHY" => Tone::Good,
            "FAILED" | "LOST" | "UNHEALTHY" => Tone::Bad,
            "ACCEPTED" | "KILLED" | "DECOMMISSIONING" | "STOPPED" | "DOWNLOADING" => Tone::Warn,
            _ => Tone::Plain,
        };
        Self::Badge(state, tone)
    }

    /// `phase` is shown until the container has ended.
    pub fn outcome(state: ContainerState, phase: &str, exit_code: ExitCode) -> Self {
        match exit_code {
            _ if state != ContainerState::Complete => Self::state(phase),
            ExitCode::SUCCESS => Self::state("SUCCEEDED"),
            ExitCode::EXCEEDED_PMEM | ExitCode::EXCEEDED_VMEM => {
                Self::Badge(format!("OUT OF MEMORY ({exit_code})"), Tone::Bad)
            }
            code if code.is_kill_reason() => Self::Badge(format!("STOPPED ({code})"), Tone::Warn),
            code => Self::Badge(format!("FAILED ({code})"), Tone::Bad),
        }
    }

    pub fn meter(text: String, used: u64, whole: u64, mark: Option<u64>) -> Self {
        let percent = |part: u64| (part.saturating_mul(100) / whole.max(1)).min(100);
        let tone = if percent(used) >= 95 { Tone::Warn } else { Tone::Plain };
        Self::Meter(Meter { text, fill: percent(used), mark: mark.map(percent), tone })
    }

    pub fn memory(used_bytes: Option<u64>, whole_bytes: u64) -> Self {
        match used_bytes {
            Some(used) => Self::meter(
                format!("{} of {}", size(used), size(whole_bytes)),
                used,
                whole_bytes,
                None,
            ),
            None => Self::Figure(format!("– of {}", size(whole_bytes))),
        }
    }
}

pub fn size(bytes: u64) -> String {
    if bytes == 0 { "0".to_owned() } else { human_bytes(bytes) }
}

pub fn assets<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let asset = |kind: &'static str, text: &'static str| {
        get(async move || {
            ([(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, "max-age=300")], text)
        })
    };
    Router::new()
        .route("/static/keddah.css", asset("text/css", include_str!("../templates/keddah.css")))
        .route(
            "/static/keddah.svg",
            asset("image/svg+xml", include_str!("../templates/keddah.svg")),
        )
}

/// Shows a [`Problem`] as a page, except on the routes that programs use.
pub async fn explain_problems(request: Request, next: Next) -> Response {
    let is_rest = request.uri().path().starts_with("/ws/");
    let (mut head, body) = next.run(request).await.into_parts();
    let Some(problem) = head.extensions.remove::<Problem>().filter(|_| !is_rest) else {
        return Response::from_parts(head, body);
    };
    let title = problem.status.canonical_reason().unwrap_or_default().to_owned();
    let mut page = Page { title, navigation: vec![Link::new("Overview", "/")], ..Page::default() };
    page.add("", Block::Text(problem.message));
    head.headers.remove(header::CONTENT_TYPE);
    head.headers.remove(header::CONTENT_LENGTH);
    (head, page).into_response()
}
