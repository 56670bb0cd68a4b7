//! Plumbing for text: YAML, JSON, flags and terminals.

pub mod go_flags;
pub mod json;
pub mod terminal;
pub mod yaml;

/// The end of the prefix of each of podvisa's own annotations.
pub const OWN_PREFIX: &str = "podvisa.dev";

/// The candidate that `typed` is most likely a misspelling of.
pub fn nearest<S: AsRef<str>>(typed: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let typed = typed.to_lowercase();
    let distance = |name: &S| strsim::osa_distance(&typed, &name.as_ref().to_lowercase());
    candidates
        .into_iter()
        .filter(|name| name.as_ref().len().abs_diff(typed.len()) <= 3)
        .map(|name| (distance(&name), name))
        .filter(|(distance, _)| *distance <= (typed.len() / 3).clamp(1, 3))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| name)
}

/// What to say after "unknown …;" about a name that is none of `names`.
pub fn hint(typed: &str, names: &[&str]) -> String {
    let meant = nearest(typed, names).map(|name| format!("did you mean {name}?"));
    meant.unwrap_or_else(|| format!("expected one of {}", names.join(", ")))
}
