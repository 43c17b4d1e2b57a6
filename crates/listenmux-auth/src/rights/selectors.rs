//! Whom a rule matches. Where a token leaves that in doubt, a deny matches and a grant does not.

use std::cell::OnceCell;

use listenmux_config::{self as config, is_left_out};
use serde_json::Value;

use crate::claims::{has_claim, may_have_claim};
use crate::glob::Glob;
use crate::principal::Principal;

/// A client, as rules look at it.
pub(super) struct Client<'a> {
    principal: Option<&'a Principal>,
    /// A scope that it does not have, but could ask for.
    extra_scope: Option<&'a String>,
    claims: OnceCell<Value>,
}

impl<'a> Client<'a> {
    pub(super) fn new(principal: Option<&'a Principal>, extra_scope: Option<&'a String>) -> Self {
        Self {
            principal,
            extra_scope,
            claims: OnceCell::new(),
        }
    }

    fn claims(&self) -> &Value {
        self.claims
            .get_or_init(|| self.principal.map(Principal::claims).unwrap_or_default())
    }
}

#[derive(PartialEq)]
pub(super) struct Selectors {
    denies: bool,
    /// Each as it is written, and compiled.
    subjects: Option<Vec<(String, Glob)>>,
    scopes: Option<Vec<String>>,
    claims: Vec<(String, String)>,
}

impl Selectors {
    pub(super) fn new(rule: &config::Rule) -> Self {
        let compile = |globs: &Vec<String>| {
            let compiled = globs.iter().map(|glob| (glob.clone(), Glob::new(glob)));
            compiled.collect()
        };
        Self {
            denies: !rule.grants(),
            subjects: rule.subjects.as_ref().map(compile),
            scopes: rule.scopes.clone(),
            claims: Vec::from_iter(rule.claims.clone()),
        }
    }

    pub(super) fn select(&self, client: &Client<'_>) -> bool {
        let has_subject = self.subjects.as_ref().is_none_or(|globs| {
            (globs.iter()).any(|(written, glob)| self.is_subject(client, written, glob))
        });
        let has_any =
            |scopes: &Vec<String>| scopes.iter().any(|scope| self.has_scope(client, scope));
        has_subject
            && self.scopes.as_ref().is_none_or(has_any)
            && (self.claims.iter()).all(|(name, wanted)| self.has_claim(client, name, wanted))
    }

    fn is_subject(&self, client: &Client<'_>, written: &str, glob: &Glob) -> bool {
        let Some(principal) = client.principal else {
            return false;
        };
        if glob.matches(&principal.subject) {
            return true;
        }
        // Adding `jwt` gives the subjects of `login` a prefix, which must not lift a ban.
        let of_login = principal
            .token()
            .filter(|token| token.checker.is_of_login() && !token.checker.is_first);
        if self.denies && of_login.is_some_and(|token| glob.matches(&token.sub)) {
            return true;
        }
        let Some(token) = principal.token().filter(|token| token.checker.is_first) else {
            return false;
        };
        if written.starts_with(&token.checker.subject_prefix) {
            return glob.matches(&token.prefixed_subject());
        }
        // A user does not escape a deny of `guest-*` because an API key has the same name.
        self.denies && written.contains('*') && glob.matches(&token.sub)
    }

    fn has_scope(&self, client: &Client<'_>, scope: &String) -> bool {
        let Some(token) = client.principal.and_then(Principal::token) else {
            return false;
        };
        let claims = client.claims();
        let is_extra = client.extra_scope == Some(scope);
        if self.denies {
            let is_unsaid = is_left_out(claims, "scope") || is_left_out(claims, "scp");
            return is_extra || is_unsaid || token.checker.may_find(claims, scope);
        }
        (is_extra || token.checker.finds(claims, scope)) && token.checker.may_grant(scope)
    }

    fn has_claim(&self, client: &Client<'_>, name: &str, wanted: &str) -> bool {
        let claims = client.claims();
        match self.denies {
            true => may_have_claim(claims, name, wanted),
            false => has_claim(claims, name, wanted),
        }
    }
}
