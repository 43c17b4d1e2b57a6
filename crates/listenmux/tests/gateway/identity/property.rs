//! Whatever users do, and in whatever order, none gets what is another's.

use listenmux_testkit::Resumable;
use listenmux_testkit::legacy::Messages;

use super::*;

const NAMES: [&str; 3] = ["ada", "bob", "eve"];
const STEPS: usize = 60;

fn diary(user: &str) -> String {
    format!("file:///{user}")
}

/// Answers each list and read with whose it is, and lets each user hear only their own diary.
fn personal_server(whose: fn(&Request) -> Option<&str>) -> Server {
    let server = Server::start();
    server.intercept(move |request| {
        let user = whose(request)?;
        let mut result = match request.method() {
            "tools/list" => json!({"tools": [{"name": format!("of_{user}"), "inputSchema": {"type": "object"}}]}),
            "resources/read" => json!({"contents": [{"uri": A, "text": format!("of_{user}")}]}),
            "subscriptions/listen" => return Some(ack_only(request, &[&diary(user), A])),
            _ => return None,
        };
        // A careless server calls it public.
        (result["ttlMs"], result["cacheScope"]) = (json!(60_000), json!("public"));
        Some(Reply::result(result))
    });
    server
}

struct World {
    issuer: Issuer,
    provider: Server,
    docs: Server,
    code: Server,
    wiki: Server,
}

struct Listener {
    user: &'static str,
    route: &'static str,
    member: &'static str,
    stream: Resumable,
}

fn named_on(route: &str, member: &str, uri: &str) -> String {
    if route == "team" {
        format!("{member}+{uri}")
    } else {
        uri.to_owned()
    }
}

impl World {
    fn config(&self, timeout: usize) -> String {
        let common = format!("cache: {{mode: store}}, timeout: {timeout}s");
        let watcher = "listen_as: {headers: {x-watcher: 'yes'}}";
        format!(
            "servers:\n  docs: {{url: '{}', {common}, {watcher}, identity_headers: {{x-user: sub}}}}\n  \
             code: {{url: '{}', {common}, {watcher}, {}}}\n  \
             wiki: {{url: '{}', {common}, headers: {{authorization: Bearer wiki}}}}\n\
             groups: {{team: {{servers: [docs, code, wiki], as_caller: [docs, code]}}}}\n\
             resume: true\nsecret: a-secret-of-some-length\nworkers: 2\n{}",
            self.docs.url(),
            self.code.url(),
            credential("exchange", &self.provider),
            self.wiki.url(),
            self.issuer.auth(""),
        )
    }

    /// Changes every diary, and reads each stream up to a change of its own user's that came last.
    async fn notify(&self, listeners: &mut [Listener]) {
        for listener in listeners {
            let server = if listener.member == "docs" {
                &self.docs
            } else {
                &self.code
            };
            let others = NAMES.iter().filter(|name| **name != listener.user);
            others
                .chain([&listener.user])
                .for_each(|name| server.emit(&diary(name)));
            let [own, common] = [&diary(listener.user), A]
                .map(|uri| named_on(listener.route, listener.member, uri));
            loop {
                let key = listener.stream.key().await;
                if key == own {
                    break;
                }
                assert_eq!(key, common, "{} heard it", listener.user);
            }
        }
    }

    fn assert_no_credential_strayed(&self) {
        let credentials = |server: &Server| {
            let of = |request: &Arc<Request>| {
                ["authorization", "x-user", "x-watcher"]
                    .map(|name| request.header(name).map(str::to_owned))
            };
            Vec::from_iter(server.requests().iter().map(of))
        };
        for [token, user, watcher] in credentials(&self.docs) {
            assert!(token.is_none() && user.is_some() != watcher.is_some());
        }
        for [token, user, watcher] in credentials(&self.code) {
            assert!(user.is_none() && token.is_some() != watcher.is_some());
            assert!(token.is_none_or(|token| token.starts_with("Bearer for-")));
        }
        for seen in credentials(&self.wiki) {
            assert_eq!(seen, [Some("Bearer wiki".to_owned()), None, None]);
        }
    }
}

async fn play(seed: u64) {
    let world = World {
        issuer: Issuer::start(),
        provider: token_endpoint(3600),
        docs: personal_server(|request| request.header("x-user")),
        code: personal_server(|request| {
            request.header("authorization")?.strip_prefix("Bearer for-")
        }),
        wiki: Server::start(),
    };
    let gateway = launch().config(&world.config(100)).start().await;
    let (mut random, mut listeners) = (fastrand::Rng::with_seed(seed), Vec::<Listener>::new());
    for step in 0..STEPS {
        let (user, member) = (
            random.choice(NAMES).unwrap(),
            random.choice(["docs", "code"]).unwrap(),
        );
        let route = random.choice([member, "team"]).unwrap();
        let token = world.issuer.token(user, json!({"jti": step}));
        let at = |route: &str| gateway.client().at(&format!("/mcp/{route}")).bearer(&token);
        let assert_own = |result: &Value| {
            let owners = NAMES
                .into_iter()
                .filter(|name| result.to_string().contains(&format!("of_{name}")));
            assert_eq!(Vec::from_iter(owners), [user], "seed {seed}, step {step}");
        };
        match random.u8(..10) {
            0 | 1 => assert_own(at(route).call("tools/list", json!({})).await.result()),
            2 | 3 => assert_own(read(&at(route), &named_on(route, member, A)).await.result()),
            4 | 5 => {
                let uris = NAMES.map(diary).into_iter().chain([A.to_owned()]);
                let keys = Vec::from_iter(uris.map(|uri| named_on(route, member, &uri)));
                let stream = Resumable::listen(&at(route), &keys).await;
                listeners.push(Listener {
                    user,
                    route,
                    member,
                    stream,
                });
            }
            6 | 7 if !listeners.is_empty() => {
                let chosen = random.usize(..listeners.len());
                world.notify(&mut listeners[chosen..=chosen]).await;
                let listener = &mut listeners[chosen];
                let client = at(listener.route);
                if listener.user == user {
                    listener.stream = listener.stream.resume(&client).await;
                } else {
                    // The server does not grant the thief what the id names, so the stream ends at once.
                    let mut stolen =
                        Messages::of(Resumable::get(&client, listener.stream.event_id()).await);
                    while let Some(message) = stolen.next().await {
                        assert_eq!(message.get("method"), None, "seed {seed}");
                    }
                }
            }
            8 => gateway.reload(&world.config(101 + step)),
            _ => world.notify(&mut listeners).await,
        }
    }
    world.notify(&mut listeners).await;
    world.assert_no_credential_strayed();
}

#[tokio::test]
async fn no_user_gets_anothers_answer_or_notification_and_no_credential_strays() {
    for seed in 0..6 {
        play(seed).await;
    }
}
