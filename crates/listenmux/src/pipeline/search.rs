//! The steps that give a group `search_tools` and `call_tool`, in place of its list.

use std::sync::Arc;

use http::StatusCode;
use listenmux_auth::{Audit, Denial};
use listenmux_call::rpc::Hints;
use listenmux_call::{Answer, Call, Fault, answer, messages};
use listenmux_config::Search;
use listenmux_policy::Objection;
use listenmux_runtime::{fingerprint, start_of};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Era, List, Method, Request, header};
use serde_json::{Value, json};

use super::audit::{note_denial, refuse_if_ambiguous};
use super::authorize;
use super::policy::replace_arguments;
use crate::admission::Allowance;
use crate::caller::Caller;
use crate::search::{Fetched, Indexes, Tool};
use crate::step::{Answering, Browsing, Next, RoutedCall, Unwrapped, finish};

const MAX_QUERY_BYTES: usize = 1 << 10;
const USUAL_RESULTS: usize = 5;
const MAX_RESULTS: usize = 20;
/// It is the same for a tool that is hidden and one that is missing.
const NO_SUCH_TOOL: &str =
    "There is no such tool. Use search_tools to find one, and give its name exactly.";

fn own_tools() -> Value {
    json!([
        {
            "name": Search::SEARCH_TOOLS,
            "title": "Search tools",
            "description": "Finds the tools for a task, among many that are not listed. Returns the best matches, each \
                with its name, description and input schema. Run one with call_tool. If none fits, try other words.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "query": {"type": "string", "description": "What the tool should do, in a few words, or its name"},
                    "limit": {"type": "integer", "minimum": 1, "maximum": MAX_RESULTS, "default": USUAL_RESULTS},
                },
                "required": ["query"],
            },
            "annotations": {"readOnlyHint": true, "openWorldHint": false},
        },
        {
            "name": Search::CALL_TOOL,
            "title": "Call a tool",
            "description": "Runs a tool that search_tools has found, and returns its result.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "name": {"type": "string", "description": "The tool's name, exactly as search_tools gave it"},
                    "arguments": {"type": "object", "description": "As the tool's input schema says", "additionalProperties": true},
                },
                "required": ["name"],
            },
        },
    ])
}

/// An error that reaches the model, which can then try again.
fn tool_error(call: &Call, text: &str) -> Answer {
    let mut objection = Objection::new(Denial::Forbidden, None, None);
    objection.text = text.to_owned();
    objection.answer(call)
}

fn arguments_of(request: &Request) -> Object {
    let arguments = request
        .arguments()
        .and_then(|raw| Object::parse(raw.get().as_bytes()));
    arguments.unwrap_or_default()
}

/// The same request, as a call of the tool that it names. All else stays, such as the answers to a question.
fn inner_request(outer: &Request) -> Result<(String, Request), &'static str> {
    let mut given = arguments_of(outer);
    let name: String = given
        .get("name")
        .ok_or("`name` must be the name of a tool, as a string.")?;
    given.remove("name");
    let arguments = given.remove("arguments").filter(|raw| raw.get() != "null");
    if !given.0.is_empty()
        || arguments
            .as_ref()
            .is_some_and(|raw| !raw.get().starts_with('{'))
    {
        return Err("The tool's arguments must be an object under `arguments`.");
    }
    let inner = outer.edited(|params| {
        params.set("name", &name);
        match &arguments {
            Some(arguments) => params.set("arguments", arguments),
            None => params.set("arguments", Object::default()),
        }
    });
    Ok((name, inner))
}

/// Makes a call of `call_tool` a call of the tool that it names, so that every later step sees that tool.
pub fn unwrap_call(audit: &Audit, mut routed: Box<RoutedCall>, next: Next) -> Answering {
    let RoutedCall {
        server,
        call,
        client,
    } = &mut *routed;
    let Some(client) = client.as_mut().filter(|client| {
        let is_banned = || {
            client
                .caller
                .rights
                .as_ref()
                .is_some_and(|rights| rights.is_banned())
        };
        server.is_own_tool(&call.request, Search::CALL_TOOL) && !is_banned()
    }) else {
        return next.run(routed);
    };
    // Rewriting would settle an ambiguity, in a way that a proxy in front may not have.
    if let Err(error) = refuse_if_ambiguous(audit, client, &call.request) {
        return finish(Err(error));
    }
    let (name, inner) = match inner_request(&call.request) {
        Ok(unwrapped) => unwrapped,
        Err(problem) => {
            client.record.has_not_run();
            return finish(Ok::<_, Fault>(tool_error(call, problem)));
        }
    };
    replace_arguments(call, inner);
    match call.era {
        Era::Modern => call.headers.insert(header::NAME, header::encode(&name)),
        Era::Legacy => call.headers.remove(header::NAME),
    };
    client.record.stands_for(&call.request);
    Arc::make_mut(&mut client.head)
        .extensions
        .insert(Unwrapped {
            refusal: NO_SUCH_TOOL,
        });
    match authorize::check(audit, client, call) {
        Ok(()) => next.run(routed),
        Err(refusal) if refusal.status == StatusCode::BAD_REQUEST => finish(Err(refusal)),
        Err(_) => {
            let (caller, refusal) = (client.caller.clone(), tool_error(call, NO_SUCH_TOOL));
            Box::pin(async move {
                // As for a missing tool, or a caller who is over a rate could tell the two apart.
                caller.admit_call(Allowance::Calls).await?;
                Ok(refusal.into())
            })
        }
    }
}

/// Answers the list and a search, and stops an unwrapped call of a tool that no search would find.
pub fn serve(audit: &'static Audit, routed: Box<RoutedCall>, next: Next) -> Answering {
    let RoutedCall {
        server,
        call,
        client,
    } = &*routed;
    let (Some(indexes), Some(client)) = (&server.search, client) else {
        return next.run(routed);
    };
    let is_list = call.request.is(&Method::List(Catalog::Tools))
        && client.head.extensions.get::<Browsing>().is_none();
    let is_search = server.is_own_tool(&call.request, Search::SEARCH_TOOLS);
    let is_unwrapped =
        call.request.is(&Method::CallTool) && client.head.extensions.get::<Unwrapped>().is_some();
    if !is_list && !is_search && !is_unwrapped {
        return next.run(routed);
    }
    let (indexes, client) = (indexes.clone(), client.clone());
    Box::pin(async move {
        let call = &routed.call;
        let Some(id) = call.request.id() else {
            return Ok(answer::empty(StatusCode::ACCEPTED).into());
        };
        call.request.check_version()?;
        let result = if is_list {
            Hints::NONE.complete(Object::default().with("tools", own_tools()))
        } else if is_search {
            client.record.allowed_by(None);
            let arguments = arguments_of(&call.request);
            let Some(query) = arguments.string("query") else {
                return Ok(tool_error(
                    call,
                    "`query` must be a string that says what the tool should do.",
                )
                .into());
            };
            search(
                &indexes,
                &client.caller,
                call,
                &query,
                arguments.get("limit"),
            )
            .await?
        } else if is_findable(&indexes, &client.caller, call).await? {
            return next.run(routed).await;
        } else {
            let key = format!("groups.{}.search", routed.server.name);
            note_denial(
                audit,
                &client,
                &call.request,
                (Denial::Forbidden, NO_SUCH_TOOL),
                Some(&key),
            );
            return Ok(tool_error(call, NO_SUCH_TOOL).into());
        };
        Ok(answer::one(StatusCode::OK, messages::result(id, result)).into())
    })
}

/// Whether the group's list would have a tool for this caller, if it had no search.
fn is_shown(caller: &Caller, tool: &Tool) -> bool {
    let Some(rights) = &caller.rights else {
        return true;
    };
    let offers_link = || {
        let is_connect = tool.name.rsplit("__").next() == Some(listenmux_oauth::CONNECT);
        tool.links_account && is_connect && rights.allows_linking_by(&tool.name)
    };
    let meets_conditions = || {
        caller.use_of_tool(&tool.name).is_none_or(|(_, mut used)| {
            used.hints = tool.hints;
            used.is_listed()
        })
    };
    (rights.allows(List::Tools, &tool.name) || offers_link())
        && (!rights.have_conditions_on_lists() || meets_conditions())
}

/// An old index will do for a yes, since the later steps judge the call as things are now.
async fn is_findable(indexes: &Arc<Indexes>, caller: &Caller, call: &Call) -> Result<bool, Fault> {
    let name = call.request.name().unwrap_or_default();
    let shows = |fetched: Arc<Fetched>| {
        let place = fetched.indexed.index.place_of(&name);
        let tool = place.and_then(|place| fetched.indexed.tools.get(place));
        tool.is_some_and(|tool| is_shown(caller, tool))
    };
    Ok(indexes.last(&call.credential).is_some_and(shows)
        || shows(indexes.current(&call.credential).await?))
}

/// It differs between callers with the same rights if a condition could tell them apart.
fn person_of(caller: &Caller) -> u64 {
    let has_conditions = caller
        .rights
        .as_ref()
        .is_some_and(|rights| rights.have_conditions_on_lists());
    let principal = caller.principal.as_ref().filter(|_| has_conditions);
    principal.map_or(0, |principal| {
        let claims = principal
            .claims_as_facts()
            .map(|claims| claims.json().to_string());
        fingerprint::of(&(&principal.subject, claims))
    })
}

async fn search(
    indexes: &Arc<Indexes>,
    caller: &Caller,
    call: &Call,
    query: &str,
    limit: Option<usize>,
) -> Result<Object, Fault> {
    let fetched = indexes.current(&call.credential).await?;
    let (rights, judged) = (caller.rights.clone(), caller.clone());
    let person = person_of(caller);
    let visible = fetched
        .visible(rights, person, move |tool| is_shown(&judged, tool))
        .await;
    let searched = visible.iter().filter(|is_visible| **is_visible).count();
    let query = start_of(query.trim_start(), MAX_QUERY_BYTES).to_owned();
    let limit = limit.unwrap_or(USUAL_RESULTS).clamp(1, MAX_RESULTS);
    let tools = fetched
        .indexed
        .clone()
        .search(query, indexes.embedder.as_ref(), visible, limit)
        .await;
    let found = Object::default()
        .with("tools", tools)
        .with("searched", searched);
    Ok(Object::default()
        .with(
            "content",
            json!([{"type": "text", "text": found.to_line()}]),
        )
        .with("structuredContent", found)
        .with("resultType", "complete"))
}
