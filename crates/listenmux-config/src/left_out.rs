//! Claims that a provider has left out of a token for their size. Their absence says nothing of the user.

use serde_json::Value;

/// The names that the token has in `_claim_names`, and `groups` for Entra ID's `hasgroups`.
pub(crate) fn left_out_of(claims: &Value) -> impl Iterator<Item = &str> {
    let elsewhere = claims["_claim_names"].as_object().into_iter().flatten();
    let has_groups = claims["hasgroups"] == true || claims["hasgroups"] == "true";
    (elsewhere.map(|(name, _)| name.as_str())).chain(has_groups.then_some("groups"))
}

/// A dot in `name` may reach into a claim that is left out.
pub fn is_left_out(claims: &Value, name: &str) -> bool {
    left_out_of(claims).any(|outer| {
        let rest = name.strip_prefix(outer);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    })
}
