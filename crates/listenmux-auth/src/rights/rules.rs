//! The rules of one route, and which of them apply to a client.

use std::sync::{Arc, OnceLock};

use indexmap::{IndexMap, IndexSet};
use listenmux_config::{self as config, Config, GroupConfig, Naming};
use listenmux_runtime::Recent;
use listenmux_wire::Method;
use listenmux_wire::json::Object;

use super::rule::{Rule, compile_rules};
use super::{Layout, Policy, Rights, Selection};
use crate::claims::{has_claim, has_scope};
use crate::principal::Principal;

/// How many different rights of one route are kept for sharing. Beyond that, a client may get a copy of its own.
const MAX_SHARED_RIGHTS: usize = 256;

/// A server's rules or a group's, compiled.
pub struct Rules {
    policy: Arc<Policy>,
    /// Clients to whom the same rules apply share their rights.
    shared: Recent<Selection, OnceLock<Arc<Rights>>>,
}

impl Rules {
    pub fn new(rules: &[config::Rule]) -> Self {
        Self::with(compile_rules(rules), Layout::Server)
    }

    fn with(rules: Vec<Rule>, layout: Layout) -> Self {
        Self {
            policy: Arc::new(Policy { rules, layout }),
            shared: Recent::new(MAX_SHARED_RIGHTS),
        }
    }

    /// `None` if neither the group nor any member holds anything back.
    pub fn of_group(group: &GroupConfig, naming: Arc<Naming>, config: &Config) -> Option<Self> {
        let globs = [&group.tools, &group.prompts, &group.resources];
        let [tools, prompts, resources] =
            globs.map(|globs| globs.clone().unwrap_or_else(|| vec!["*".to_owned()]));
        let mut rules = compile_rules(&[config::Rule {
            tools,
            prompts,
            resources,
            ..config::Rule::default()
        }]);
        let own = 0..rules.len();
        let mut members = IndexMap::new();
        for name in &group.servers {
            let server = config.servers.get(name);
            if let Some(access) = server.and_then(|server| server.access.as_deref()) {
                let start = rules.len();
                rules.extend(compile_rules(access));
                members.insert(name.to_string(), start..rules.len());
            }
        }
        let holds_back = !members.is_empty() || globs.iter().any(|globs| globs.is_some());
        let layout = Layout::Group {
            naming,
            own,
            members,
        };
        holds_back.then(|| Self::with(rules, layout))
    }

    /// What these rules grant a client, or an anonymous one.
    pub fn rights_of(&self, principal: Option<&Principal>) -> Arc<Rights> {
        let selection = self.select(principal, None);
        let shared = self.shared.get_or_default(selection.clone());
        let new = || Arc::new(Rights::new(self.policy.clone(), selection));
        shared.get_or_init(new).clone()
    }

    /// The rules that apply to a client, or that would with one more scope.
    fn select(&self, principal: Option<&Principal>, extra_scope: Option<&String>) -> Selection {
        let claims =
            std::cell::LazyCell::new(|| principal.map(Principal::claims).unwrap_or_default());
        let has_any = |scopes: &Vec<String>| {
            scopes
                .iter()
                .any(|scope| Some(scope) == extra_scope || has_scope(&claims, scope))
        };
        let applies = |rule: &Rule| {
            rule.selects_subject(principal)
                && rule.config.scopes.as_ref().is_none_or(has_any)
                && rule
                    .config
                    .claims
                    .iter()
                    .all(|(name, wanted)| has_claim(&claims, name, wanted))
        };
        self.policy.rules.iter().map(applies).collect()
    }

    /// A scope that would let this client make a request that it was denied. An API key cannot gain one.
    pub fn scope_needed_for(
        &self,
        principal: &Principal,
        method: &Method,
        params: &Object,
    ) -> Option<&String> {
        principal.expires_at()?;
        let rules = self.policy.rules.iter();
        let scopes: IndexSet<_> = rules
            .filter_map(|rule| rule.config.scopes.as_ref()?.first())
            .collect();
        scopes.into_iter().find(|scope| {
            let selection = self.select(Some(principal), Some(scope));
            Rights::new(self.policy.clone(), selection).allows_request(method, params)
        })
    }
}
