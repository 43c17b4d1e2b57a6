//! Rules about the source that the compiler does not check.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// The modules that each top-level module of a crate imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn crates() -> Vec<PathBuf> {
    let all = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")).unwrap();
    all.map(|entry| entry.unwrap().path().join("src")).collect()
}

/// Each Rust file under a folder, with its code less the comments.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let code = text
        .lines()
        .filter_map(|line| line.split("//").next())
        .collect::<Vec<_>>()
        .join("\n");
    vec![(path.to_owned(), code)]
}

/// The first segment of each path that follows `prefix`, also within braces.
fn named_after(prefix: &str, code: &str) -> Vec<String> {
    let word = |text: &str| {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect()
    };
    let mut names = Vec::new();
    for rest in code.split(prefix).skip(1) {
        let mut depth = 0;
        names.push(word(rest));
        for (at, character) in rest.char_indices() {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => names.push(word(&rest[at + 1..])),
                _ => {}
            }
        }
    }
    names
}

fn imports(source: &Path) -> Imports {
    let mut imports = Imports::new();
    for (path, code) in sources(source) {
        let within = path.strip_prefix(source).unwrap();
        let module = Path::new(within.iter().next().unwrap())
            .file_stem()
            .unwrap()
            .to_str()
            .unwrap();
        let mut used = named_after("crate::", &code);
        if within.iter().count() == 1 {
            used.extend(named_after("super::", &code));
        }
        imports
            .entry(module.to_owned())
            .or_default()
            .extend(used.into_iter().filter(|used| used != module));
    }
    imports
}

/// Peels off the modules that import none of the others. What is left is in a cycle, or leads to one.
fn knotted(mut imports: Imports) -> Vec<String> {
    let leaf = |imports: &Imports| {
        let is_leaf =
            |used: &BTreeSet<String>| used.iter().all(|module| !imports.contains_key(module));
        imports
            .iter()
            .find(|(_, used)| is_leaf(used))
            .map(|(module, _)| module.clone())
    };
    while let Some(module) = leaf(&imports) {
        imports.remove(&module);
    }
    imports.into_keys().collect()
}

#[test]
fn imports_point_one_way() {
    for source in crates() {
        assert_eq!(
            knotted(imports(&source)),
            [""; 0],
            "in {}",
            source.display()
        );
    }
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        ("a.rs", "use crate::{leaf::{X, Y}, b};"),
        ("b.rs", "use super::a::Z;"),
        ("leaf.rs", "// crate::a"),
    ];
    for (name, code) in files {
        fs::write(folder.path().join(name), code).unwrap();
    }
    assert_eq!(knotted(imports(folder.path())), ["a", "b"]);
}

#[test]
fn only_the_http_transport_parses_sse() {
    let all = crates().into_iter().flat_map(|source| sources(&source));
    let users = all
        .filter(|(_, code)| code.replace("BodyDecoder", "").contains("Decoder"))
        .map(|(path, _)| path);
    let outside_wire: Vec<_> = users
        .filter(|path| !path.ends_with("listenmux-wire/src/sse.rs"))
        .collect();
    assert!(
        matches!(&outside_wire[..], [only] if only.ends_with("http_transport/sse.rs")),
        "{outside_wire:?}"
    );
}
