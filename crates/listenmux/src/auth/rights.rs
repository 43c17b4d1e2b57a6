//! Access rules. Lists, calls, completions, acks and notifications all come down to [`Rights::allows`].

use std::sync::Arc;

use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Key, List};
use percent_encoding::percent_decode;
use serde_json::Value;
use wildmatch::WildMatchPattern;

use super::Principal;
use crate::config;

/// Only `*` is special. The crate needs a character for "any one", so it gets one that no glob will hold.
type Glob = WildMatchPattern<'*', '\u{10FFFF}'>;

/// One server's rules, compiled.
pub struct Rules(Vec<Arc<Rule>>);

#[derive(PartialEq)]
struct Rule {
    config: config::Rule,
    subjects: Option<Vec<Glob>>,
    /// By [`List`].
    grants: [Vec<Glob>; 3],
}

/// What one client may see and use. Whatever no rule grants is denied.
#[derive(PartialEq)]
pub struct Rights(Vec<Arc<Rule>>);

fn compile(globs: &[String]) -> Vec<Glob> {
    globs.iter().map(|glob| Glob::new(glob)).collect()
}

impl Rules {
    pub fn new(rules: &[config::Rule]) -> Self {
        let compiled = |rule: &config::Rule| Rule {
            config: rule.clone(),
            subjects: rule.subjects.as_deref().map(compile),
            grants: [&rule.tools, &rule.prompts, &rule.resources].map(|globs| compile(globs)),
        };
        Self(rules.iter().map(compiled).map(Arc::new).collect())
    }

    pub fn rights_of(&self, principal: Option<&Principal>) -> Rights {
        let claims = std::cell::LazyCell::new(|| principal.map(Principal::claims).unwrap_or_default());
        let applies = |rule: &&Arc<Rule>| {
            rule.selects_subject(principal)
                && rule.config.scopes.as_ref().is_none_or(|any| any.iter().any(|scope| has_scope(&claims, scope)))
                && rule.config.claims.iter().all(|(name, wanted)| has_claim(&claims, name, wanted))
        };
        Rights(self.0.iter().filter(applies).cloned().collect())
    }

    /// A scope that would let this client make a request that it was denied.
    pub fn scope_needed_for(&self, principal: &Principal, method: &str, params: &Object) -> Option<&String> {
        let claims = principal.claims();
        let would_allow = |rule: &&Arc<Rule>| {
            rule.selects_subject(Some(principal))
                && rule.config.claims.iter().all(|(name, wanted)| has_claim(&claims, name, wanted))
                && Rights(vec![Arc::clone(rule)]).allows_request(method, params)
        };
        self.0
            .iter()
            .filter(|_| principal.expires_at().is_some())
            .filter(would_allow)
            .find_map(|rule| rule.config.scopes.as_ref()?.first())
    }
}

impl Rule {
    fn selects_subject(&self, principal: Option<&Principal>) -> bool {
        let matches = |glob: &Glob| principal.is_some_and(|principal| glob.matches(&principal.subject));
        self.subjects.as_ref().is_none_or(|globs| globs.iter().any(matches))
    }
}

/// Issuers put scopes in `scope` or in `scp`, as words or as a list.
fn has_scope(claims: &Value, wanted: &str) -> bool {
    [&claims["scope"], &claims["scp"]].into_iter().any(|scopes| match scopes {
        Value::String(words) => words.split(' ').any(|scope| scope == wanted),
        scopes => holds(scopes, wanted),
    })
}

fn has_claim(claims: &Value, name: &str, wanted: &str) -> bool {
    let nested = || name.split('.').try_fold(claims, |value, member| value.get(member));
    claims.get(name).or_else(nested).is_some_and(|value| holds(value, wanted))
}

fn holds(value: &Value, wanted: &str) -> bool {
    match value {
        Value::String(text) => text == wanted,
        Value::Array(values) => values.iter().any(|value| holds(value, wanted)),
        Value::Bool(_) | Value::Number(_) => wanted.parse::<Value>().is_ok_and(|wanted| *value == wanted),
        Value::Null | Value::Object(_) => false,
    }
}

/// Whether a server might resolve part of the URI as `.` or `..`, however often it decodes it first.
fn has_dot_segment(uri: &str) -> bool {
    let mut bytes = uri.as_bytes().to_vec();
    for _ in 0..4 {
        let decoded: Vec<u8> = percent_decode(&bytes).collect();
        if decoded == bytes {
            // URL parsers drop tabs and line breaks, and Windows drops trailing spaces.
            bytes.retain(|byte| *byte > b' ');
            return bytes.split(|byte| b"/\\?#;=&:".contains(byte)).any(|segment| matches!(segment, b"." | b".."));
        }
        bytes = decoded;
    }
    true
}

impl Rights {
    fn globs(&self, list: List) -> impl Iterator<Item = &Glob> {
        self.0.iter().flat_map(move |rule| &rule.grants[list as usize])
    }

    /// Whether the client may use a tool, a prompt or a resource.
    pub fn allows(&self, list: List, name: &str) -> bool {
        let mut matching = self.globs(list).filter(|glob| glob.matches(name)).peekable();
        if list == List::Resources && matching.peek().is_some() && has_dot_segment(name) {
            // Such a URI may lead out of the prefix that it seems to have.
            return matching.any(|glob| glob.pattern_chars() == ['*'] || !glob.pattern_chars().contains(&'*'));
        }
        matching.next().is_some()
    }

    /// Whether the client may hear of changes to a key.
    pub fn allows_key(&self, key: &Key) -> bool {
        match key {
            Key::List(list) => self.globs(*list).next().is_some(),
            Key::Uri(uri) => self.allows(List::Resources, uri),
        }
    }

    /// Whether an item of a listing is shown.
    pub fn shows(&self, catalog: Catalog, item: &Object) -> bool {
        item.string(catalog.name_field()).is_some_and(|name| self.allows(catalog.list(), &name))
    }

    /// Judges a request by its body. A listen is allowed here, and narrowed by [`Rights::allows_key`].
    pub fn allows_request(&self, method: &str, params: &Object) -> bool {
        match target(method, params) {
            Some((list, name)) => self.allows(list, &name),
            // A task is the continuation of a tool call.
            None if matches!(method, "tasks/get" | "tasks/update" | "tasks/cancel") => {
                self.allows_key(&Key::List(List::Tools))
            }
            None => {
                Catalog::of_method(method).is_some()
                    || matches!(
                        method,
                        "server/discover"
                            | "subscriptions/listen"
                            | "initialize"
                            | "ping"
                            | "logging/setLevel"
                            | "notifications/initialized"
                            | "notifications/cancelled"
                            | "notifications/progress"
                            | "notifications/roots/list_changed"
                    )
            }
        }
    }
}

/// The tool, prompt or resource that a request uses.
pub fn target(method: &str, params: &Object) -> Option<(List, String)> {
    match method {
        "tools/call" => Some((List::Tools, params.get("name")?)),
        "prompts/get" => Some((List::Prompts, params.get("name")?)),
        "resources/read" | "resources/subscribe" | "resources/unsubscribe" => {
            Some((List::Resources, params.get("uri")?))
        }
        "completion/complete" => {
            let reference = params.object("ref");
            match &*reference.string("type")? {
                "ref/prompt" => Some((List::Prompts, reference.get("name")?)),
                "ref/resource" => Some((List::Resources, reference.get("uri")?)),
                _ => None,
            }
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rights(resources: &[&str]) -> Rights {
        let resources = resources.iter().map(ToString::to_string).collect();
        Rules::new(&[config::Rule { resources, ..config::Rule::default() }]).rights_of(None)
    }

    #[test]
    fn a_dot_segment_never_stays_under_a_prefix() {
        let public = rights(&["file:///public/*"]);
        for tail in
            ["../x", "%2e%2E/x", ".%2e%2fx", "%252e%252e/x", "..\\x", ".\t./x", "a/./b", "..;/x", "a/..", "x?p=../y"]
        {
            assert!(!public.allows(List::Resources, &format!("file:///public/{tail}")), "{tail}");
        }
        for tail in ["a/b", ".hidden", "a..b", "...", "100%25", "{name}"] {
            assert!(public.allows(List::Resources, &format!("file:///public/{tail}")), "{tail}");
        }
        assert!(rights(&["*"]).allows(List::Resources, "file:///a/../b"));
    }

    #[test]
    fn only_the_star_is_special() {
        let query = rights(&["db://t?[a]"]);
        assert!(query.allows(List::Resources, "db://t?[a]"));
        assert!(!query.allows(List::Resources, "db://tx[a]"));
    }
}
