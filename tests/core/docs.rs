//! Holds the reference and the chart's schema to the code.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use podvisa::{config::Reader, decision::keys::Key, webhook::metrics::Metrics};
use serde_json::Value;

use crate::world::{assert_has, file, podvisa};

/// The rows of the tables under a heading of the reference and the migration guide, by the code in their first cell.
fn rows(heading: &str) -> Vec<(String, String)> {
    let pages = ["docs/reference/names.md", "docs/getting-started/migration.md"].map(file);
    let sections = pages.iter().flat_map(|page| page.split("\n## "));
    sections
        .filter(|section| section.starts_with(heading))
        .flat_map(str::lines)
        .filter_map(|line| line.strip_prefix("| `")?.split_once("` |"))
        .map(|(name, rest)| (name.into(), rest.into()))
        .collect()
}

fn names(heading: &str) -> BTreeSet<String> {
    rows(heading).into_iter().map(|(name, _)| name).collect()
}

fn schema_keys(path: &str, schema: &Value) -> Vec<String> {
    match (schema["properties"].as_object(), schema["items"].get("properties")) {
        (Some(keys), _) => {
            keys.iter().flat_map(|(key, inner)| schema_keys(&format!("{path}.{key}"), inner)).collect()
        }
        (_, Some(_)) => schema_keys(&format!("{path}[]"), &schema["items"]),
        _ if [".providers", ".relays"].contains(&path) => {
            let entries = schema["patternProperties"].as_object().unwrap().values();
            entries.flat_map(|entry| schema_keys(&format!("{path}.NAME"), entry)).collect()
        }
        _ => vec![path.trim_start_matches('.').into()],
    }
}

#[test]
fn the_reference_and_the_schema_list_every_config_key() {
    let (made, chart) = (Reader::default().schema().unwrap(), file("charts/podvisa/values.schema.json"));
    assert!(
        serde_json::from_str::<Value>(&chart).unwrap()["properties"]["config"] == made,
        "run scripts/manifests"
    );
    assert_eq!(BTreeSet::from_iter(schema_keys("", &made)), names("Config"));
}

#[test]
fn the_reference_lists_every_annotation_and_where_it_counts() {
    let documented: BTreeSet<_> = rows("Annotations")
        .into_iter()
        .map(|(name, rest)| (name, rest.split('|').next().unwrap().trim().to_owned()))
        .collect();
    let places =
        |key: &Key| key.carriers.iter().map(|carrier| format!("{carrier:?}")).collect::<Vec<_>>().join(", ");
    assert_eq!(
        documented,
        Reader::default()
            .parse("")
            .unwrap()
            .rules
            .keys()
            .map(|key| (key.name.to_string(), places(key)))
            .collect()
    );
}

#[test]
fn the_reference_lists_every_metric() {
    let metrics = Metrics::new().unwrap();
    metrics.watch_live.with_label_values(&["pods"]).set(1);
    metrics.drifted_pods.with_label_values(&["missing"]).set(0);
    metrics.flagged_workloads.with_label_values(&["warning"]).set(0);
    metrics.repair_paused.with_label_values(&["not_ready"]).set(0);
    metrics.guard_fault.with_label_values(&["missing"]).set(0);
    let text = metrics.render().unwrap();
    let served = text
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
        .filter(|name| name.starts_with("podvisa_"));
    assert_eq!(names("Metrics"), served.map(String::from).collect());
}

#[test]
fn every_alert_has_a_runbook_entry() {
    let (alerts, runbook) = (file("charts/podvisa/files/alerts.yaml"), file("docs/operating/runbook.md"));
    let alerts: Vec<_> = alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")).collect();
    let headings = runbook.lines().filter_map(|line| line.strip_prefix("## "));
    assert_eq!(alerts, headings.filter(|heading| heading.starts_with("Podvisa")).collect::<Vec<_>>());
}

#[test]
fn every_command_has_examples_and_completions() {
    podvisa::commands::command_line(podvisa::providers::BUILT_IN).debug_assert();
    let completions = podvisa(&["completions", "bash"], "").out;
    for command in [
        "serve",
        "inject",
        "doctor",
        "identities",
        "secrets",
        "trust",
        "revoke",
        "issuer export",
        "issuer serve",
        "metadata",
        "schema",
        "completions",
    ] {
        let words: Vec<_> = command.split(' ').chain(["--help"]).collect();
        assert_has(&podvisa(&words, "").out, "Examples:");
        assert_has(&completions, words[0]);
    }
}

/// The files at or under `path`, without Python's caches.
fn files_under(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.into()];
    }
    let entries = std::fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path());
    entries.filter(|entry| !entry.ends_with("__pycache__")).flat_map(|entry| files_under(&entry)).collect()
}

/// Whether the file exists and has a heading to which GitHub gives that anchor.
fn leads_somewhere(target: &Path, anchor: Option<&str>) -> bool {
    let Some(anchor) = anchor else { return target.exists() };
    let text = std::fs::read_to_string(target).unwrap_or_default().to_lowercase();
    let prose = text.split("```").step_by(2).flat_map(str::lines);
    let mut headings = prose.filter_map(|line| line.strip_prefix('#')?.split_once(' '));
    headings.any(|(_, title)| {
        title.replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "") == anchor
    })
}

/// Asserts that the path and the anchor which `pattern` captures lead somewhere, in all files under `roots`.
fn assert_links(roots: &[&str], pattern: &str, resolve: fn(&Path, &str) -> PathBuf) {
    let link = regex_lite::Regex::new(pattern).unwrap();
    let mut broken = Vec::new();
    for source in roots.iter().flat_map(|root| files_under(Path::new(root))) {
        for found in link.captures_iter(&std::fs::read_to_string(&source).unwrap()) {
            if !leads_somewhere(&resolve(&source, &found[1]), found.get(2).map(|anchor| anchor.as_str())) {
                broken.push(format!("{}: {}", source.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_link_between_pages_leads_somewhere() {
    let pages =
        ["docs", "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md", "tests/cases/README.md"];
    assert_links(&pages, r"\]\(([^):#]*)(?:#([^)]+))?\)", |page, path| match path {
        "" => page.into(),
        path => page.with_file_name(path),
    });
}

#[test]
fn every_page_that_the_code_names_exists() {
    let code =
        ["src/providers", "src/commands", "charts", "manifests", "plugins", "scripts", "tests", ".github"];
    assert_links(&code, r"\b(docs/[a-z/-]+\.md)(?:#([a-z0-9-]+))?", |_, path| path.into());
}

#[test]
fn the_manual_names_the_image_of_this_version() {
    for page in ["docs", "README.md"].iter().flat_map(|root| files_under(Path::new(root))) {
        for tag in std::fs::read_to_string(&page).unwrap().split("$IMAGE:").skip(1) {
            assert!(tag.starts_with(env!("CARGO_PKG_VERSION")), "{}: {tag:.5}", page.display());
        }
    }
}

#[test]
fn the_index_lists_every_page() {
    let index = file("docs/README.md");
    for page in files_under(Path::new("docs")).iter().filter(|page| !page.ends_with("README.md")) {
        assert_has(&index, &format!("({})", page.strip_prefix("docs").unwrap().display()));
    }
}

#[test]
fn every_command_has_a_description() {
    let definition = podvisa::commands::command_line(&Reader::default().definitions);
    let described = |name| definition.find_subcommand(name).unwrap().get_about().unwrap().to_string();
    assert_eq!(described("serve"), "Run the admission webhook");
    definition.get_subcommands().for_each(|command| assert_ne!(described(command.get_name()), ""));
}

#[test]
fn the_clouds_pages_show_what_their_commands_print() {
    let folder = Path::new(env!("CARGO_BIN_EXE_podvisa")).parent().unwrap();
    for page in ["aws", "azure", "gcp"].map(|cloud| file(&format!("docs/tasks/{cloud}.md"))) {
        let blocks: Vec<_> = page.split("```console\n").skip(1).collect();
        assert!(!blocks.is_empty());
        for block in blocks {
            let (indent, block) = block.split_once("```").unwrap().0.split_once("$ ").unwrap();
            let mut lines = block.trim_end().lines().map(|line| line.strip_prefix(indent).unwrap_or(line));
            let output = std::process::Command::new("sh")
                .args(["-c", lines.next().unwrap()])
                .env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()))
                .current_dir(env!("CARGO_MANIFEST_DIR"))
                .output()
                .unwrap();
            assert_eq!(
                Vec::from_iter(str::from_utf8(&output.stdout).unwrap().trim_end().lines()),
                Vec::from_iter(lines)
            );
        }
    }
}
