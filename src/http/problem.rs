use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use keddah_model::InvalidId;
use keddah_wire::{ErrorClass, RpcError};

/// A failed request, sent as Hadoop's `RemoteException`.
#[derive(Clone, Debug)]
pub struct Problem {
    pub status: StatusCode,
    pub message: String,
}

pub type Answer<T> = Result<T, Problem>;

impl Problem {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn forbidden(message: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }
}

impl From<InvalidId> for Problem {
    fn from(error: InvalidId) -> Self {
        Self::bad_request(error)
    }
}

impl From<RpcError> for Problem {
    fn from(error: RpcError) -> Self {
        use ErrorClass::*;
        let status = match error.class {
            ApplicationNotFound | AttemptNotFound | ContainerNotFound => StatusCode::NOT_FOUND,
            AccessControl | InvalidToken => StatusCode::FORBIDDEN,
            _ if error.is_passing() => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        };
        Self::new(status, error)
    }
}

impl From<std::io::Error> for Problem {
    fn from(error: std::io::Error) -> Self {
        let status = match error.kind() {
            std::io::ErrorKind::NotFound => StatusCode::NOT_FOUND,
            std::io::ErrorKind::PermissionDenied => StatusCode::FORBIDDEN,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (package, exception) = match self.status {
            StatusCode::BAD_REQUEST => ("yarn.webapp", "BadRequestException"),
            StatusCode::UNAUTHORIZED => ("security.authorize", "AuthorizationException"),
            StatusCode::FORBIDDEN => ("yarn.webapp", "ForbiddenException"),
            StatusCode::NOT_FOUND => ("yarn.webapp", "NotFoundException"),
            _ => ("yarn.webapp", "WebAppException"),
        };
        let body = json!({"RemoteException": {
            "exception": exception,
            "message": self.message,
            "javaClassName": format!("org.apache.hadoop.{package}.{exception}"),
        }});
        let mut response = (self.status, Json(body)).into_response();
        // So that the same failure on a page can be shown as a page.
        response.extensions_mut().insert(self);
        response
    }
}
