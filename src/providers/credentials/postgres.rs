//! PostgreSQL's passwords, which a relay replaces.

use super::{ByNeighbours, CredentialKind, Neighbours, is_filled_in, names, settings};
use crate::decision::values::is_digits;

/// Their `POSTGRES_PASSWORD` sets the server's own password, which no relay replaces.
const SERVER_IMAGES: [&str; 8] = [
    "postgres",
    "postgresql",
    "postgresql-repmgr",
    "postgis",
    "pgvector",
    "timescaledb",
    "timescaledb-ha",
    "spilo",
];

pub fn kinds(annotation: &str, needs_config: bool) -> Vec<CredentialKind> {
    let kind = |name| CredentialKind::new(name, annotation, needs_config);
    vec![
        CredentialKind {
            variables: names(["PGPASSWORD", "PGPASSFILE"]),
            likely_files: &[".pgpass", "pgpass"],
            is_in: Some(is_password_file),
            by_neighbours: Some(ByNeighbours { names_service, holds: is_password }),
            ..kind("postgres-password")
        },
        CredentialKind {
            likely_variables: &["DATABASE_URL", "POSTGRES_URL", "POSTGRESQL_URL", "POSTGRES_DSN"],
            is_in: Some(|text| {
                settings(text).any(|line| has_url(line) || has_keywords(line) || has_npgsql_keywords(line))
            }),
            ..kind("postgres-url")
        },
    ]
}

/// Each line is `host:port:database:user:password`.
fn is_password_file(text: &str) -> bool {
    let is_entry = |line: &str| {
        let fields: Vec<_> = line.splitn(5, ':').collect();
        let [host, port, _, user, password] = fields[..] else { return false };
        // An IPv6 or a MAC address has as many colons.
        (port == "*" || (is_digits(port) && port.len() >= 4))
            && !host.contains([' ', '=', '"'])
            && !line.chars().all(|c| c.is_ascii_hexdigit() || ":/[]".contains(c))
            && !user.is_empty()
            && is_filled_in(password)
    };
    let mut entries = settings(text).filter(|line| !line.is_empty()).peekable();
    entries.peek().is_some() && entries.all(is_entry)
}

/// What follows the scheme in each of the text's addresses of PostgreSQL, such as `jdbc:postgresql://`.
fn addresses(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices("://").filter_map(|(at, _)| {
        let scheme = text[..at].rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '+').next()?;
        let rest = text[at + 3..].split([' ', '"', '\'']).next()?;
        (scheme.starts_with("postg") || scheme == "pgsql").then_some(rest)
    })
}

fn has_url(line: &str) -> bool {
    addresses(line).any(|address| {
        let (place, query) = address.split_once('?').unwrap_or((address, ""));
        let before_host = place.rsplit_once('@').and_then(|(login, _)| Some(login.split_once(':')?.1));
        let in_query = query.split('&').find_map(|pair| pair.strip_prefix("password="));
        before_host.into_iter().chain(in_query).any(is_filled_in)
    })
}

/// libpq's other form, as in `host=db dbname=shop password=…`.
fn has_keywords(line: &str) -> bool {
    let value = |key| line.split([' ', '"']).find_map(|word| word.strip_prefix(key));
    value("password=").is_some_and(is_filled_in) && value("dbname=").or(value("sslmode=")).is_some()
}

/// As in `Host=db;Port=5432;Password=…`. Other databases have this form too, so a value must name this one.
fn has_npgsql_keywords(line: &str) -> bool {
    let has = |keys: &[&str], fits: fn(&str) -> bool| {
        let mut all = line.split([';', '"']).filter_map(|pair| pair.split_once('='));
        all.any(|(key, value)| keys.iter().any(|it| key.trim().eq_ignore_ascii_case(it)) && fits(value))
    };
    has(&["password"], is_filled_in) && has(&["host", "server", "port"], names_service)
}

fn names_service(value: &str) -> bool {
    let is_name = !value.contains([' ', '\n', '/']) && (value.contains("postgres") || value == "pgsql");
    is_name || value == "5432" || value.ends_with(":5432") || addresses(value).next().is_some()
}

fn is_password(name: &str, Neighbours { image, naming_service }: &Neighbours<'_>) -> bool {
    let name = name.to_ascii_uppercase();
    let Some(stem) = ["PASSWORD", "PASSWD", "PASS"].iter().find_map(|end| name.strip_suffix(end)) else {
        return false;
    };
    let program = image.and_then(|image| image.rsplit('/').next()?.split([':', '@']).next());
    if program.is_some_and(|program| SERVER_IMAGES.contains(&program)) || !stem.ends_with('_') {
        return false;
    }
    let says_so = stem.split('_').any(|word| ["PG", "POSTGRES", "POSTGRESQL"].contains(&word));
    // `APP_PASSWORD` is not the password of `APP_DB_HOST`.
    let is_sibling =
        |other: &&str| other.to_ascii_uppercase().strip_prefix(stem).is_some_and(|rest| !rest.contains('_'));
    says_so || naming_service.iter().any(is_sibling)
}
