//! Access rules. Lists, calls, completions, acks and notifications all come down to [`Rights::allows`].

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use listenmux_config::{self as config, Config, GroupConfig, Name, Naming};
use listenmux_runtime::fingerprint;
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Key, List, Method};
use percent_encoding::percent_decode_str;
use wildmatch::WildMatchPattern;

use crate::claims::{has_claim, has_scope};
use crate::dot_segments::has_dot_segment;
use crate::principal::Principal;

/// Only `*` is special. The crate needs a character for "any one", so it gets one that no glob will hold.
type Glob = WildMatchPattern<'*', '\u{10FFFF}'>;

/// A server's rules or a group's, compiled.
pub struct Rules(Policy<Vec<Arc<Rule>>>);

/// What one client may see and use. Whatever is not granted is denied.
#[derive(PartialEq)]
pub struct Rights(Policy<Granted>);

#[derive(PartialEq)]
enum Policy<T> {
    Server(T),
    /// Both the group's own globs and a member's rules, if it has any, must allow a thing.
    Group {
        naming: Arc<Naming>,
        own: Granted,
        members: IndexMap<String, T>,
    },
}

/// The rules that apply to a client.
#[derive(Clone, PartialEq)]
struct Granted(Vec<Arc<Rule>>);

#[derive(PartialEq)]
struct Rule {
    config: config::Rule,
    subjects: Option<Vec<Glob>>,
    /// By [`List`].
    grants: [Vec<Glob>; 3],
}

fn compile(globs: &[String]) -> Vec<Glob> {
    globs.iter().map(|glob| Glob::new(glob)).collect()
}

fn compile_rules(rules: &[config::Rule]) -> Vec<Arc<Rule>> {
    let compiled = |rule: &config::Rule| Rule {
        config: rule.clone(),
        subjects: rule.subjects.as_deref().map(compile),
        grants: [&rule.tools, &rule.prompts, &rule.resources].map(|globs| compile(globs)),
    };
    let only_denies = !rules.is_empty() && rules.iter().all(|rule| *rule.deny);
    let all = || vec!["*".to_owned()];
    let everything = only_denies.then(|| config::Rule {
        tools: all(),
        prompts: all(),
        resources: all(),
        ..config::Rule::default()
    });
    rules
        .iter()
        .chain(&everything)
        .map(compiled)
        .map(Arc::new)
        .collect()
}

impl Rules {
    pub fn new(rules: &[config::Rule]) -> Self {
        Self(Policy::Server(compile_rules(rules)))
    }

    /// `None` if neither the group nor any member holds anything back.
    pub fn of_group(group: &GroupConfig, naming: Arc<Naming>, config: &Config) -> Option<Self> {
        let rules_of = |name: &Name| {
            Some((
                name.to_string(),
                compile_rules(config.servers.get(name)?.access.as_deref()?),
            ))
        };
        let members: IndexMap<_, _> = group.servers.iter().filter_map(rules_of).collect();
        let globs = [&group.tools, &group.prompts, &group.resources];
        let [tools, prompts, resources] =
            globs.map(|globs| globs.clone().unwrap_or_else(|| vec!["*".to_owned()]));
        let own = Granted(compile_rules(&[config::Rule {
            tools,
            prompts,
            resources,
            ..config::Rule::default()
        }]));
        let holds_back = !members.is_empty() || globs.iter().any(|globs| globs.is_some());
        holds_back.then_some(Self(Policy::Group {
            naming,
            own,
            members,
        }))
    }

    /// What these rules grant a client, or an anonymous one.
    pub fn rights_of(&self, principal: Option<&Principal>) -> Rights {
        self.rights_given(principal, None)
    }

    /// The rights that the client would have with one more scope.
    fn rights_given(&self, principal: Option<&Principal>, extra_scope: Option<&String>) -> Rights {
        let claims =
            std::cell::LazyCell::new(|| principal.map(Principal::claims).unwrap_or_default());
        let has_any = |scopes: &Vec<String>| {
            scopes
                .iter()
                .any(|scope| Some(scope) == extra_scope || has_scope(&claims, scope))
        };
        let applies = |rule: &&Arc<Rule>| {
            rule.selects_subject(principal)
                && rule.config.scopes.as_ref().is_none_or(has_any)
                && rule
                    .config
                    .claims
                    .iter()
                    .all(|(name, wanted)| has_claim(&claims, name, wanted))
        };
        let granted =
            |rules: &Vec<Arc<Rule>>| Granted(rules.iter().filter(applies).cloned().collect());
        Rights(match &self.0 {
            Policy::Server(rules) => Policy::Server(granted(rules)),
            Policy::Group {
                naming,
                own,
                members,
            } => {
                let members = members
                    .iter()
                    .map(|(name, rules)| (name.clone(), granted(rules)))
                    .collect();
                Policy::Group {
                    naming: naming.clone(),
                    own: own.clone(),
                    members,
                }
            }
        })
    }

    /// A scope that would let this client make a request that it was denied. An API key cannot gain one.
    pub fn scope_needed_for(
        &self,
        principal: &Principal,
        method: &Method,
        params: &Object,
    ) -> Option<&String> {
        principal.expires_at()?;
        let rules: Vec<_> = match &self.0 {
            Policy::Server(rules) => rules.iter().collect(),
            Policy::Group { members, .. } => members.values().flatten().collect(),
        };
        let scopes: IndexSet<_> = rules
            .into_iter()
            .filter_map(|rule| rule.config.scopes.as_ref()?.first())
            .collect();
        scopes.into_iter().find(|scope| {
            self.rights_given(Some(principal), Some(scope))
                .allows_request(method, params)
        })
    }
}

impl Rule {
    fn selects_subject(&self, principal: Option<&Principal>) -> bool {
        let matches =
            |glob: &Glob| principal.is_some_and(|principal| glob.matches(&principal.subject));
        self.subjects
            .as_ref()
            .is_none_or(|globs| globs.iter().any(matches))
    }
}

impl Granted {
    fn globs(&self, list: List, denies: bool) -> impl Iterator<Item = &Glob> {
        let rules = self
            .0
            .iter()
            .filter(move |rule| *rule.config.deny == denies);
        rules
            .filter_map(move |rule| rule.grants.get(list as usize))
            .flatten()
    }

    fn allows(&self, list: List, name: &str) -> bool {
        let is_uri = list == List::Resources;
        // A URI may lead out of a granted prefix, and just as well into a denied one.
        let may_wander = || is_uri && has_dot_segment(name);
        let is_denied = |glob: &Glob| {
            glob.matches(name)
                || may_wander()
                || (is_uri && glob.matches(&percent_decode_str(name).decode_utf8_lossy()))
        };
        if self.globs(list, true).any(is_denied) {
            return false;
        }
        let mut matching = self
            .globs(list, false)
            .filter(|glob| glob.matches(name))
            .peekable();
        if matching.peek().is_some() && may_wander() {
            return matching
                .any(|glob| is_everything(glob) || !glob.pattern_chars().contains(&'*'));
        }
        matching.next().is_some()
    }

    fn allows_some(&self, list: List) -> bool {
        self.globs(list, false).next().is_some() && !self.globs(list, true).any(is_everything)
    }

    /// Whether some name that starts with `prefix` could be granted.
    fn may_allow_under(&self, list: List, prefix: &str) -> bool {
        self.globs(list, false).any(|glob| {
            let literal = glob.pattern_chars().iter().take_while(|c| **c != '*');
            literal.zip(prefix.chars()).all(|(a, b)| *a == b)
        })
    }

    /// The globs that grant and deny this part of a list, or `None` if it is the whole.
    fn part(&self, list: List) -> Option<[BTreeSet<&[char]>; 2]> {
        let is_whole =
            self.globs(list, false).any(is_everything) && self.globs(list, true).next().is_none();
        (!is_whole).then(|| {
            [false, true].map(|denies| self.globs(list, denies).map(Glob::pattern_chars).collect())
        })
    }
}

fn is_everything(glob: &Glob) -> bool {
    glob.pattern_chars() == ['*']
}

impl Rights {
    /// Whether the client may use a tool, a prompt or a resource.
    pub fn allows(&self, list: List, name: &str) -> bool {
        match &self.0 {
            Policy::Server(granted) => granted.allows(list, name),
            Policy::Group {
                naming,
                own,
                members,
            } => {
                // What has no member's prefix names nothing, and the group says so, unless that would tell it from a hidden member.
                let Some((member, inner)) = naming.inner(list, name) else {
                    return self.hidden_members().next().is_none();
                };
                (own.allows(list, name) || own.allows(list, naming.unaliased(list, name)))
                    && members
                        .get(member)
                        .is_none_or(|granted| granted.allows(list, &inner))
            }
        }
    }

    /// Whether some of a list is granted. In a group, a task's id says which member's list that is.
    fn allows_some(&self, list: List, task: Option<&str>) -> bool {
        match &self.0 {
            Policy::Server(granted) => granted.allows_some(list),
            Policy::Group {
                naming,
                own,
                members,
            } => {
                let is_open = |member: &str| {
                    members
                        .get(member)
                        .is_none_or(|granted| granted.allows_some(list))
                };
                own.allows_some(list)
                    && match task {
                        Some(task) => naming
                            .inner(List::Resources, task)
                            .is_none_or(|(member, _)| is_open(member)),
                        None => naming.members.iter().any(|member| is_open(member)),
                    }
            }
        }
    }

    /// Whether a group's member has some part in what the client sees of a list.
    pub fn sees_some_of(&self, member: &str, list: List) -> bool {
        match &self.0 {
            Policy::Server(granted) => granted.allows_some(list),
            Policy::Group { members, .. } => members
                .get(member)
                .is_none_or(|granted| granted.allows_some(list)),
        }
    }

    /// The members of a group of which the client may use nothing.
    pub(crate) fn hidden_members(&self) -> impl Iterator<Item = &String> {
        let group = match &self.0 {
            Policy::Group { naming, own, .. } => Some((naming, own)),
            Policy::Server(_) => None,
        };
        group.into_iter().flat_map(move |(naming, own)| {
            naming.members.iter().filter(move |member| {
                let is_offered = |list| {
                    let mut aliases = naming
                        .targets
                        .iter()
                        .filter(|(_, target)| target.starts_with(&format!("{member}__")));
                    match list {
                        List::Resources => ["", "ui://"]
                            .iter()
                            .any(|uri| own.may_allow_under(list, &config::outer_uri(member, uri))),
                        _ => {
                            own.may_allow_under(list, &format!("{member}__"))
                                || aliases.any(|(alias, _)| own.allows(list, alias))
                        }
                    }
                };
                !List::ALL
                    .into_iter()
                    .any(|list| is_offered(list) && self.sees_some_of(member, list))
            })
        })
    }

    /// A group's instructions, less those of the members that are hidden.
    pub(crate) fn visible_instructions(&self, mut all: &str) -> String {
        let Policy::Group { naming, .. } = &self.0 else {
            return all.to_owned();
        };
        let hidden: Vec<_> = self.hidden_members().collect();
        let mut sections = Vec::new();
        for member in naming.members.iter().rev() {
            if let Some(start) = all.find(&config::heading_of(member)) {
                let section;
                (all, section) = all.split_at(start);
                sections.extend((!hidden.contains(&member)).then_some(section));
            }
        }
        sections.reverse();
        sections.concat().trim_end().to_owned()
    }

    /// A number that is the same for all who see the same part of a list, or `None` for the whole.
    pub fn view(&self, list: List) -> Option<u64> {
        match &self.0 {
            Policy::Server(granted) => granted.part(list).map(|globs| fingerprint::of(&globs)),
            Policy::Group {
                naming,
                own,
                members,
            } => {
                let parts: Vec<_> = members
                    .iter()
                    .filter_map(|(name, granted)| Some((name, granted.part(list)?)))
                    .collect();
                let own = own.part(list);
                (own.is_some() || !parts.is_empty())
                    .then(|| fingerprint::of(&(own, parts, &naming.targets)))
            }
        }
    }

    /// Whether what the client sees depends on who it is.
    pub fn is_personal(&self) -> bool {
        !matches!(&self.0, Policy::Group { members, .. } if members.is_empty())
    }

    /// Whether the client may hear of changes to a key.
    pub fn allows_key(&self, key: &Key) -> bool {
        match key {
            Key::List(list) => self.allows_some(*list, None),
            Key::Uri(uri) => self.allows(List::Resources, uri),
        }
    }

    /// Whether an item of a listing is shown.
    pub fn shows(&self, catalog: Catalog, item: &Object) -> bool {
        item.string(catalog.name_field())
            .is_some_and(|name| self.allows(catalog.list(), &name))
    }

    /// Judges a request by its body. A listen is allowed here, and narrowed by [`Rights::allows_key`].
    pub fn allows_request(&self, method: &Method, params: &Object) -> bool {
        if let Some((list, name)) = target(method, params) {
            return self.allows(list, &name);
        }
        // A task is the continuation of a tool call.
        if method.is_about_task() {
            return self.allows_some(List::Tools, params.string("taskId").as_deref());
        }
        use Method::{
            Cancelled, Discover, Initialize, Initialized, Listen, Ping, Progress, RootsChanged,
            SetLogLevel,
        };
        let is_notification = matches!(method, Initialized | Cancelled | Progress | RootsChanged);
        is_notification
            || matches!(
                method,
                Method::List(_) | Discover | Listen | Initialize | Ping | SetLogLevel
            )
    }
}

/// The tool, prompt or resource that a request uses.
pub fn target(method: &Method, params: &Object) -> Option<(List, String)> {
    match method {
        Method::CallTool => Some((List::Tools, params.get("name")?)),
        Method::GetPrompt => Some((List::Prompts, params.get("name")?)),
        Method::ReadResource | Method::Subscribe | Method::Unsubscribe => {
            Some((List::Resources, params.get("uri")?))
        }
        Method::Complete => {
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
        Rules::new(&[config::Rule {
            resources,
            ..config::Rule::default()
        }])
        .rights_of(None)
    }

    #[test]
    fn a_dot_segment_never_stays_under_a_prefix() {
        let public = rights(&["file:///public/*"]);
        for tail in [
            "../x",
            "%2e%2E/x",
            ".%2e%2fx",
            "%252e%252e/x",
            "..\\x",
            ".\t./x",
            "a/./b",
            "..;/x",
            "a/..",
            "x?p=../y",
        ] {
            assert!(
                !public.allows(List::Resources, &format!("file:///public/{tail}")),
                "{tail}"
            );
        }
        for tail in ["a/b", ".hidden", "a..b", "...", "100%25", "{name}"] {
            assert!(
                public.allows(List::Resources, &format!("file:///public/{tail}")),
                "{tail}"
            );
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
