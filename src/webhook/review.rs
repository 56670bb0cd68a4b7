//! AdmissionReview on the wire, v1 and v1beta1.
//!
//! kube's own types copy the whole pod, and send the patch as an array of numbers.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::decision::{
    patch::Patch,
    pod::{Pod, Text},
};

/// The API server's own limit.
pub const MOST_DEPTH: usize = 10_000;
/// A value costs more memory in the view than in the request.
const MOST_VALUES: usize = 300_000;
/// The API server would cut more.
const MOST_WARNINGS: usize = 16;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a, T: Deserialize<'de>"))]
pub struct Review<'a, T = Pod<'a>> {
    api_version: Version,
    pub request: Request<'a, T>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
enum Version {
    #[serde(rename = "admission.k8s.io/v1")]
    V1,
    #[serde(rename = "admission.k8s.io/v1beta1")]
    V1Beta1,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", bound(deserialize = "'de: 'a, T: Deserialize<'de>"))]
pub struct Request<'a, T> {
    pub uid: Text<'a>,
    #[serde(default)]
    pub kind: Kind<'a>,
    #[serde(default)]
    pub namespace: Text<'a>,
    #[serde(default)]
    pub operation: Text<'a>,
    #[serde(default)]
    pub sub_resource: Text<'a>,
    pub dry_run: Option<bool>,
    pub object: Option<T>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct Kind<'a> {
    pub kind: Text<'a>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("it is nested more than {MOST_DEPTH} levels deep")]
    TooDeep,
    #[error("it holds more than {MOST_VALUES} values")]
    TooMany,
    /// serde's own message may quote a value of the pod, so only the position is kept.
    #[error(
        "it is not JSON of the right shape, or a list in it is past podvisa's limits (line {0}, column {1})"
    )]
    Shape(usize, usize),
}

impl<'a, T: Deserialize<'a>> Review<'a, T> {
    pub fn parse(text: &'a str) -> Result<Self, Error> {
        check_limits(text.as_bytes())?;
        serde_json::from_str(text).map_err(|error| Error::Shape(error.line(), error.column()))
    }
}

/// The parser skips unknown fields without recursion, and would take any depth and any number.
fn check_limits(json: &[u8]) -> Result<(), Error> {
    // Counting is many times faster than the scan, and clears nearly every real pod.
    let opens = |chunk: &[u8]| {
        usize::from(chunk.iter().map(|byte| u8::from(matches!(byte, b'[' | b'{'))).sum::<u8>())
    };
    if json.len() <= MOST_VALUES && json.chunks(128).map(opens).sum::<usize>() <= MOST_DEPTH {
        return Ok(());
    }
    let (mut depth, mut values, mut in_string, mut bytes) = (0_usize, 0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b',' if values == MOST_VALUES => return Err(Error::TooMany),
            b',' => values += 1,
            b'[' | b'{' if depth == MOST_DEPTH => return Err(Error::TooDeep),
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// The stored object and the new one, for the rare review that needs them whole.
pub fn both_objects(text: &str) -> Option<(serde_json::Value, serde_json::Value)> {
    let mut review: serde_json::Value = serde_json::from_str(text).ok()?;
    let request = review.get_mut("request")?;
    Some((request.get_mut("oldObject")?.take(), request.get_mut("object")?.take()))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::AsRefStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Injected,
    Unchanged,
    Refused,
    /// podvisa could not tell who the pod is, and left it to the guard.
    NoVerdict,
}

#[derive(Debug)]
pub struct Answer {
    pub outcome: Outcome,
    pub reason: String,
    pub patch: Patch,
    pub warnings: Vec<String>,
}

impl Answer {
    pub fn new(outcome: Outcome, reason: impl Into<String>) -> Self {
        Self { outcome, reason: reason.into(), patch: Patch::default(), warnings: Vec::new() }
    }

    pub fn encode<T>(&self, review: &Review<'_, T>) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Envelope<'a> {
            api_version: Version,
            kind: &'a str,
            response: Response<'a>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Response<'a> {
            uid: &'a str,
            allowed: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            status: Option<serde_json::Value>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            warnings: Vec<String>,
            audit_annotations: Audit<'a>,
        }
        #[derive(Serialize)]
        struct Audit<'a> {
            outcome: &'a str,
            reason: &'a str,
        }

        let allowed = self.outcome != Outcome::Refused;
        let message = || format!("podvisa: {}", self.reason);

        let response = Response {
            uid: &review.request.uid,
            allowed,
            status: (!allowed)
                .then(|| serde_json::json!({"code": 403, "reason": "Forbidden", "message": message()})),

            // The API server drops a warning that holds a control character, and shortens all if they are many.
            warnings: (self.warnings.iter().take(MOST_WARNINGS))
                .map(|warning| {
                    "podvisa: ".chars().chain(warning.chars()).filter(|c| !c.is_control()).take(512).collect()
                })
                .collect(),
            audit_annotations: Audit { outcome: self.outcome.as_ref(), reason: &self.reason },
        };
        let envelope = Envelope { api_version: review.api_version, kind: "AdmissionReview", response };
        let mut json = serde_json::to_string(&envelope).unwrap_or_default();
        // Base64 needs no escaping, and to search it for some is a twentieth of a review's cost.
        if !self.patch.is_empty() {
            json.truncate(json.len().saturating_sub("}}".len()));
            json.reserve(64 + self.patch.json().len() * 4 / 3);
            json.push_str(r#","patchType":"JSONPatch","patch":""#);
            BASE64_STANDARD.encode_string(self.patch.json(), &mut json);
            json.push_str(r#""}}"#);
        }
        json.into()
    }
}
