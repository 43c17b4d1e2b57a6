//! A client's own listen on a group. Each task that it names is followed on that task's member.

use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream, StreamExt};
use listenmux_config::outer_uri;
use listenmux_wire::json::Object;
use listenmux_wire::{Id, List, Method, frame, meta};

use super::{Group, Member, prefixes};
use crate::answer::{self, Answer};
use crate::call::{Call, RequestParts};
use crate::fault::Fault;
use crate::{listen, messages, rpc};

const TASK_IDS: &str = "taskIds";

impl Group {
    pub(super) async fn answer_listen(
        &self,
        request: RequestParts,
        call: &Call,
    ) -> Result<Answer, Fault> {
        let asked: Vec<String> = request
            .params
            .object("notifications")
            .get(TASK_IDS)
            .unwrap_or_default();
        let mut by_member = vec![Vec::new(); self.members.len()];
        for (at, own) in asked
            .iter()
            .filter_map(|task| self.resolve(List::Resources, task))
        {
            if let Some(tasks) = by_member.get_mut(at) {
                tasks.push(own);
            }
        }
        let concerned = self
            .members
            .iter()
            .zip(by_member)
            .filter(|(_, tasks)| !tasks.is_empty());
        let following = concerned.map(|(member, tasks)| follow(&**member, tasks, &request, call));
        let following: Vec<_> = following.collect();
        let (honoured, mut feeds): (Vec<_>, Vec<_>) =
            join_all(following).await.into_iter().flatten().unzip();

        let mut own = messages::of(listen::into_answer(
            request.id,
            self.open(listen::ask_in(call)?).await?,
        ));
        let mut ack = own.next().await.unwrap_or_default();
        if !honoured.is_empty() {
            let add_tasks = |filter: &mut Object| filter.set(TASK_IDS, honoured.concat());
            ack.edit("params", |params| params.edit("notifications", add_tasks));
        }
        // The stream ends with the first of its parts, so that its client knows to listen again.
        feeds.push(own);
        let marked = feeds
            .into_iter()
            .map(|feed| feed.map(Some).chain(stream::iter([None])));
        let merged = stream::select_all(marked).scan((), |(), message| std::future::ready(message));
        Ok(answer::many(stream::iter([ack]).chain(merged)))
    }
}

/// Returns the tasks that the member honours and its notifications, both with its prefix. `None` if it honours none.
async fn follow(
    member: &dyn Member,
    tasks: Vec<String>,
    request: &RequestParts,
    original: &Call,
) -> Option<(Vec<String>, BoxStream<'static, Object>)> {
    let params = Object::default()
        .with("notifications", Object::default().with(TASK_IDS, &tasks))
        .with("_meta", request.params.object("_meta"));
    let call = rpc::modern(
        original.headers.clone(),
        &request.id,
        &Method::Listen,
        params,
    );
    let call = call.made_as(&original.credential.of_member(member.name()));
    let mut feed = messages::of(
        member
            .call(call.paid_by(original.payer.clone()))
            .await
            .ok()?,
    );

    let is_ack =
        |message: &Object| message.string("method").as_deref() == Some(frame::ACKNOWLEDGED);
    let ack = feed.next().await.filter(is_ack)?;
    let mut honoured: Vec<String> = ack.object("params").object("notifications").get(TASK_IDS)?;
    honoured.retain(|task| tasks.contains(task));
    let (name, id) = (member.name().to_owned(), request.id.clone());
    let honoured: Vec<_> = honoured.iter().map(|task| outer_uri(&name, task)).collect();
    let notifications = feed.take_while(|message| std::future::ready(message.has("method")));
    let prefixed = notifications.map(move |message| prefixed(&name, &id, message));
    (!honoured.is_empty()).then(|| (honoured, prefixed.boxed()))
}

/// A task's notification has the shape of its result.
fn prefixed(member: &str, id: &Id, mut notification: Object) -> Object {
    notification.edit("params", |params| {
        prefixes::prefix_result(member, params);
        params.edit("_meta", |meta| meta.set(meta::SUBSCRIPTION_ID, id));
    });
    notification
}
