//! Reading the repository's Markdown.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

pub fn repository() -> PathBuf {
    let crate_folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    crate_folder.ancestors().nth(2).unwrap().to_owned()
}

/// Without what is built or installed.
pub fn files_under(path: &Path) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path.to_owned()];
    }
    let is_ours =
        |name: &str| !name.starts_with('.') && !["target", "node_modules"].contains(&name);
    let entries = fs::read_dir(path).unwrap().map(Result::unwrap);
    let entries = entries.filter(|entry| is_ours(&entry.file_name().to_string_lossy()));
    entries
        .flat_map(|entry| files_under(&entry.path()))
        .collect()
}

#[derive(Default)]
pub struct Page {
    pub path: PathBuf,
    pub links: Vec<String>,
    pub anchors: Vec<String>,
    pub blocks: Vec<Block>,
    /// The code with which a row of a table starts.
    pub row_headings: Vec<String>,
}

pub struct Block {
    /// What follows the fence.
    info: String,
    pub text: String,
}

impl Block {
    pub fn title(&self) -> Option<&str> {
        self.info.split('"').nth(1)
    }

    pub fn is_config(&self) -> bool {
        self.info == "yaml" || matches!(self.title(), Some("listenmux.yaml" | "mcp.json"))
    }
}

/// As GitHub makes it.
fn anchor_of(heading: &str) -> String {
    let is_kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    let kept: String = heading.chars().filter(is_kept).collect();
    kept.to_lowercase().replace(' ', "-")
}

impl Page {
    pub fn all() -> Vec<Self> {
        let mut files = files_under(&repository());
        files.retain(|file| file.extension().is_some_and(|ending| ending == "md"));
        files.iter().map(|file| Self::read(file)).collect()
    }

    pub fn read(path: &Path) -> Self {
        let source = fs::read_to_string(path).unwrap();
        let mut page = Self {
            path: path.to_owned(),
            ..Self::default()
        };
        // The text since the last heading, block or row began.
        let (mut text, mut info) = (String::new(), String::new());
        let mut is_in_first_cell = false;
        for event in Parser::new_ext(&source, Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.to_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor_of(&text)),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(fence))) => {
                    (text, info) = (String::new(), fence.to_string());
                }
                Event::End(TagEnd::CodeBlock) => page.blocks.push(Block {
                    info: std::mem::take(&mut info),
                    text: text.clone(),
                }),
                Event::Start(Tag::TableRow) => (text, is_in_first_cell) = (String::new(), true),
                Event::End(TagEnd::TableCell) => is_in_first_cell = false,
                Event::Code(code) if is_in_first_cell && text.is_empty() => {
                    text.push_str(&code);
                    page.row_headings.push(code.to_string());
                }
                Event::Text(more) | Event::Code(more) => text.push_str(&more),
                _ => {}
            }
        }
        page
    }
}
