//! Logins that are made, refreshed, revoked and abandoned, and whose tokens expire.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};

use crate::{
    client::{Endpoint, Stream, calls::Call},
    login::{Client, Login, Tokens},
    mcp::Key,
};

pub const TOKEN_LIFETIME: Duration = Duration::from_secs(10);
/// One is refreshed in each step, so each token expires before its successor comes.
const USERS: usize = 20;
const STEPS_PER_NEW_LOGIN: usize = 3;

/// A row that outlives its client. No setting shortens these times, and all exceed a soak of the usual length.
#[derive(Clone, Copy)]
struct Remnant {
    lifetime: Duration,
    /// Its room in the file, with its share of a page's free space.
    bytes: usize,
}

const LONGEST_BETWEEN_SWEEPS: Duration = Duration::from_secs(1800);
const ABANDONED_LOGIN: Remnant = Remnant {
    lifetime: Duration::from_secs(30 * 86_400),
    bytes: 1400,
};
const UNREDEEMED_CODE: Remnant = Remnant {
    lifetime: Duration::from_secs(120),
    bytes: 1400,
};
const NEWS_OF_REVOCATION: Remnant = Remnant {
    lifetime: TOKEN_LIFETIME.saturating_add(Duration::from_secs(3600)),
    bytes: 400,
};
/// Each login here is a new user's, and so has a list to itself.
const LIST_OF_LOGINS: Remnant = Remnant {
    lifetime: Duration::from_secs(30 * 86_400),
    bytes: 400,
};

struct User {
    client: Client,
    tokens: Tokens,
    issued_at: Instant,
    /// The gateway ends it when its token expires.
    _stream: Stream,
}

pub struct Logins<'a> {
    login: &'a Login,
    endpoint: Endpoint,
    /// The first is the next to be refreshed or replaced.
    users: VecDeque<User>,
    remnants: Vec<(Instant, Remnant)>,
    steps: usize,
    replaced: usize,
}

impl<'a> Logins<'a> {
    pub async fn start(endpoint: &Endpoint, login: &'a Login) -> Result<Self> {
        let mut logins = Self {
            login,
            endpoint: endpoint.clone(),
            users: VecDeque::new(),
            remnants: Vec::new(),
            steps: 0,
            replaced: 0,
        };
        for _ in 0..USERS {
            logins.add_user().await?;
            // An address may register 20 clients a second.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(logins)
    }

    pub async fn step(&mut self) -> Result<()> {
        self.steps += 1;
        self.refresh_one().await?;
        let mut undecided = self.register().await?;
        undecided.open_consent_page().await?;
        undecided.go_to_provider().await?;
        if !self.steps.is_multiple_of(STEPS_PER_NEW_LOGIN) {
            return Ok(());
        }
        let remnant = match self.steps / STEPS_PER_NEW_LOGIN % 4 {
            0 => {
                self.register().await?.get_code().await?;
                UNREDEEMED_CODE
            }
            1 => {
                self.replace_one().await?;
                ABANDONED_LOGIN
            }
            _ => {
                let mut user = self.replace_one().await?;
                self.revoke(&mut user).await?;
                NEWS_OF_REVOCATION
            }
        };
        self.remnants.push((Instant::now(), remnant));
        self.remnants.push((Instant::now(), LIST_OF_LOGINS));
        Ok(())
    }

    async fn register(&self) -> Result<Client> {
        self.login.register(self.endpoint.address).await
    }

    async fn add_user(&mut self) -> Result<()> {
        let mut client = self.register().await?;
        let tokens = client.log_in().await?;
        self.use_tokens(client, tokens).await
    }

    async fn use_tokens(&mut self, client: Client, tokens: Tokens) -> Result<()> {
        let (issued_at, as_user) = (Instant::now(), self.with(&tokens));
        Call::echo(&as_user, "echo", 1).await?.send().await?;
        self.users.push_back(User {
            client,
            tokens,
            issued_at,
            _stream: Stream::listen(&as_user, vec![Key::Prompts]).await?,
        });
        Ok(())
    }

    async fn refresh_one(&mut self) -> Result<()> {
        let mut user = self.users.pop_front().context("no user")?;
        if user.issued_at.elapsed() > TOKEN_LIFETIME + Duration::from_secs(1) {
            self.ensure_refused(&user.tokens, "an expired").await?;
        }
        let tokens = user.client.refresh(&user.tokens).await?;
        self.use_tokens(user.client, tokens).await
    }

    /// Returns the user who made way.
    async fn replace_one(&mut self) -> Result<User> {
        self.add_user().await?;
        self.replaced += 1;
        self.users.pop_front().context("no user")
    }

    /// It takes a fresh token to tell a revocation from an expiry.
    async fn revoke(&self, user: &mut User) -> Result<()> {
        let tokens = user.client.refresh(&user.tokens).await?;
        user.client.revoke(&tokens).await?;
        self.ensure_refused(&tokens, "a revoked").await
    }

    async fn ensure_refused(&self, tokens: &Tokens, what: &str) -> Result<()> {
        let mut call = Call::echo(&self.with(tokens), "echo", 1).await?;
        let is_refused = call.is_refused_with(401).await;
        ensure!(is_refused, "{what} token did not get 401");
        Ok(())
    }

    fn with(&self, tokens: &Tokens) -> Endpoint {
        Endpoint {
            bearer: Some(tokens.access_token.clone()),
            ..self.endpoint.clone()
        }
    }

    pub fn retained_bytes(&self) -> f64 {
        (self.remnants.iter())
            .filter(|(since, remnant)| since.elapsed() < remnant.lifetime + LONGEST_BETWEEN_SWEEPS)
            .map(|(_, remnant)| remnant.bytes)
            .sum::<usize>() as f64
    }

    pub fn summary(&self) -> String {
        let (logins, steps) = (USERS + self.replaced, self.steps);
        format!("{logins} logins, and {steps} each of refreshes and unfinished logins")
    }
}
