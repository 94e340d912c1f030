//! Which method and path does what.

use std::sync::Arc;

use hyper::header::ALLOW;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use keyfold_table::{Error, ErrorKind};
use percent_encoding::percent_decode_str;

use super::body::{Response, whole};
use super::failure::Failure;
use super::params::Params;
use super::visitor::{Call, Visitor};
use super::{guard, metrics, ticket};

/// What the server keeps for a request until it answers, beside its head.
const REQUEST_BYTES: usize = 4 << 10;

impl Visitor {
    pub(super) async fn route(self: &Arc<Self>, call: Call<'_>) -> Result<Response, Failure> {
        let segments = segments(call.head);
        let method = if call.head.method == Method::HEAD { Method::GET } else { call.head.method.clone() };
        let decoded = |key: &str| percent_decode_str(key).collect();
        // Health and metrics must answer when memory is short, and never wait.
        let is_exempt = matches!(segments[..], ["healthz" | "metrics"]);
        let _memory = (!is_exempt).then(|| self.admit_request(weight(call.head))).transpose()?;
        Ok(match (method, &segments[..]) {
            (Method::GET, ["healthz"]) => {
                metrics::check_health(&self.server).map(|()| whole("text/plain", "ok\n"))?
            }
            (Method::GET, ["metrics"]) => whole("text/plain; version=0.0.4", metrics::render(&self.server)),
            (Method::GET, ["tables"]) => self.list_tables(call).await?,
            (Method::GET, ["tables", table, "rows"]) => self.scan(table, call).await?,
            (Method::GET, ["tables", table, "watch"]) => self.watch(table, call).await?,
            (Method::GET, ["tables", table, "groups"]) => self.group(table, call).await?,
            (Method::GET, ["tables", table, "rows", key]) => self.get_row(table, decoded(key), call).await?,
            (Method::PUT, ["tables", table, "rows", key]) => self.put_row(table, decoded(key), call).await?,
            (Method::DELETE, ["tables", table, "rows", key]) => {
                self.delete_row(table, decoded(key), call).await?
            }
            (Method::GET, ["sql"]) => self.get_sql(call).await?,
            (Method::POST, ["sql"]) => self.post_sql(call).await?,
            (Method::POST, ["ticket"]) => self.issue_ticket(call)?,
            (_, path) => return Err(no_route(path)),
        })
    }

    fn issue_ticket(&self, mut call: Call<'_>) -> Result<Response, Failure> {
        let seconds = call.params.parsed("seconds")?;
        call.params.finish()?;
        // A ticket that could get another would never expire.
        let token = guard::bearer(&call.head.headers);
        guard::check_token(token, &self.peer, &self.server.options)?;
        Ok(ticket::issue(token, seconds, &self.server.options)?)
    }
}

/// The parts of a request's path. The last is a key, which may have slashes.
fn segments(head: &Parts) -> Vec<&str> {
    head.uri.path().splitn(5, '/').skip(1).collect()
}

/// Whether a request would be answered with events.
pub(super) fn is_watch(head: &Parts) -> bool {
    head.method == Method::GET
        && match segments(head)[..] {
            ["tables", _, "watch"] => true,
            ["sql"] | ["tables", _, "groups"] => {
                Params::new(head.uri.query().unwrap_or_default()).flag("watch") == Ok(true)
            }
            _ => false,
        }
}

fn weight(head: &Parts) -> usize {
    let headers = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
    REQUEST_BYTES
        + head.uri.path_and_query().map_or(0, |target| target.as_str().len())
        + headers.sum::<usize>()
}

fn no_route(path: &[&str]) -> Failure {
    let methods = match path {
        ["healthz" | "metrics" | "tables"] | ["tables", _, "rows" | "watch" | "groups"] => "GET, HEAD",
        ["tables", _, "rows", _] => "GET, HEAD, PUT, DELETE",
        ["sql"] => "GET, HEAD, POST",
        ["ticket"] => "POST",
        _ => {
            let message = "the paths are /sql, /tables, /tables/T/rows, /tables/T/rows/KEY, /tables/T/watch, \
                           /tables/T/groups, /ticket, /healthz and /metrics";
            return Error::new(ErrorKind::NotFound, message).into();
        }
    };
    let refusal = Error::invalid(format!("the methods of this path are {methods}"));
    Failure::new(StatusCode::METHOD_NOT_ALLOWED, refusal).with_header(ALLOW, methods)
}
