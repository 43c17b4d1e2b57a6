//! One stream for all members.

use listenmux_testkit::LISTEN;

use super::*;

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
    assert_eq!([&team.docs, &team.wiki].map(|member| member.requests_for(LISTEN).len()), [1, 1]);
}

#[tokio::test]
async fn a_uri_is_watched_on_its_own_member_and_notified_with_its_prefix() {
    let team = Team::start().await;
    team.wiki.script(|script| script.unhonoured = vec![B.into()]);
    let mut stream = team.client.listen(&["docs+file:///dir", "ui://wiki+app/main", "wiki+file:///b"]).await;
    assert_eq!(stream.keys, ["docs+file:///dir", "ui://wiki+app/main"]);
    team.docs.settled_on(&["file:///dir"]).await;

    team.wiki.emit("ui://app/main");
    stream.expect("ui://wiki+app/main").await;
    team.docs.emit("file:///dir/child");
    stream.expect("docs+file:///dir/child").await;
}
