//! Holds the source to the layers of `docs/architecture.md`.

use std::{fs, path::Path};

/// The modules of each row of its table, from the top.
fn layers() -> Vec<Vec<String>> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| In `src/`")).skip(2);
    let modules = |row: &str| {
        let names = row.split('|').nth(1).unwrap().split(',');
        names.map(|name| name.trim_matches([' ', '`', '/']).to_owned()).collect()
    };
    rows.take_while(|line| line.starts_with('|')).map(modules).collect()
}

fn code_under(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| code_under(&entry.unwrap().path())).collect(),
        Err(_) => {
            let text = fs::read_to_string(path).unwrap_or_default();
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect()
        }
    }
}

/// The first name of each path that follows `start`, also within braces.
fn modules_named(code: &str, start: &str) -> Vec<String> {
    let word =
        |text: &str| text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let mut names = Vec::new();
    for rest in code.split(start).skip(1) {
        names.push(word(rest));
        let mut depth = 0;
        for (at, c) in rest.char_indices() {
            depth += i32::from(c == '{') - i32::from(c == '}');
            match (depth, c) {
                (0, _) => break,
                (1, '{' | ',') => names.push(word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

#[test]
fn a_module_imports_only_from_the_rows_below_its_own() {
    let layers = layers();
    let mut listed = layers.concat();
    listed.sort();
    let declared = modules_named(&code_under(Path::new("src/lib.rs")), "pub mod ");
    assert_eq!(listed, declared);
    for (row, modules) in layers.iter().enumerate() {
        for module in modules {
            let folder = Path::new("src").join(module);
            let code = code_under(&folder) + &code_under(&folder.with_extension("rs"));
            for named in modules_named(&code, "crate::") {
                let is_upward = named != *module && layers[..=row].concat().contains(&named);
                assert!(!is_upward, "{module} imports {named}");
            }
        }
    }
}
