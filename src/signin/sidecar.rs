//! What the providers' parts of the sidecar share: their context, their replies, and whom to answer.

use std::path::PathBuf;

use anyhow::Context as _;
use axum::{
    Router,
    extract::Request,
    middleware,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, StatusCode, Uri, header, uri::Authority};
use rustls::pki_types::CertificateDer;

use super::{
    Context, TokenSource,
    exchange::{self, Error},
};
use crate::{
    decision::{
        config_map::sha256,
        sidecar::{LOOPBACK, PASSWORD},
    },
    net::tls,
};

/// What `podvisa metadata` hands to each provider.
#[derive(Clone)]
pub struct Shared {
    pub client: reqwest::Client,
    /// What `client` trusts beside the public CAs.
    pub roots: Vec<CertificateDer<'static>>,
    pub password: Option<String>,
}

/// Lets through only the pod's own requests, for a protocol that has a password in a header.
#[derive(Clone)]
pub struct Gate {
    header: &'static str,
    /// A hash, so that the time of a comparison tells nothing.
    password: String,
}

impl Shared {
    /// It fails if the token cannot be read, so that the sidecar does not start.
    pub fn context(&self, token_file: PathBuf, ca_bundle: Option<PathBuf>) -> anyhow::Result<Context> {
        let token = TokenSource::File(token_file);
        token.read()?;
        let client = match ca_bundle {
            Some(file) => exchange::client(&[self.roots.clone(), tls::read_bundle(&file)?].concat())?,
            None => self.client.clone(),
        };
        Ok(Context { client, token })
    }

    pub fn gate(&self, header: &'static str) -> anyhow::Result<Gate> {
        let password = self.password.as_deref().filter(|password| !password.is_empty());
        let password = password
            .with_context(|| format!("set {PASSWORD} to the word that callers must send in {header}"))?;
        Ok(Gate { header, password: sha256(password) })
    }
}

impl Gate {
    pub fn is_password(&self, word: &str) -> bool {
        sha256(word) == self.password
    }

    /// Stands before each of the routes.
    pub fn before(self, routes: Router) -> Router {
        routes.route_layer(middleware::map_request(move |request| std::future::ready(self.check(request))))
    }

    fn check(&self, request: Request) -> Result<Request, (StatusCode, String)> {
        let sent = request.headers().get(self.header).and_then(|sent| sent.to_str().ok());
        match objection(request.uri(), request.headers(), &[]) {
            Some(why) => Err((StatusCode::FORBIDDEN, why.into())),
            None if sent.is_some_and(|sent| self.is_password(sent)) => Ok(request),
            None => {
                Err((StatusCode::UNAUTHORIZED, format!("the {} header is missing or wrong\n", self.header)))
            }
        }
    }
}

pub fn json(status: StatusCode, body: impl ToString) -> Response {
    let body = body.to_string();
    (status, [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")], body)
        .into_response()
}

/// Passes a failed exchange on, in OAuth's fields and in those that AWS's SDKs show.
pub fn failure(error: &Error) -> Response {
    let (code, text) = match error {
        Error::Refused(refusal) => (&*refusal.code, refusal.description.clone()),
        other => ("temporarily_unavailable", other.to_string()),
    };
    let body = serde_json::json!({"error": code, "error_description": text, "code": code, "message": error.to_string()});
    json(status_of(error), body)
}

/// These keep an application that can be tricked into fetching a URL from giving its credentials away.
pub fn objection(uri: &Uri, headers: &HeaderMap, other_names: &[&str]) -> Option<&'static str> {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_ours = |name: &str| {
        [LOOPBACK, "localhost"]
            .iter()
            .chain(other_names)
            .any(|ours| name.trim_end_matches('.').eq_ignore_ascii_case(ours))
    };
    if ["forwarded", "x-forwarded-for", "x-forwarded-host", "via"]
        .iter()
        .any(|name| headers.contains_key(*name))
    {
        Some("forwarded requests are refused\n")
    } else if !host.is_some_and(|host| is_ours(host.host())) || !uri.host().is_none_or(is_ours) {
        Some("the Host header must name this server\n")
    } else {
        None
    }
}

/// The status with which a failed exchange is passed on.
pub fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::Refused(refusal) if !refusal.status.is_redirection() => refusal.status,
        Error::Unreachable(..) | Error::Busy => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
