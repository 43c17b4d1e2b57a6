//! The manual says what the gateway does: its reference is current, its configs load and its links lead somewhere.

mod keys;
mod pages;
mod reference;

use std::collections::BTreeSet;
use std::fs;

use self::pages::{Page, files_under, repository};
use crate::support::*;

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match path {
                "" => page.path.clone(),
                _ => page.path.with_file_name(path),
            };
            let has_anchor = || Page::read(&target).anchors.iter().any(|own| own == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
        }
    }
    assert_eq!(broken, NOTHING);
}

#[test]
fn every_page_that_code_or_a_config_names_exists() {
    let folders = [
        "config",
        "crates",
        "deploy",
        "interop/harness",
        "interop/tests",
    ];
    for file in folders
        .iter()
        .flat_map(|folder| files_under(&repository().join(folder)))
    {
        let text = fs::read_to_string(&file).unwrap_or_default();
        let words = text.split(|c: char| !(c.is_alphanumeric() || "/-.".contains(c)));
        for name in words.map(|word| word.trim_end_matches('.')) {
            let is_page = name.starts_with("docs/") && name.ends_with(".md");
            assert!(
                !is_page || repository().join(name).exists(),
                "{file:?} names {name}"
            );
        }
    }
}

#[test]
fn the_index_leads_to_every_page() {
    let docs = repository().join("docs");
    let index = Page::read(&docs.join("README.md"));
    for page in Page::all() {
        if let Ok(name) = page.path.strip_prefix(&docs) {
            let is_linked = index.links.iter().any(|link| name == link);
            assert!(is_linked || page.path == index.path, "{name:?}");
        }
    }
}

#[tokio::test]
async fn every_config_is_whole_and_valid() {
    let mut checked = 0;
    for page in Page::all() {
        for block in page.blocks.iter().filter(|block| block.is_config()) {
            let name = block.title().unwrap_or("listenmux.yaml");
            let mut launch = launch().file(name, &block.text);
            for rest in block.text.split("${").skip(1) {
                let variable = rest.split('}').next().unwrap();
                if !variable.contains(":-") {
                    launch = launch.env(variable, format!("the-value-of-{variable}"));
                }
            }
            let exit = launch.args(["check", "--config", name]).run().await;
            assert_eq!(
                exit.code,
                Some(0),
                "{:?}\n{}{}",
                page.path,
                block.text,
                exit.stderr
            );
            checked += 1;
        }
    }
    assert!(checked > 20, "only {checked} configs were found");
}

#[test]
fn the_messages_in_troubleshooting_are_the_gateways() {
    let crates = fs::read_dir(repository().join("crates")).unwrap();
    let sources = crates.flat_map(|folder| files_under(&folder.unwrap().path().join("src")));
    let code: String = sources
        .filter_map(|file| fs::read_to_string(file).ok())
        .collect();
    let page = Page::read(&repository().join("docs/troubleshooting.md"));
    assert!(page.row_headings.len() > 30);
    // These are serde's words.
    let ours = page
        .row_headings
        .iter()
        .filter(|text| *text != "unknown field");
    let pieces = ours.flat_map(|message| message.split('…')).map(str::trim);
    assert_eq!(
        Vec::from_iter(pieces.filter(|piece| !code.contains(piece))),
        NOTHING
    );
}

#[tokio::test]
async fn the_reference_explains_every_reason_and_status_that_is_counted() {
    let page = fs::read_to_string(repository().join("docs/reference/errors.md")).unwrap();
    let metrics = reference::metrics().await;
    let labels = metrics.iter().flat_map(|metric| &metric.labels);
    let explained =
        labels.filter(|(label, _)| ["reason", "cause", "status"].contains(&label.as_str()));
    let values: BTreeSet<_> = explained.flat_map(|(_, values)| values).collect();
    assert!(values.len() > 30);
    for value in values {
        assert!(
            page.replace('`', "").contains(&format!("\n| {value} |")),
            "{value}"
        );
    }
}
