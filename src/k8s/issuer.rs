//! A cluster's token issuer: its discovery document, its keys, and the tokens they sign.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::signature::{self, RsaPublicKeyComponents, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api;

pub const DISCOVERY_PATH: &str = "/.well-known/openid-configuration";
pub const KEYS_PATH: &str = "/openid/v1/jwks";

#[derive(Debug, Deserialize)]
pub struct Discovery {
    pub issuer: String,
    pub jwks_uri: String,
}

/// A JSON Web Key Set. Keys pass through whole.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Keys {
    pub keys: Vec<Value>,
}

/// The issuer that the API server names.
pub async fn name(client: &kube::Client) -> Result<String, api::Error> {
    Ok(api::get_document::<Discovery>(client, DISCOVERY_PATH).await?.issuer)
}

/// The address of `path` at an issuer, whose name may end in a slash.
pub fn url(issuer: &str, path: &str) -> String {
    format!("{}{path}", issuer.trim_end_matches('/'))
}

pub const SUBJECT_PREFIX: &str = "system:serviceaccount:";

/// The subject of a ServiceAccount's tokens.
pub fn subject(namespace: &str, name: &str) -> String {
    format!("{SUBJECT_PREFIX}{namespace}:{name}")
}

/// Whether an issuer's name means nothing outside its cluster or its site.
pub fn is_internal(issuer: &str) -> bool {
    let uri = issuer.parse::<http::Uri>().unwrap_or_default();
    let ends = [".svc", ".local", ".internal", "kubernetes.default"];
    uri.scheme_str() != Some("https")
        || uri.host().is_some_and(|host| ends.iter().any(|end| host.ends_with(end)))
}

/// The algorithm that signed a token.
pub fn algorithm(token: &str) -> Option<String> {
    let header: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next()?).ok()?).ok()?;
    header["alg"].as_str().map(Into::into)
}

/// A token's claims, unverified.
pub fn claims(token: &str) -> Option<Value> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?).ok()
}

impl Keys {
    /// Adds the keys of `earlier` that are no longer current, and says how many those were.
    pub fn keep(&mut self, earlier: Self) -> usize {
        let retired: Vec<_> = earlier
            .keys
            .into_iter()
            .filter(|old| self.keys.iter().all(|key| key["kid"] != old["kid"]))
            .collect();
        let count = retired.len();
        self.keys.extend(retired);
        count
    }

    pub fn discovery(&self, issuer: &str) -> Value {
        let algorithms: std::collections::BTreeSet<_> =
            self.keys.iter().filter_map(|key| key["alg"].as_str()).collect();
        json!({
            "issuer": issuer,
            "jwks_uri": url(issuer, KEYS_PATH),
            // Nothing calls it, but OpenID Connect requires the field.
            "authorization_endpoint": "urn:kubernetes:programmatic_authorization",
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": algorithms,
            "claims_supported": ["sub", "iss"],
        })
    }

    /// Whether the key that `token` names signed it. `None` is an algorithm that ring lacks.
    pub fn verify(&self, token: &str) -> Option<bool> {
        let decode =
            |text: &str| BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).unwrap_or_default();
        let (message, signed) = token.rsplit_once('.')?;
        let header: Value = serde_json::from_slice(&decode(message.split('.').next()?)).ok()?;
        let Some(key) = self.keys.iter().find(|key| key["kid"] == header["kid"]) else { return Some(false) };
        let part = |name: &str| decode(key[name].as_str().unwrap_or_default());
        let (message, signed) = (message.as_bytes(), decode(signed));
        let curve = |algorithm| {
            UnparsedPublicKey::new(algorithm, [vec![4], part("x"), part("y")].concat())
                .verify(message, &signed)
        };
        let checked = match header["alg"].as_str()? {
            "RS256" => RsaPublicKeyComponents { n: part("n"), e: part("e") }.verify(
                &signature::RSA_PKCS1_2048_8192_SHA256,
                message,
                &signed,
            ),
            "ES256" => curve(&signature::ECDSA_P256_SHA256_FIXED),
            "ES384" => curve(&signature::ECDSA_P384_SHA384_FIXED),
            _ => return None,
        };
        Some(checked.is_ok())
    }
}

#[cfg(test)]
mod tests {
    use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as P256, EcdsaKeyPair, KeyPair};

    use super::*;

    #[test]
    fn an_elliptic_key_verifies_its_own_token_only() {
        let (random, encode) =
            (ring::rand::SystemRandom::new(), |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes));
        let pair = EcdsaKeyPair::from_pkcs8(
            &P256,
            EcdsaKeyPair::generate_pkcs8(&P256, &random).unwrap().as_ref(),
            &random,
        )
        .unwrap();
        let point = pair.public_key().as_ref();
        let keys =
            Keys { keys: vec![json!({"kid": "k", "x": encode(&point[1..33]), "y": encode(&point[33..])})] };
        let header = encode(br#"{"alg":"ES256","kid":"k"}"#);
        let signed = encode(pair.sign(&random, format!("{header}.e30").as_bytes()).unwrap().as_ref());
        assert_eq!(keys.verify(&format!("{header}.e30.{signed}")), Some(true));
        assert_eq!(keys.verify(&format!("{header}.e31.{signed}")), Some(false));
    }
}
