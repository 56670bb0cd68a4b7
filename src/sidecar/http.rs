//! The relay for HTTP. It passes each request to one address, with the pod's credential in place of the caller's.

mod body;
mod head;

use std::{convert::Infallible, sync::Arc, time::Duration};

use body::Body;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header, request::Parts};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use reqwest::{Certificate, Client, Url, redirect};
use rustls::pki_types::CertificateDer;
use tokio::{
    net::TcpStream,
    time::{Instant, timeout},
};

use super::{
    credential::{NoCredential, ask},
    listener::{KEEPALIVE, Protocol},
};
use crate::signin::{
    exchange::{self, one_line},
    relay::SharedSigner,
    sidecar::{self, Gate},
};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// For a connection to bring its next request's head. Most clients give theirs up sooner.
const IDLE_TIME: Duration = Duration::from_secs(120);
/// Also the limit on a request's head.
const READ_BUFFER: usize = 64 * 1024;
/// For the exchange with a token service and its retries.
const SIGN_IN_TIME: Duration = Duration::from_secs(20);

type Response = http::Response<reqwest::Body>;

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{}", .0.trim_end())]
    Forged(&'static str),
    #[error("the pod's UID is missing as the token or the password")]
    Password,
    #[error("it does not pass on {0}")]
    Method(Method),
    #[error("the path leads out of its address")]
    Path,
    #[error(transparent)]
    Body(#[from] body::Error),
    #[error("it already has {} connections, which is its limit", HttpRelay::MOST_CONNECTIONS)]
    Full,
    #[error(transparent)]
    Credential(#[from] NoCredential),
    #[error("cannot reach {0}: {1}")]
    Unreachable(String, String),
    #[error("{0} did not answer in time")]
    Slow(String),
}

impl Failure {
    fn status(&self) -> StatusCode {
        match self {
            Self::Forged(_) | Self::Path => StatusCode::FORBIDDEN,
            Self::Password => StatusCode::UNAUTHORIZED,
            Self::Method(_) => StatusCode::METHOD_NOT_ALLOWED,
            Self::Body(body::Error::TooLarge) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Body(body::Error::Broken(_)) => StatusCode::BAD_REQUEST,
            Self::Full => StatusCode::SERVICE_UNAVAILABLE,
            // The token service's own status, such as 404, would pass for the upstream's answer.
            Self::Credential(NoCredential { is_transient: false, .. }) => StatusCode::FORBIDDEN,
            Self::Credential(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Unreachable(..) => StatusCode::BAD_GATEWAY,
            Self::Slow(_) => StatusCode::GATEWAY_TIMEOUT,
        }
    }
}

pub struct HttpRelay {
    name: String,
    base: Url,
    client: Client,
    signer: SharedSigner,
    /// `None` when callers need no password.
    gate: Option<Gate>,
    /// For the head of an answer, unless the request is still being streamed.
    time: Duration,
}

impl HttpRelay {
    pub fn new(
        name: &str,
        url: &str,
        roots: &[CertificateDer<'_>],
        signer: SharedSigner,
        gate: Option<Gate>,
        time: Duration,
    ) -> anyhow::Result<Self> {
        let client = Client::builder()
            .tls_certs_only(
                roots.iter().map(|root| Certificate::from_der(root)).collect::<Result<Vec<_>, _>>()?,
            )
            // A redirect would send the credential to a host that nobody chose.
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIME)
            .tcp_keepalive(KEEPALIVE.0)
            .tcp_keepalive_interval(KEEPALIVE.1)
            .pool_max_idle_per_host(Self::MOST_CONNECTIONS)
            .build()?;
        Ok(Self { name: name.into(), base: url.parse()?, client, signer, gate, time })
    }

    /// Gets the credential. No request is safe to send to every service, so the upstream is not asked.
    pub async fn who(&self) -> Result<String, String> {
        match self.ask_signer(self.signer.credential()).await {
            Ok(credential) => Ok(format!("{}, for {}", credential.who, self.address())),
            Err(failure) => Err(failure.to_string()),
        }
    }

    fn address(&self) -> String {
        self.base.as_str().trim_end_matches('/').into()
    }

    async fn ask_signer<T>(
        &self,
        work: impl Future<Output = Result<T, exchange::Error>>,
    ) -> Result<T, Failure> {
        Ok(ask(Instant::now() + self.time.min(SIGN_IN_TIME), work).await?)
    }

    /// Checks that the request is the pod's own, and takes the password out of it.
    fn admit(&self, Parts { method, uri, headers, .. }: &mut Parts) -> Result<Url, Failure> {
        if let Some(why) = sidecar::objection(uri, headers, &[]) {
            return Err(Failure::Forged(why));
        }
        let sent =
            [Some(header::AUTHORIZATION), self.signer.token_header()].map(|name| headers.remove(name?));
        let mut words = sent.iter().flatten().filter_map(|value| head::password_in(value.to_str().ok()?));
        if self.gate.as_ref().is_some_and(|gate| !words.any(|word| gate.is_password(&word))) {
            return Err(Failure::Password);
        }
        // The answer to TRACE would hold the credential.
        if ["TRACE", "CONNECT"].iter().any(|name| method.as_str().eq_ignore_ascii_case(name)) {
            return Err(Failure::Method(method.clone()));
        }
        head::remove_hop_by_hop(headers);
        headers.remove(header::HOST);
        headers.remove(header::EXPECT);
        head::below(&self.base, uri).ok_or(Failure::Path)
    }

    /// Returns the answer, and the time at which it had the credential.
    async fn send(
        &self,
        (method, url, headers): (Method, Url, HeaderMap),
        body: reqwest::Body,
    ) -> Result<(reqwest::Response, Instant), Failure> {
        let mut request = reqwest::Request::new(method, url);
        // An upload takes as long as its sender does.
        let time = if body.as_bytes().is_some() { self.time } else { Duration::MAX };
        (*request.headers_mut(), *request.body_mut()) = (headers, Some(body));
        self.ask_signer(self.signer.sign(&mut request)).await?;
        let got = Instant::now();
        match timeout(time, self.client.execute(request)).await {
            Ok(Ok(response)) => Ok((response, got)),
            Ok(Err(error)) => Err(Failure::Unreachable(self.address(), exchange::root_cause(error))),
            Err(_) => Err(Failure::Slow(self.address())),
        }
    }

    /// Whether the upstream refused the credential, and a new one may be had.
    async fn renews(&self, response: &reqwest::Response, got: Instant) -> bool {
        response.status().is_client_error()
            && self.signer.is_refused(response.status()).await
            && self.signer.discard(got).await
    }

    async fn pass_on(&self, request: Request<Incoming>) -> Result<reqwest::Response, Failure> {
        let (mut parts, body) = request.into_parts();
        let url = self.admit(&mut parts)?;
        let head = (parts.method, url, parts.headers);
        let body = timeout(self.time, Body::take(body, self.signer.hashes_body())).await;
        match body.map_err(|_| Failure::Slow("the caller".into()))?? {
            Body::Streamed(stream) => {
                let (response, got) = self.send(head, reqwest::Body::wrap(stream)).await?;
                // It cannot be sent again, but the caller's next try gets a new credential.
                self.renews(&response, got).await;
                Ok(response)
            }
            Body::Held { bytes, _share } => {
                let (response, got) = self.send(head.clone(), bytes.clone().into()).await?;
                if self.renews(&response, got).await {
                    return Ok(self.send(head, bytes.into()).await?.0);
                }
                Ok(response)
            }
        }
    }

    async fn answer(&self, request: Request<Incoming>, has_room: bool) -> Response {
        match if has_room { self.pass_on(request).await } else { Err(Failure::Full) } {
            Ok(response) => {
                let mut response = Response::from(response);
                head::remove_hop_by_hop(response.headers_mut());
                *response.version_mut() = http::Version::HTTP_11;
                response
            }
            Err(failure) => self.refusal(&failure),
        }
    }

    /// Vault's clients show `errors`, and most others `message`.
    fn refusal(&self, failure: &Failure) -> Response {
        let error = one_line(&failure.to_string());
        tracing::warn!(relay = self.name, error, "a request was not passed on");
        let message = format!("podvisa's relay {}: {error}", self.name);
        let mut response =
            Response::new(serde_json::json!({"message": message, "errors": [message]}).to_string().into());
        *response.status_mut() = failure.status();
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

impl Protocol for HttpRelay {
    const MOST_CONNECTIONS: usize = 256;

    async fn serve(self: Arc<Self>, socket: TcpStream, has_room: bool) {
        let service =
            service_fn(|request| async { Ok::<_, Infallible>(self.answer(request, has_room).await) });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).max_buf_size(READ_BUFFER).keep_alive(has_room);
        http.header_read_timeout(if has_room { IDLE_TIME } else { CONNECT_TIME });
        if let Err(error) = http.serve_connection(TokioIo::new(socket), service).await {
            tracing::debug!(%error, "a connection ended badly");
        }
    }
}
