//! One rule, and what several grant together.

use std::collections::BTreeSet;

use listenmux_config as config;
use listenmux_wire::List;
use percent_encoding::percent_decode_str;
use wildmatch::WildMatchPattern;

use crate::dot_segments::has_dot_segment;
use crate::principal::Principal;

/// Only `*` is special. The crate needs a character for "any one", so it gets one that no glob will hold.
type Glob = WildMatchPattern<'*', '\u{10FFFF}'>;

#[derive(PartialEq)]
pub(super) struct Rule {
    pub(super) config: config::Rule,
    subjects: Option<Vec<Glob>>,
    /// By [`List`].
    grants: [Vec<Glob>; 3],
}

/// Some rules, of which only those count that apply to one client.
#[derive(Clone, Copy)]
pub(super) struct Granted<'a> {
    pub(super) rules: &'a [Rule],
    /// Whether each applies.
    pub(super) selection: &'a [bool],
}

fn compile(globs: &[String]) -> Vec<Glob> {
    globs.iter().map(|glob| Glob::new(glob)).collect()
}

pub(super) fn compile_rules(rules: &[config::Rule]) -> Vec<Rule> {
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
    rules.iter().chain(&everything).map(compiled).collect()
}

impl Rule {
    pub(super) fn selects_subject(&self, principal: Option<&Principal>) -> bool {
        let matches =
            |glob: &Glob| principal.is_some_and(|principal| glob.matches(&principal.subject));
        self.subjects
            .as_ref()
            .is_none_or(|globs| globs.iter().any(matches))
    }
}

impl PartialEq for Granted<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.applying().eq(other.applying())
    }
}

impl<'a> Granted<'a> {
    fn applying(self) -> impl Iterator<Item = &'a Rule> {
        let judged = self.rules.iter().zip(self.selection);
        judged.filter_map(|(rule, applies)| applies.then_some(rule))
    }

    fn globs(self, list: List, denies: bool) -> impl Iterator<Item = &'a Glob> {
        self.applying()
            .filter(move |rule| *rule.config.deny == denies)
            .filter_map(move |rule| rule.grants.get(list as usize))
            .flatten()
    }

    pub(super) fn allows(self, list: List, name: &str) -> bool {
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

    pub(super) fn allows_some(self, list: List) -> bool {
        self.globs(list, false).next().is_some() && !self.globs(list, true).any(is_everything)
    }

    /// Whether some name that starts with `prefix` could be granted.
    pub(super) fn may_allow_under(self, list: List, prefix: &str) -> bool {
        self.globs(list, false).any(|glob| {
            let literal = glob.pattern_chars().iter().take_while(|c| **c != '*');
            literal.zip(prefix.chars()).all(|(a, b)| *a == b)
        })
    }

    /// The globs that grant and deny this part of a list, or `None` if it is the whole.
    pub(super) fn part(self, list: List) -> Option<[BTreeSet<&'a [char]>; 2]> {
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
