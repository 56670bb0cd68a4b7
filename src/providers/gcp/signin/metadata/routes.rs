//! The metadata server's HTTP side.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, StatusCode, Uri, header};
use serde_json::{Value, json};

use super::{
    HOSTNAME, Tokens,
    tree::{self, ACCESS_TOKEN, ID_TOKEN},
};
use crate::{
    net::json,
    signin::{
        exchange::{Error, Token},
        sidecar,
    },
};

const FLAVOR: &str = "metadata-flavor";

pub fn router(root: Value, tokens: Arc<Tokens>) -> Router {
    Router::new().fallback(get(handle)).with_state((Arc::new(root), tokens))
}

async fn handle(
    State((root, tokens)): State<(Arc<Value>, Arc<Tokens>)>,
    uri: Uri,
    headers: HeaderMap,
) -> impl IntoResponse {
    let response = match objection(&uri, &headers) {
        Some(why) => text(StatusCode::FORBIDDEN, why.into()),
        None => answer(&root, &tokens, &uri).await,
    };
    tracing::debug!(path = uri.path(), status = response.status().as_u16(), "answered");
    ([(FLAVOR, "Google"), ("server", "GKE Metadata Server")], response)
}

fn objection(uri: &Uri, headers: &HeaderMap) -> Option<&'static str> {
    let lacks_header = uri.path() != "/" && headers.get(FLAVOR).is_none_or(|flavor| flavor != "Google");
    sidecar::objection(uri, headers, &[HOSTNAME, "metadata"])
        .or(lacks_header.then_some("the header Metadata-Flavor: Google is missing\n"))
}

fn text(status: StatusCode, body: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/text")], body).into_response()
}

fn failure(error: &Error) -> Response {
    text(sidecar::status_of(error), format!("{error}\n"))
}

async fn answer(root: &Value, tokens: &Arc<Tokens>, uri: &Uri) -> Response {
    let path = percent_encoding::percent_decode_str(uri.path()).decode_utf8_lossy();
    let query: HashMap<_, _> = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
    let option = |name: &str| query.get(name).map_or("", |value| value);
    let Some(found @ (_, entry)) = tree::find(("", root), &path) else {
        return text(StatusCode::NOT_FOUND, "no such entry\n".into());
    };
    let is_folder = entry.is_object();
    match entry {
        _ if *entry == ACCESS_TOKEN => {
            let scopes = option("scopes")
                .split([',', ' '])
                .filter(|scope| !scope.is_empty())
                .map(Into::into)
                .collect();
            let reply = |token: Token| {
                let left = token.expires.duration_since(jiff::Timestamp::now()).as_secs();
                json(
                    json!({"access_token": token.secret, "expires_in": left, "token_type": "Bearer"})
                        .to_string(),
                )
            };
            tokens.access(scopes).await.map_or_else(|error| failure(&error), reply)
        }
        _ if *entry == ID_TOKEN && option("audience").is_empty() => {
            text(StatusCode::BAD_REQUEST, "the audience parameter is missing\n".into())
        }
        _ if *entry == ID_TOKEN => match tokens.id(option("audience").into()).await {
            Some(fetched) => {
                fetched.map_or_else(|error| failure(&error), |token| text(StatusCode::OK, token.secret))
            }
            None => text(
                StatusCode::NOT_FOUND,
                "ID tokens need a Google service account: set iam.gke.io/gcp-service-account\n".into(),
            ),
        },
        _ if is_folder && !path.ends_with('/') => {
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            (
                StatusCode::MOVED_PERMANENTLY,
                [(header::LOCATION, format!("/{}/{query}", uri.path().trim_start_matches('/')))],
            )
                .into_response()
        }
        // The root needs no header, so it gives only its one name.
        _ if uri.path() != "/"
            && (option("alt") == "json"
                || (is_folder && option("recursive").eq_ignore_ascii_case("true"))) =>
        {
            json(tree::to_json(found).to_string())
        }
        _ => text(StatusCode::OK, tree::to_text(entry)),
    }
}
