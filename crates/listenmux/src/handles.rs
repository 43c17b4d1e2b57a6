//! Ties task ids and `requestState` to the subject that received them, since the server may not tell users apart.

use std::sync::Arc;

use listenmux_auth::{Principal, check_one_reading};
use listenmux_upstream::{Answer, Call, Refusal, messages};
use listenmux_wire::json::Object;
use listenmux_wire::{Era, Method, Request, RpcError, header};

use crate::snapshot::Snapshot;

const TASK_ID: &str = "taskId";
const TASK_IDS: &str = "taskIds";
const REQUEST_STATE: &str = "requestState";

/// Seals and opens the handles of one call.
pub struct Handles {
    snapshot: Arc<Snapshot>,
    /// The subject, in a form that no session's seal has.
    owner: String,
}

impl Handles {
    /// `None` where nothing is sealed. A relayed legacy session is sealed whole, and its tasks are its own.
    pub fn of(
        snapshot: &Arc<Snapshot>,
        principal: Option<&Principal>,
        call: &Call,
    ) -> Option<Self> {
        let principal = principal.filter(|_| !snapshot.config.secret.is_empty())?;
        let is_on_session =
            call.era == Era::Legacy && call.headers.contains_key(header::SESSION_ID);
        let has_none = matches!(
            call.request.method(),
            Some(Method::List(_) | Method::Discover | Method::Initialize)
        );
        let may_have_some = call.verb == http::Method::POST && !is_on_session && !has_none;
        may_have_some.then(|| Self {
            snapshot: snapshot.clone(),
            owner: format!("handle\0{}", principal.subject),
        })
    }

    /// The call with the server's own handles. Another subject's are as good as unknown.
    pub fn open(&self, mut call: Call) -> Result<Call, Refusal> {
        check_one_reading(&call.request)?;
        let mut params = call.request.params();
        if ![TASK_ID, REQUEST_STATE, "notifications"]
            .iter()
            .any(|key| params.has(key))
        {
            return Ok(call);
        }
        let open = |sealed: &str| {
            self.snapshot
                .seal
                .open(sealed, &self.owner)
                .map(str::to_owned)
        };
        for key in [TASK_ID, REQUEST_STATE] {
            if params.raw(key).is_some_and(|value| value.get() != "null") {
                let unknown = || RpcError::invalid_params(format!("unknown {key}"));
                let own = params.string(key).and_then(|sealed| open(&sealed));
                params.set(key, own.ok_or_else(unknown)?);
            }
        }
        edit_task_ids(&mut params, &open);
        if call.request.method().is_some_and(Method::is_about_task)
            && let Some(task) = params.string(TASK_ID)
        {
            call.headers.insert(header::NAME, header::encode(&task));
        }
        call.request = Request::write(&call.request.to_object().with("params", params));
        Ok(call)
    }

    /// The answer with sealed handles, in results and in a listen's ack and notifications.
    pub async fn seal(self, answer: Answer) -> Result<Answer, Refusal> {
        let seal_message = move |message: &mut Object| {
            let close = |own: &str| self.snapshot.seal.close(own, &self.owner);
            let part = if message.has("result") {
                "result"
            } else {
                "params"
            };
            if message.has(part) {
                message.edit(part, |body| {
                    let close_in = |object: &mut Object, key| {
                        if let Some(sealed) = object.string(key).map(|own| close(&own)) {
                            object.set(key, sealed);
                        }
                    };
                    close_in(body, TASK_ID);
                    close_in(body, REQUEST_STATE);
                    // Where a legacy server has it.
                    if body.object("task").has(TASK_ID) {
                        body.edit("task", |task| close_in(task, TASK_ID));
                    }
                    edit_task_ids(body, &close);
                });
            }
            true
        };
        messages::rewrite(answer, seal_message).await
    }
}

/// Edits the tasks that a listen's filter names, and drops those for which `edit` has nothing.
fn edit_task_ids(params: &mut Object, edit: &dyn Fn(&str) -> Option<String>) {
    if params.object("notifications").has(TASK_IDS) {
        params.edit("notifications", |filter| {
            let tasks: Vec<String> = filter.get(TASK_IDS).unwrap_or_default();
            filter.set(
                TASK_IDS,
                Vec::from_iter(tasks.iter().filter_map(|task| edit(task))),
            );
        });
    }
}
