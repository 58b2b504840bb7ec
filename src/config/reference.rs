//! Keeps the reference in docs/configuration.md in step with the declarations.

use std::fmt::Write;

use super::keys::{SECTIONS, declarations};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/configuration.md");
const REWRITE: &str = "KEDDAH_REWRITE_DOCS=1 cargo test --lib config::reference";

fn reference() -> String {
    let mut page = String::new();
    for (title, keys) in SECTIONS {
        page += &format!(
            "\n### {title}\n\n| Key | Default | Value | Reload | Meaning |\n| --- | --- | --- | --- | --- |\n"
        );
        for key in keys {
            let default =
                if key.default.is_empty() { String::new() } else { format!("`{}`", key.default) };
            let reload = if key.reloadable { "yes" } else { "" };
            let cells =
                [&format!("`{}`", key.name), &default, &(key.describe)(), reload, key.help.trim()];
            writeln!(page, "| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
                .unwrap();
        }
    }
    page
}

#[test]
fn the_page_lists_every_key_as_declared() {
    let marker = format!("<!-- Generated from src/config/keys/ by: {REWRITE} -->\n");
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (introduction, listed) = page.split_once(&marker).expect("the page has lost its marker");
    if std::env::var_os("KEDDAH_REWRITE_DOCS").is_some() {
        std::fs::write(PAGE, format!("{introduction}{marker}{}", reference())).unwrap();
    } else {
        assert!(listed == reference(), "docs/configuration.md is out of date; run: {REWRITE}");
    }
}

#[test]
fn each_key_is_declared_once_with_a_default_of_its_kind() {
    let mut names = std::collections::HashSet::new();
    for key in declarations() {
        assert!(names.insert(key.name), "{} is declared twice", key.name);
        assert_eq!(super::Config::default().validate_key(key.name), Ok(()));
    }
}
