//! Reads YAML the way kubectl does, within stated limits.

use serde_json::Value;
use serde_saphyr::{Error, NonFiniteFloatPolicy, Options, UserMessageFormatter};

/// The most that one file may hold.
pub const MOST_BYTES: usize = 256 << 20;

pub fn options() -> Options {
    let mut options = Options::default();
    // kubectl reads YAML 1.1, where `defaultMode: 0644` is octal.
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.with_snippet = false;
    // The size of the file bounds these. The limits on aliases stay, since aliases multiply.
    if let Some(budget) = &mut options.budget {
        budget.max_documents = MOST_BYTES;
        budget.max_events = MOST_BYTES;
        budget.max_nodes = MOST_BYTES;
        budget.max_total_scalar_bytes = MOST_BYTES;
        budget.max_depth = 128;
        budget.enforce_alias_anchor_ratio = false;
    }
    options
}

pub fn line(error: &Error) -> u64 {
    error.location().map_or(1, |location| location.line())
}

/// What is wrong, without the position.
pub fn message(error: &Error) -> String {
    serde_saphyr::MessageFormatter::format_message(&UserMessageFormatter, error.without_snippet())
        .into_owned()
}

/// Parsers disagree about blocks that start with white space or hold control characters.
fn suits_blocks(value: &Value) -> bool {
    match value {
        Value::String(text) if text.contains('\n') => {
            !text.starts_with(char::is_whitespace)
                && !text.contains(|c: char| !matches!(c, '\n' | ' ') && (c.is_control() || c.is_whitespace()))
        }
        Value::Array(items) => items.iter().all(suits_blocks),
        Value::Object(fields) => fields.values().all(suits_blocks),
        _ => true,
    }
}

pub fn write(value: &Value) -> Result<String, serde_saphyr::SerializeError> {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.prefer_block_scalars = suits_blocks(value);
    // A folded value is hard to search for, and to compare.
    options.folded_wrap_chars = MOST_BYTES;
    serde_saphyr::to_string_with_options(value, options)
}
