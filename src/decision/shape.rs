//! What a value looks like when it is what belongs in its place. Any other may be a token or a key that
//! was put there by mistake, and is not printed.

use super::values::{is_made_of, quoted};

pub type Shape = fn(&str) -> bool;

/// Keys in base64 can start with a slash, and hardly ever with a folder's name in lower case.
pub fn is_path(text: &str) -> bool {
    let path = text.trim_start_matches("C:").replace('\\', "/");
    let first_folder = path.strip_prefix('/').and_then(|rest| rest.split('/').next());
    is_made_of(&path, "-_./") && first_folder.is_some_and(|name| !name.contains(char::is_uppercase))
}

/// With no password, no query, and no part of its path that is long enough to be a token.
pub fn is_address(text: &str) -> bool {
    text.strip_prefix("https://").or(text.strip_prefix("http://")).is_some_and(|rest| {
        is_made_of(rest, "-_./:[]") && rest.split('/').skip(1).all(|part| part.len() < 16)
    })
}

pub fn is_host(text: &str) -> bool {
    let is_label =
        |label: &str| label.len() <= 63 && is_made_of(label, "-") && !label.contains(char::is_uppercase);
    let host =
        text.split_once(':').map_or(text, |(host, port)| if port.parse::<u16>().is_ok() { host } else { "" });
    (host.contains('.') || host == "localhost") && host.split('.').all(is_label)
}

pub fn is_guid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit())
}

/// A name that a person chose. AWS's secret keys have 40 characters.
pub fn is_short_name(text: &str) -> bool {
    text.len() < 40 && is_made_of(text, "-_.")
}

/// The text in quotes for a message, if it has the shape.
pub fn shown(text: &str, shape: Shape) -> String {
    if shape(text.trim()) { quoted(text) } else { "(not shown, since it may be a secret)".into() }
}
