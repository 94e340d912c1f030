//! Errors as responses.

use hyper::StatusCode;
use hyper::header::HeaderName;
use keyfold_table::{Error, ErrorKind};
use serde::Serialize;

use super::body::{EVENT_STREAM, JSON, Response, whole, with_header};
use super::events;

pub(super) struct Failure {
    status: StatusCode,
    error: Error,
    header: Option<(HeaderName, &'static str)>,
    progress: Progress,
}

/// How far a script had come when it failed. Its statements count from 0.
#[derive(Default, Serialize)]
pub(super) struct Progress {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) statement: Option<usize>,
    /// The statements that no rollback undoes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) applied: Vec<usize>,
}

#[derive(Serialize)]
struct Report {
    error: String,
    /// Left out for a read, and null if nobody knows.
    #[serde(skip_serializing_if = "Option::is_none")]
    committed: Option<Option<bool>>,
    #[serde(flatten)]
    progress: Progress,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        use ErrorKind::*;
        let status = match error.kind() {
            NotFound | Dropped => StatusCode::NOT_FOUND,
            Invalid | Unsupported => StatusCode::BAD_REQUEST,
            Denied => StatusCode::FORBIDDEN,
            AlreadyExists | ConditionFailed | Fenced => StatusCode::CONFLICT,
            Limit => StatusCode::TOO_MANY_REQUESTS,
            Unavailable | TimedOut | Cancelled => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl Failure {
    pub(super) fn new(status: StatusCode, error: Error) -> Self {
        Self { status, error, header: None, progress: Progress::default() }
    }

    pub(super) fn with_header(self, name: HeaderName, value: &'static str) -> Self {
        Self { header: Some((name, value)), ..self }
    }

    pub(super) fn after(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// `{"error":…}`, which for a request that `may_write` also says whether it did.
    pub(super) fn into_json(self, may_write: bool) -> Response {
        let committed = may_write.then(|| (self.error.kind() != ErrorKind::UnknownOutcome).then_some(false));
        let report = Report { error: self.error.to_string(), committed, progress: self.progress };
        let mut response = whole(JSON, serde_json::to_string(&report).unwrap_or_default() + "\n");
        *response.status_mut() = self.status;
        with_optional_header(response, self.header)
    }

    /// An `EventSource` gives up for good at any status but 200, and comes back to a stream that ends.
    pub(super) fn for_event_source(self) -> Response {
        match self.status {
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                with_optional_header(whole(EVENT_STREAM, events::come_back(&self.error)), self.header)
            }
            _ => self.into_json(false),
        }
    }
}

fn with_optional_header(response: Response, header: Option<(HeaderName, &'static str)>) -> Response {
    header.into_iter().fold(response, |response, (name, value)| with_header(response, name, value))
}
