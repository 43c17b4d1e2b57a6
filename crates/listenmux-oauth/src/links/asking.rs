//! Asking a user to link, in the terms that their client knows.

use std::time::Duration;

use http::StatusCode;
use listenmux_call::{Answer, Call, Credential, Fault, Refusal, answer, messages};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Method, Request, meta};
use serde_json::json;

use super::server::{LinkedServer, Manner, wanting_link};
use super::stand_in::{CONNECT, connect_tool};

/// The name of the gateway's question among `inputRequests`.
const QUESTION: &str = "listenmux_link";
/// How long a call waits for a user who has agreed to open the link.
const PATIENCE: Duration = Duration::from_secs(120);

/// What a user has said to the question.
#[derive(Clone, Copy, PartialEq)]
enum Reply {
    NotAsked,
    Accepted,
    Declined,
}

/// Takes the reply out of a call, since the server never asked.
fn take_reply(call: &mut Call) -> Reply {
    if memchr::memmem::find(call.request.body(), QUESTION.as_bytes()).is_none() {
        return Reply::NotAsked;
    }
    let mut params = call.request.params();
    let mut responses = params.object("inputResponses");
    let Some(reply) = responses.get::<Object>(QUESTION) else {
        return Reply::NotAsked;
    };
    responses.remove(QUESTION);
    match responses.0.is_empty() {
        true => _ = params.remove("inputResponses"),
        false => params.set("inputResponses", responses),
    }
    call.request = Request::write(&call.request.to_object().with("params", params));
    match reply.string("action").as_deref() {
        Some("accept") => Reply::Accepted,
        _ => Reply::Declined,
    }
}

fn opens_urls(call: &Call) -> bool {
    let can_be_asked =
        call.era == Era::Modern && call.request.method().is_some_and(Method::can_require_input);
    can_be_asked
        && call
            .request
            .meta()
            .object(meta::CLIENT_CAPABILITIES)
            .object("elicitation")
            .has("url")
}

fn with_result(call: &Call, result: serde_json::Value) -> Answer {
    answer::one(StatusCode::OK, messages::result(call.request.id(), result))
}

/// A tool's own result reaches the model, which can pass the words on. A 403 would end some clients' sessions.
fn with_text(call: &Call, text: String, is_error: bool) -> Answer {
    if !call.request.is(&Method::CallTool) {
        let error = Refusal::new(StatusCode::FORBIDDEN, text).error;
        return answer::one(StatusCode::OK, messages::error(call.request.id(), &error));
    }
    with_result(
        call,
        json!({"resultType": "complete", "content": [{"type": "text", "text": text}], "isError": is_error}),
    )
}

fn wanted_scope<T>(outcome: &Result<T, Fault>) -> Option<String> {
    outcome
        .as_ref()
        .err()?
        .refusal
        .wanted_scope()
        .map(str::to_owned)
}

impl LinkedServer {
    /// The only tool that is listed to a user who has not linked.
    pub fn stand_in_tool(&self) -> serde_json::Value {
        connect_tool(&self.name)
    }

    /// Answers a call of `connect` that must not reach the server, which may have a tool of that name.
    pub async fn connect_or_ask(&self, call: Call) -> Result<Answer, Fault> {
        self.run_or_ask(call, |call| async move { self.connect(&call).await })
            .await
    }

    /// Runs a call. If its user must link first, the answer asks them to.
    pub async fn run_or_ask<T: From<Answer>, F: Future<Output = Result<T, Fault>>>(
        &self,
        mut call: Call,
        run: impl Fn(Call) -> F,
    ) -> Result<T, Fault> {
        let reply = take_reply(&mut call);
        let is_connect =
            call.request.is(&Method::CallTool) && call.request.name().as_deref() == Some(CONNECT);
        let outdated = (reply == Reply::Accepted)
            .then(|| self.account_of(&call.credential))
            .flatten()
            .map(|account| account.known.outdated.clone());
        let mut outcome = match is_connect
            && (reply != Reply::NotAsked || self.lacking_scope(&call.credential).is_some())
        {
            true => self.connect(&call).await.map(T::from),
            false => run(call.clone()).await,
        };
        if wanted_scope(&outcome).is_none()
            || self.manner != Manner::ByLink
            || call.request.id().is_none()
        {
            return outcome;
        }
        let has_changed = match outdated {
            _ if self.has_changed_elsewhere(&call.credential).await => true,
            Some(outdated) => tokio::time::timeout(PATIENCE, outdated.cancelled())
                .await
                .is_ok(),
            None => false,
        };
        if has_changed {
            outcome = match is_connect {
                true => self.connect(&call).await.map(T::from),
                false => run(call.clone()).await,
            };
        }
        match wanted_scope(&outcome) {
            Some(scope) => Ok(self.ask(&call, reply, &scope).into()),
            None => outcome,
        }
    }

    fn lacking_scope(&self, credential: &Credential) -> Option<String> {
        self.account_of(credential)?
            .known
            .lacking_scope
            .lock()
            .clone()
    }

    /// The gateway's own `connect`.
    async fn connect(&self, call: &Call) -> Result<Answer, Fault> {
        self.as_user(&call.credential).await?;
        match self.lacking_scope(&call.credential) {
            Some(scope) => Err(wanting_link(&scope)),
            None => Ok(with_text(
                call,
                format!("The account at {} is linked.", self.name),
                false,
            )),
        }
    }

    /// The user may have linked on another replica a moment ago.
    async fn has_changed_elsewhere(&self, credential: &Credential) -> bool {
        let Some(account) = self.account_of(credential) else {
            return false;
        };
        let stored = self
            .stored(&account.row)
            .await
            .map(|link| link.map(|link| link.id));
        let has_changed = stored.is_ok_and(|stored| self.known_id(&account.known) != stored);
        if has_changed {
            self.known.forget(&account.row);
        }
        has_changed
    }

    fn ask(&self, call: &Call, reply: Reply, scope: &str) -> Answer {
        let name = &self.name;
        let Some(account) = self.account_of(&call.credential) else {
            let text = format!(
                "{name} needs a user's own account. Log in as a user: an API key or another issuer's token cannot link one."
            );
            return with_text(call, text, true);
        };
        let url = self.url_for_linking(&account.user, scope);
        let need = match scope.is_empty() {
            true => format!("{name} needs the user's own account."),
            false => format!("{name} needs more rights on the user's account."),
        };
        if reply != Reply::NotAsked || !opens_urls(call) {
            return with_text(
                call,
                format!(
                    "{need} To link it, have the user open {url} in a browser, and then try again."
                ),
                true,
            );
        }
        let question = json!({"method": "elicitation/create", "params": {"mode": "url", "url": url, "message": format!("{need} Open the page to link it.")}});
        with_result(
            call,
            json!({"resultType": "input_required", "inputRequests": {QUESTION: question}}),
        )
    }
}
