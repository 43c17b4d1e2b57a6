//! One stream for all members.

use listenmux_testkit::{LISTEN, eventually};

use super::*;
use crate::polling::refuse_listens;

#[tokio::test]
async fn clients_of_the_group_and_of_its_members_share_one_listen_on_each() {
    let team = Team::start().await;
    let mut of_group = open_streams(&team.client, 100, &["tools"]).await;
    let mut of_docs = open_streams(&team.client.at("/mcp/docs"), 10, &["tools"]).await;
    offer(&team.wiki, &[]);
    for stream in &mut of_group {
        stream.expect("tools").await;
    }
    offer(&team.docs, &[]);
    for stream in of_group.iter_mut().chain(&mut of_docs) {
        stream.expect("tools").await;
    }
    assert_eq!(
        [&team.docs, &team.wiki].map(|member| member.requests_for(LISTEN).len()),
        [1, 1]
    );
}

#[tokio::test]
async fn a_uri_is_watched_on_its_own_member_and_notified_with_its_prefix() {
    let team = Team::start().await;
    team.wiki
        .script(|script| script.unhonoured = vec![B.into()]);
    let mut stream = team
        .client
        .listen(&["docs+file:///dir", "ui://wiki+app/main", "wiki+file:///b"])
        .await;
    assert_eq!(stream.keys, ["docs+file:///dir", "ui://wiki+app/main"]);
    team.docs.settled_on(&["file:///dir"]).await;

    team.wiki.emit("ui://app/main");
    stream.expect("ui://wiki+app/main").await;
    team.docs.emit("file:///dir/child");
    stream.expect("docs+file:///dir/child").await;
}

#[tokio::test]
async fn a_polled_member_is_heard_through_its_group() {
    let team = Team::with("poll: 1s", "", "").await;
    refuse_listens(&team.docs);
    let mut stream = team.client.listen(&["tools", "docs+file:///a"]).await;
    assert_eq!(stream.keys, ["docs+file:///a", "tools"]);
    team.docs.script(|script| script.text = "edited".into());
    stream.until("docs+file:///a").await;
    offer(&team.docs, &[]);
    stream.until("tools").await;
    assert_eq!(tools(&team.client).await, ["wiki__search"]);
}

#[tokio::test]
async fn a_member_that_takes_no_listens_does_not_silence_the_others() {
    let team = Team::start().await;
    refuse_listens(&team.wiki);
    let mut stream = team
        .client
        .listen(&["tools", "docs+file:///a", "wiki+file:///a"])
        .await;
    assert_eq!(stream.keys, ["docs+file:///a", "tools"]);
    offer(&team.docs, &[]);
    stream.expect("tools").await;
}

#[tokio::test]
async fn a_uri_that_a_member_rejects_fails_only_the_client_that_asked() {
    let team = Team::start().await;
    team.wiki.script(|script| script.rejected = vec![B.into()]);
    let mut stream = team.client.listen(&["wiki+file:///a"]).await;
    let refusal = team
        .client
        .try_listen(&["wiki+file:///b"])
        .await
        .err()
        .expect("a refusal");
    assert_eq!(refusal.error().1, -32602);
    team.wiki.emit(A);
    stream.expect("wiki+file:///a").await;
}

#[tokio::test]
async fn the_members_listens_end_after_the_last_client_leaves() {
    let team = Team::start().await;
    let stream = team.client.listen(&["tools"]).await;
    let open = || team.docs.listens().len() + team.wiki.listens().len();
    assert_eq!(open(), 2);
    drop(stream);
    eventually("the listens to end", async || open() == 0).await;
}
