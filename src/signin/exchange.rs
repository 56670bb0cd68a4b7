//! Trades a cluster's token with a cloud's token service. Nothing here logs or returns that token.

use std::time::Duration;

use reqwest::{Certificate, Client, RequestBuilder, StatusCode, redirect};
use rustls::pki_types::CertificateDer;
use serde::de::DeserializeOwned;

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone)]
pub struct Token<T = String> {
    pub secret: T,
    pub expires: jiff::Timestamp,
}

#[derive(Debug, Clone, Copy)]
pub struct Service {
    pub name: &'static str,
    /// `None` for a refusal that podvisa does not know.
    pub explain: fn(&Refusal) -> Option<Explanation>,
}

/// The cause of a refusal, and what it means.
pub type Explanation = (Cause, &'static str);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// The rule does not admit the ServiceAccount.
    Rule,
    Issuer,
    Audience,
    Keys,
    /// The first role or principal may not take the next.
    SecondStep,
    DatabaseGrant,
    ApiDisabled,
    /// Another setting at the service.
    Setting,
    /// No command is sure to mend it.
    Advice(&'static str),
}

/// A token service's "no".
#[derive(Debug, Clone, thiserror::Error)]
#[error("{} answered {status}: {code}{}{description}", service.name, if code.is_empty() { "" } else { ": " })]
pub struct Refusal {
    pub service: Service,
    pub status: StatusCode,
    /// The service's own name for the error, or nothing.
    pub code: String,
    pub description: String,
}

/// A refusal that podvisa knows: its code, words from its description, its cause and its meaning. Services give one
/// code for several causes, and tell them apart only in words. An empty code or no words fit all.
pub type Known = (&'static str, &'static str, Cause, &'static str);

impl Refusal {
    pub fn explanation(&self) -> Option<Explanation> {
        (self.service.explain)(self)
    }

    /// That of the first row that fits.
    pub fn find(&self, rows: &[Known]) -> Option<Explanation> {
        let fits =
            |code: &str, words| (code.is_empty() || code == self.code) && self.description.contains(words);
        rows.iter().find(|(code, words, ..)| fits(code, *words)).map(|&(.., cause, meaning)| (cause, meaning))
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(Refusal),
    #[error("cannot reach {0}: {1}")]
    Unreachable(&'static str, String),
    #[error("{0} sent a reply that podvisa cannot read")]
    Garbled(&'static str),
    /// Why there is nothing to send, or nowhere to send it.
    #[error("{0}")]
    Setup(String),
    #[error("too many other exchanges are waiting for the token service")]
    Busy,
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Setup(format!("{error:#}"))
    }
}

impl Error {
    pub fn setup(why: &str) -> Self {
        Self::Setup(why.into())
    }

    /// Its text, after the meaning of a refusal.
    pub fn explained(&self) -> String {
        let known = if let Self::Refused(refusal) = self { refusal.explanation() } else { None };
        known.map_or(self.to_string(), |(_, meaning)| format!("{meaning}. {self}"))
    }

    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(Refusal { status, code, .. }) => {
                status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS || code == "Throttling"
            }
            Self::Unreachable(..) | Self::Busy => true,
            Self::Garbled(_) | Self::Setup(_) => false,
        }
    }
}

/// Trusts the public CAs, which the image has no file of, and `extra`. Honours `HTTPS_PROXY`.
pub fn client(extra: &[CertificateDer<'_>]) -> anyhow::Result<Client> {
    let roots =
        webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().chain(extra).map(|root| Certificate::from_der(root));
    Ok(Client::builder()
        .tls_certs_only(roots.collect::<Result<Vec<_>, _>>()?)
        // A redirect would send the token to a host that nobody chose.
        .redirect(redirect::Policy::none())
        .timeout(Duration::from_secs(5))
        .user_agent(concat!("podvisa/", env!("CARGO_PKG_VERSION")))
        .build()?)
}

/// For the sidecar or the node's agent, which no proxy can reach. It outwaits the sidecar's retries.
pub fn local_client() -> anyhow::Result<Client> {
    let builder = Client::builder().no_proxy().tls_certs_only([]).redirect(redirect::Policy::none());
    Ok(builder.timeout(Duration::from_secs(25)).build()?)
}

/// The outer errors hold the URL, whose query may be secret.
pub fn root_cause(error: reqwest::Error) -> String {
    anyhow::Error::new(error.without_url()).root_cause().to_string()
}

impl Service {
    /// One whose refusals have no explanation.
    pub const fn plain(name: &'static str) -> Self {
        Self { name, explain: |_| None }
    }

    /// The sidecar passes this service's refusals on.
    pub const fn behind_sidecar(self) -> Self {
        Self { name: "the sidecar", ..self }
    }

    /// Returns the body of a success. `secret` is cut from a refusal, which may quote the request.
    pub async fn send(self, request: RequestBuilder, secret: &str) -> Result<String, Error> {
        let unreachable = |error| Error::Unreachable(self.name, root_cause(error));
        let response = request.send().await.map_err(unreachable)?;
        let (status, body) = (response.status(), response.text().await.map_err(unreachable)?);
        if status.is_success() {
            return Ok(body);
        }
        let body = secret
            .split('.')
            .filter(|part| part.len() > 8)
            .fold(body, |body, part| body.replace(part, "[token]"));
        let (code, description) = cause(&body).unwrap_or((String::new(), body));
        Err(Error::Refused(Refusal {
            service: self,
            status,
            code: one_line(&code),
            description: one_line(&description),
        }))
    }

    pub async fn json<T: DeserializeOwned>(self, request: RequestBuilder, secret: &str) -> Result<T, Error> {
        serde_json::from_str(&self.send(request, secret).await?).map_err(|_| Error::Garbled(self.name))
    }

    /// Posts a form to an OAuth token endpoint. `secret` is the pod's token in it.
    pub async fn oauth(self, request: RequestBuilder, secret: &str) -> Result<Token, Error> {
        #[derive(serde::Deserialize)]
        struct Reply {
            access_token: String,
            expires_in: u32,
        }
        let asked = jiff::Timestamp::now();
        let reply: Reply = self.json(request, secret).await?;
        Ok(Token {
            secret: reply.access_token,
            expires: asked + jiff::SignedDuration::from_secs(reply.expires_in.into()),
        })
    }
}

pub fn one_line(text: &str) -> String {
    let words: Vec<_> =
        text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
    words.join(" ").chars().take(600).collect()
}

/// The code and the text of an error: OAuth's, one nested in JSON, a list in JSON, Kubernetes', or one in XML.
fn cause(body: &str) -> Option<(String, String)> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Xml {
        error: Cause,
    }
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Cause {
        code: String,
        message: String,
    }
    let Ok(json) = serde_json::from_str::<serde_json::Value>(body) else {
        return quick_xml::de::from_str::<Xml>(body).ok().map(|xml| (xml.error.code, xml.error.message));
    };
    if let Some(errors) = json.get("errors") {
        return Some((String::new(), crate::trust::strings(errors).join("; ")));
    }
    let error = &json["error"];
    let (code, text) = if error.is_object() {
        (&error["status"], &error["message"])
    } else if json["kind"] == "Status" {
        (&json["reason"], &json["message"])
    } else {
        (error, &json["error_description"])
    };
    Some((code.as_str()?.into(), text.as_str()?.into()))
}
