//! The step that decides on a single call: by pins, overrides and conditions, then by the hook, a confirmation and quotas.

use std::sync::Arc;

use listenmux_auth::{Audit, Denial, target};
use listenmux_call::visit::Visitor;
use listenmux_call::{Answer, Call, Fault, Refusal};
use listenmux_config::{Override, Rule, Variable};
use listenmux_policy::{
    Charge, Confirmation, Judgement, Objection, Question, Stage, ToolUse, Verdict,
};
use listenmux_runtime::clock;
use listenmux_wire::{List, Request, RpcError};

use super::audit::{is_judged, note_denial, note_dry_run, refuse_if_ambiguous};
use crate::caller::Caller;
use crate::server::Server;
use crate::step::{Answered, Answering, Client, Next, RoutedCall, finish};
use crate::stored_policy::StoredPolicy;
use crate::telemetry::turned_away::{Asked, Asker, Why};

/// Larger requests are judged on a thread that serves nobody.
const SMALL_REQUEST_BYTES: usize = 16 << 10;

/// Why a call goes no further.
enum Stop {
    Denied(Objection),
    /// The answer asks the user.
    Asking(Box<Answer>),
    Failed(Fault),
}

impl From<Objection> for Stop {
    fn from(objection: Objection) -> Self {
        Self::Denied(objection)
    }
}

fn failed(fault: impl Into<Fault>) -> Stop {
    Stop::Failed(fault.into())
}

pub fn judge(
    audit: &'static Audit,
    stored: &'static StoredPolicy,
    mut routed: Box<RoutedCall>,
    next: Next,
) -> Answering {
    let RoutedCall { call, client, .. } = &*routed;
    let Some(client) = client
        .as_ref()
        .filter(|client| client.caller.has_policy() && call.verb == http::Method::POST)
    else {
        return next.run(routed);
    };
    // With rights, the rules have done this.
    if client.caller.rights.is_none()
        && let Err(error) = refuse_if_ambiguous(audit, client, &call.request)
    {
        return finish(Err(error));
    }
    if !is_judged(&call.request) {
        return next.run(routed);
    }
    Box::pin(async move {
        let RoutedCall {
            call,
            client: Some(client),
            ..
        } = &mut *routed
        else {
            return next.run(routed).await;
        };
        let sent = call.request.clone();
        match (Trial { client, stored }).hold(call).await {
            Ok(None) => next.run(routed).await,
            Ok(Some(visitor)) => next.run_with(routed, visitor).await,
            Err(Stop::Failed(fault)) => {
                note_denial(
                    audit,
                    client,
                    &sent,
                    (Denial::Condition, &fault.refusal.error.message),
                    None,
                );
                Err(fault)
            }
            Err(Stop::Asking(question)) => Ok(Answered::from(*question)),
            Err(Stop::Denied(objection)) => {
                note_denial(
                    audit,
                    client,
                    &sent,
                    (objection.denial, &objection.text),
                    objection.rule.as_deref(),
                );
                if objection.denial == Denial::Quota {
                    note_quota(client, call, &objection);
                }
                Ok(objection.answer(call).into())
            }
        }
    })
}

/// A quota refuses under status 200, so the step that notes every other limit cannot see it.
fn note_quota(client: &Client, call: &Call, objection: &Objection) {
    let asker = Asker {
        client: client.name(call),
        ..client.caller.asker()
    };
    let why = Why {
        limit: objection.rule.as_deref(),
        ..Denial::Quota.name().into()
    };
    let turned_away = &client.caller.server.turned_away;
    turned_away.note(&asker, Asked::Call, None, why);
}

struct Trial<'a> {
    client: &'a Client,
    stored: &'static StoredPolicy,
}

impl Trial<'_> {
    fn caller(&self) -> &Caller {
        &self.client.caller
    }

    /// Makes the call what the server is to get. The visitor is for its answer.
    async fn hold(&self, call: &mut Call) -> Result<Option<Visitor>, Stop> {
        let malformed = |problem| failed(Refusal::in_band(RpcError::invalid_params(problem)));
        let (list, name) =
            target(&call.request).ok_or_else(|| malformed("the request names nothing"))?;
        if call
            .request
            .arguments()
            .is_some_and(|arguments| !arguments.get().starts_with('{'))
        {
            return Err(malformed("the arguments must be an object"));
        }
        if list == List::Tools {
            return self.of_tool(call, &name).await;
        }
        let rules = self
            .caller()
            .rights
            .as_ref()
            .map(|rights| rights.bearing_on(list, &name))
            .unwrap_or_default();
        rules
            .all()
            .filter(|rule| *rule.dry_run)
            .for_each(|rule| note_dry_run(self.client, &call.request, rule));
        if let Some((server, own)) = self.caller().server.source_of(list, &name) {
            self.ask_hook(server, (list, &own), &call.request).await?;
        }
        self.client.record.allowed_by(rules.granting());
        Ok(None)
    }

    async fn of_tool(&self, call: &mut Call, name: &str) -> Result<Option<Visitor>, Stop> {
        // The group refuses a name that is no member's.
        let Some((server, mut used)) = self.caller().use_of_tool(name) else {
            return Ok(None);
        };
        if server.config.is_pinned || used.reads(Variable::Tool) {
            Box::pin(self.look_up_definition(server, &mut used, call)).await?;
        }
        let tool = used.tool.clone();
        let Judgement {
            verdict,
            dry_runs,
            rewritten,
        } = judged(used, &call.request).await?;
        dry_runs
            .iter()
            .for_each(|rule| note_dry_run(self.client, &call.request, rule));
        let (deciding, is_to_confirm) = match verdict {
            Verdict::Deny(objection) => return Err(objection.into()),
            Verdict::Allow(granting) => (granting, false),
            Verdict::Confirm(rule) => (Some(rule), true),
        };
        if let Some(rewritten) = rewritten {
            replace_arguments(call, rewritten);
        }
        self.ask_hook(server, (List::Tools, &tool), &call.request)
            .await?;
        let (mut charges, mut visitor) = (self.quotas(server, name, &tool)?, None);
        if is_to_confirm || Confirmation::is_continued_by(&call.request) {
            let rule = deciding.clone().filter(|_| is_to_confirm);
            let changes = server.config.overrides.get(&tool);
            visitor = Some(self.confirm(call, rule, changes, &mut charges)?);
        }
        if !charges.is_empty() {
            self.stored.ledger().map_err(failed)?.take(charges).await?;
        }
        self.client.record.allowed_by(deciding.as_ref());
        Ok(visitor)
    }

    async fn look_up_definition(
        &self,
        server: &Server,
        used: &mut ToolUse,
        call: &Call,
    ) -> Result<(), Stop> {
        let pins = server
            .config
            .is_pinned
            .then(|| self.stored.pins())
            .transpose()
            .map_err(failed)?;
        let credential = self
            .caller()
            .server
            .credential_for(server, &call.credential);
        let known = server
            .definition_of(&credential, &used.tool, pins)
            .await
            .map_err(failed)?;
        // Only the gateway has this tool, if the server does not list it.
        let is_for_linking =
            known.is_none() && server.links.is_some() && used.tool == listenmux_oauth::CONNECT;
        if let Some(pins) = pins.filter(|_| !is_for_linking) {
            let digest = known.as_ref().map(|known| known.digest.as_str());
            if !pins
                .allows_call(&server.name, &used.tool, digest)
                .await
                .map_err(failed)?
            {
                return Err(Objection::withheld(&server.name).into());
            }
        }
        used.hints = known.map(|known| known.hints).unwrap_or_default();
        Ok(())
    }

    async fn ask_hook(
        &self,
        server: &Server,
        (list, name): (List, &str),
        request: &Request,
    ) -> Result<(), Objection> {
        let caller = self.caller();
        let Some(hook) = &caller.snapshot.hook else {
            return Ok(());
        };
        let question = Question {
            who: &caller.who(),
            route: &caller.server.name,
            server: &server.name,
            list,
            name,
            request,
        };
        Box::pin(hook.ask(&question)).await
    }

    fn quotas(&self, server: &Server, name: &str, tool: &str) -> Result<Vec<Charge>, Objection> {
        let (route, who, now) = (&self.caller().server, self.caller().who(), clock::unix());
        let mut charges = server.quotas.charges(&who, &server.name, &[tool], now)?;
        if let Some(naming) = &route.naming {
            let names = [
                naming.unaliased(List::Tools, name),
                &naming.outer(List::Tools, &server.name, tool),
            ];
            charges.extend(route.quotas.charges(&who, &server.name, &names, now)?);
        }
        Ok(charges)
    }

    /// Adds the confirmation to the charges, so that a call which a quota refuses has not spent it.
    fn confirm(
        &self,
        call: &mut Call,
        rule: Option<Arc<Rule>>,
        changes: Option<&Override>,
        charges: &mut Vec<Charge>,
    ) -> Result<Visitor, Stop> {
        let caller = self.caller();
        let confirmation = Confirmation::of(
            call,
            &caller.who(),
            &caller.server.name,
            &caller.snapshot.seal,
            rule,
        );
        match confirmation.stage(call, changes)? {
            Stage::Ask(question) => Err(Stop::Asking(question)),
            Stage::Run {
                request,
                spending,
                is_first_round,
            } => {
                call.request = request;
                charges.retain(|_| is_first_round);
                charges.push(*spending);
                Ok(confirmation.carry_over())
            }
        }
    }
}

async fn judged(used: ToolUse, request: &Request) -> Result<Judgement, Stop> {
    if request.body().len() <= SMALL_REQUEST_BYTES || !used.reads(Variable::Args) {
        return Ok(used.judge(request));
    }
    let request = request.clone();
    let judging = tokio::task::spawn_blocking(move || used.judge(&request));
    judging
        .await
        .map_err(|_| Objection::new(Denial::Condition, None, None).into())
}

/// The client's `Mcp-Param-*` headers mirror other arguments, so the gateway writes them anew.
pub fn replace_arguments(call: &mut Call, rewritten: Request) {
    call.request = rewritten;
    let mirrored = call
        .headers
        .keys()
        .filter(|name| name.as_str().starts_with("mcp-param-"));
    for name in Vec::from_iter(mirrored.cloned()) {
        call.headers.remove(name);
    }
    call.lacks_param_headers = true;
}
