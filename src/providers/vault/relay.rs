//! Signs a relay in through Vault: with a Vault token, or with the password of a static role.

use std::{sync::Arc, time::Duration};

use futures::future::{BoxFuture, FutureExt, TryFutureExt};
use http::{HeaderName, Method, StatusCode};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{
    Role,
    database::StaticRole,
    signin::{NAMESPACE_HEADER, SERVICE, TOKEN_HEADER},
};
use crate::signin::{
    Context, Login,
    cached::Cached,
    exchange::{Error, Refusal, Token},
    relay::{Credential, Route, SharedSigner, Signer, secret_header},
};

/// How long a new connection waits for Vault before it tries the last password.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn signer(login: Role, route: &Route, context: Context) -> SharedSigner {
    let tokens = Tokens(Cached::new(login, context.clone()));
    let Some(database) = route.upstream.database() else { return Arc::new(tokens) };
    let role = StaticRole { mount: route.scope.clone(), name: database.user.clone() };
    Arc::new(Passwords { cached: Cached::new(Reading { tokens, role }, context), last: Mutex::default() })
}

fn is_forbidden<T>(result: &Result<T, Error>) -> bool {
    matches!(result, Err(Error::Refused(Refusal { status: StatusCode::FORBIDDEN, .. })))
}

/// It logs in again, where it could renew: the roles that `trust` makes allow no renewal.
struct Tokens(Cached<Role>);

impl Signer for Tokens {
    fn credential(&self) -> BoxFuture<'_, Result<Credential, Error>> {
        self.0.get(()).map_ok(|token| token.secret).boxed()
    }

    fn discard(&self, got: Instant) -> BoxFuture<'_, bool> {
        self.0.discard(&(), got).map(|()| true).boxed()
    }

    fn sign<'a>(&'a self, request: &'a mut reqwest::Request) -> BoxFuture<'a, Result<(), Error>> {
        async {
            let token = secret_header(&self.credential().await?.secret)?;
            request.headers_mut().insert(TOKEN_HEADER, token);
            // hvac does not read VAULT_NAMESPACE.
            if let Some(namespace) = self.0.login().namespace.as_ref().and_then(|name| name.parse().ok()) {
                request.headers_mut().entry(NAMESPACE_HEADER).or_insert(namespace);
            }
            Ok(())
        }
        .boxed()
    }

    fn token_header(&self) -> Option<HeaderName> {
        Some(HeaderName::from_static(TOKEN_HEADER))
    }

    /// A revoked token and a forbidden path get the same status, and only the first cannot look itself up.
    fn is_refused(&self, status: StatusCode) -> BoxFuture<'_, bool> {
        let look_up = async {
            let token = self.credential().await?.secret;
            let request =
                self.0.login().request(&self.0.context().client, Method::GET, "auth/token/lookup-self");
            SERVICE.send(request.header(TOKEN_HEADER, &token), &token).await
        };
        async move { status == StatusCode::FORBIDDEN && is_forbidden(&look_up.await) }.boxed()
    }
}

/// The second step of a sign-in to a database.
struct Reading {
    tokens: Tokens,
    role: StaticRole,
}

impl Login for Reading {
    type Scope = ();
    type Secret = Credential;

    async fn credential(&self, context: &Context, (): &()) -> Result<Token<Credential>, Error> {
        let read = async |token: Credential| {
            self.role.read(self.tokens.0.login(), &context.client, &token.secret).await
        };
        let (token, got) = (self.tokens.credential().await?, Instant::now());
        let first = read(token).await;
        if !is_forbidden(&first) {
            return first;
        }
        // The token may have been revoked, or be older than the policy that it needs.
        self.tokens.discard(got).await;
        read(self.tokens.credential().await?).await
    }
}

struct Passwords {
    cached: Cached<Reading>,
    /// A Vault that is down rotates nothing, so this outlasts the time that Vault named.
    last: Mutex<Option<Credential>>,
}

impl Signer for Passwords {
    fn credential(&self) -> BoxFuture<'_, Result<Credential, Error>> {
        async {
            let last = self.last.lock().clone();
            let read = match last {
                None => self.cached.get(()).await,
                Some(last) => match timeout(PATIENCE, self.cached.get(())).await {
                    Ok(read) if !read.as_ref().is_err_and(Error::is_transient) => read,
                    _ => return Ok(last),
                },
            };
            let read = read.map(|token| token.secret);
            *self.last.lock() = read.as_ref().ok().cloned();
            read
        }
        .boxed()
    }

    fn discard(&self, got: Instant) -> BoxFuture<'_, bool> {
        async move {
            self.cached.discard(&(), got).await;
            self.last.lock().take();
            true
        }
        .boxed()
    }
}
