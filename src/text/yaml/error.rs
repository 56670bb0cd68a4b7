//! Says which key of a file is wrong, and on which line.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny};
use serde_saphyr::{MessageFormatter, UserMessageFormatter};

use super::slips::{self, Slip};
use crate::text::{nearest, yaml};

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    pub line: u64,
    pub message: String,
}

impl Error {
    pub(super) fn new(text: &str, error: Option<&serde_saphyr::Error>, path: &str, message: String) -> Self {
        let key = if matches!(path, "" | "." | "?") { String::new() } else { format!("{path}: ") };
        let line = error.and_then(serde_saphyr::Error::location).map_or(1, |location| location.line());
        let slip = slips::near(text, line).map(|Slip { line, cause }| format!(". Line {line} {cause}"));
        Self { line, message: format!("{key}{message}{}", slip.unwrap_or_default()) }
    }

    pub(super) fn check_slips(text: &str) -> Result<(), Self> {
        let refuse = |Slip { line, cause }| Err(Self { line, message: format!("this line {cause}") });
        slips::certain(text).map_or(Ok(()), refuse)
    }

    pub(super) fn from_yaml(text: &str, path: &str, error: &serde_saphyr::Error) -> Self {
        let message = match error.without_snippet() {
            serde_saphyr::Error::SerdeUnknownField { field, expected, .. } => {
                Self::about_unknown_key(field, expected)
            }
            serde_saphyr::Error::Unexpected { expected: "string scalar", .. } => {
                "expected text. Put a value that starts with { or [ in quotes".into()
            }
            other => UserMessageFormatter.format_message(other).into_owned(),
        };
        Self::new(text, Some(error), path, message)
    }

    pub fn about_unknown_key(key: &str, known: &[&str]) -> String {
        let closest = || known.iter().max_by_key(|known| (strsim::jaro_winkler(key, known) * 1000.0) as u32);
        let hint = nearest(key, known).or_else(closest).map(|known| format!("; did you mean {known}?"));
        format!("unknown key {key}{} The keys here are {}", hint.unwrap_or(".".into()), known.join(", "))
    }

    /// For a fault that shows only once the whole file is read.
    pub fn at(text: &str, path: &[impl AsRef<str>], message: String) -> Self {
        let path: Vec<_> = path.iter().map(AsRef::as_ref).collect();
        let stopped = serde_saphyr::with_deserializer_from_str_with_options(text, yaml::options(), |input| {
            Seek(&path).deserialize(input)
        });
        let part = |part: &&str| {
            if part.parse::<usize>().is_ok() { format!("[{part}]") } else { format!(".{part}") }
        };
        let key: String = path.iter().map(part).collect();
        Self::new(text, stopped.err().as_ref(), key.trim_start_matches('.'), message)
    }
}

/// Walks to a path and fails there, which makes the parser tell its position.
struct Seek<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
        input.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map or a list")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match self.0 {
                [first, rest @ ..] if *first == key => map.next_value_seed(Seek(rest))?,
                [_, ..] => drop(map.next_value::<IgnoredAny>()?),
                [] => break,
            }
        }
        Err(de::Error::custom("here"))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        if let [at, rest @ ..] = self.0 {
            for _ in 0..at.parse().unwrap_or(0) {
                items.next_element::<IgnoredAny>()?;
            }
            items.next_element_seed(Seek(rest))?;
        }
        Err(de::Error::custom("here"))
    }
}
