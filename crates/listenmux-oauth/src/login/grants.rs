//! A grant is one user's login for one client and one route. Its code and its tokens all name it, and end with it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use listenmux_auth::LoginTokens;
use listenmux_core::grant::{LONGEST_IDLE, Lineage, Verdict, least_recently_used};
use listenmux_runtime::{clock, excerpt, random};
use listenmux_wire::json::Object;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::issuer::{Issuer, Session};
use super::request::Request;
use super::user_grants::UserGrants;
use crate::digest;
use crate::failure::{Failure, Outcome};
use crate::news::Item;
use crate::shared::Shared;
use crate::vault::{Locked, Table, give_way, uninterrupted};

pub(crate) const TABLE: Table = "grants";
const CODE_PREFIX: &str = "lk1.";
const REFRESH_PREFIX: &str = "lf1.";
const CODE_LIFETIME: Duration = Duration::from_secs(60);
/// A webhook subscription outlives the token that made it by this much.
const SHORTEST_MEMORY: Duration = Duration::from_secs(3600);
/// How long a login tries to get into its user's list, while others of that user get there first.
const PATIENCE_WITH_LIST: Duration = Duration::from_secs(10);

/// Its times are since 1970.
#[derive(Serialize, Deserialize)]
struct Grant {
    /// The digest of the client's id.
    client: String,
    resource: String,
    session: Session,
    /// 0 until its code is redeemed.
    generation: u64,
    rotated_at: Duration,
    #[serde(default)]
    is_undelivered: bool,
    confirmed_at: Duration,
    /// When the last of its access tokens expires, at the latest.
    tokens_expire_at: Duration,
}

/// The part of a [`Grant`] that says whether it should make room. Its session may be large.
#[derive(Deserialize)]
struct LastUse {
    rotated_at: Duration,
    tokens_expire_at: Duration,
}

#[derive(Serialize, Deserialize)]
struct Code {
    grant: String,
    challenge: String,
    redirect_uri: String,
    expires_at: Duration,
}

/// Who asks at the token endpoint, and for what.
pub(super) struct Claimant {
    pub(super) client: String,
    pub(super) resource: Option<String>,
}

/// Tokens whose grant is stored. The request for them may have failed or gone meanwhile.
pub(super) struct Issued {
    tokens: Object,
    /// Why the provider could not be asked about their user, if it could not.
    pub(super) outage: Option<Failure>,
    grant: Locked<'static, Grant>,
}

impl Issued {
    /// For the request that answers with them. Only this makes the refresh token before them a replaced one.
    pub(super) fn deliver(self) -> Object {
        if self.grant.value.is_undelivered {
            // If this is not stored, the client's next refresh replaces both tokens.
            tokio::spawn(note_delivery(self.grant, clock::unix()));
        }
        self.tokens
    }
}

/// The grant was unlocked with its tokens, so another request may have had it since.
async fn note_delivery(mut grant: Locked<'static, Grant>, at: Duration) -> Result<(), Failure> {
    let delivered = grant.value.generation;
    loop {
        if grant.value.generation == delivered {
            let lineage = grant.value.lineage().delivered(at);
            grant.value.set_lineage(lineage);
        }
        if grant.unlock().await? {
            return Ok(());
        }
        grant = grant.lock_again().await?.ok_or_else(ended)?;
    }
}

pub(super) struct Grants {
    pub(super) shared: &'static Shared,
    pub(super) issuer: Issuer,
    pub(super) tokens: Arc<LoginTokens>,
    pub(super) lifetime: Duration,
    /// Keeps parallel logins from each reading and ending the same grants.
    pub(super) making_room: Mutex<()>,
}

fn ended() -> Failure {
    Failure::invalid_grant("this login has ended: log in again")
}

impl Grant {
    fn lineage(&self) -> Lineage {
        Lineage {
            generation: self.generation,
            rotated_at: self.rotated_at,
            is_undelivered: self.is_undelivered,
            confirmed_at: self.confirmed_at,
        }
    }

    fn set_lineage(&mut self, lineage: Lineage) {
        Lineage {
            generation: self.generation,
            rotated_at: self.rotated_at,
            is_undelivered: self.is_undelivered,
            confirmed_at: self.confirmed_at,
        } = lineage;
    }

    fn admits(&self, claimant: &Claimant) -> Result<(), Failure> {
        if self.client != claimant.client {
            return Err(Failure::invalid_grant("this was issued to another client"));
        }
        match claimant
            .resource
            .as_ref()
            .is_none_or(|resource| *resource == self.resource)
        {
            true => Ok(()),
            false => Err(Failure::rejected(
                "invalid_target",
                "this was issued for another resource",
            )),
        }
    }
}

impl Grants {
    /// Stores a new grant, and returns its code.
    pub(super) async fn begin(
        self: &Arc<Self>,
        request: &Request,
        session: Session,
    ) -> Result<String, Failure> {
        let (vault, now) = (&self.shared.vault, clock::unix());
        let grant = Grant {
            client: request.asker.client.clone(),
            resource: request.resource.clone(),
            session,
            generation: 0,
            rotated_at: now,
            is_undelivered: false,
            confirmed_at: now,
            tokens_expire_at: now,
        };
        let code = Code {
            grant: random::token(),
            challenge: request.challenge.clone(),
            redirect_uri: request.asker.redirect_uri.clone(),
            expires_at: now + CODE_LIFETIME,
        };
        let (grants, id) = (self.clone(), code.grant.clone());
        uninterrupted(async move { grants.store_new(&id, &grant).await }).await?;
        let sealed = vault
            .lasting_seal()
            .await?
            .encrypt(serde_json::to_vec(&code).unwrap_or_default(), CODE_PREFIX);
        Ok(format!("{CODE_PREFIX}{}", sealed.unwrap_or_default()))
    }

    /// The grant goes first, since a listed id without one counts as ended. If the process dies in between, nobody has its code.
    async fn store_new(&self, id: &str, grant: &Grant) -> Result<(), Failure> {
        let (vault, expires_at) = (&self.shared.vault, clock::unix() + 2 * CODE_LIFETIME);
        vault.put(TABLE, id, grant, Some(expires_at)).await?;
        let listed = self.add_to_list(&grant.session.sub, id).await;
        if listed.is_err() {
            vault.remove(TABLE, id).await?;
        }
        listed
    }

    async fn add_to_list(&self, sub: &str, id: &str) -> Result<(), Failure> {
        let (vault, mut began) = (&self.shared.vault, Instant::now());
        let user = &self.tokens.account_of(sub);
        while began.elapsed() < PATIENCE_WITH_LIST {
            let mut list = UserGrants::read(vault, user).await?;
            list.count_login()?;
            if list.is_full() {
                self.make_room(user, sub).await?;
                // That took the time of hundreds of reads, and was no wait for others. The hourly count bounds how often.
                began = Instant::now();
                continue;
            }
            list.ids.push(id.to_owned());
            if list.store(vault, user).await? {
                return Ok(());
            }
            give_way(began).await;
        }
        Err(Failure::too_many_logins("at once"))
    }

    /// The grants end before they leave the list, so the next login finishes what a dead process began.
    async fn make_room(&self, user: &str, sub: &str) -> Result<(), Failure> {
        let (vault, _turn) = (&self.shared.vault, self.making_room.lock().await);
        let mut list = UserGrants::read(vault, user).await?;
        if !list.is_full() {
            return Ok(());
        }
        let living = list.keep_living::<LastUse>(vault, TABLE).await?;
        let ending = least_recently_used(living, |(_, last)| last.rotated_at);
        let ending = (ending.iter()).map(|(id, last)| (id.as_str(), last.tokens_expire_at));
        let ending = Vec::from_iter(ending);
        self.end_all(&ending).await?;
        if !ending.is_empty() {
            let (sub, count) = (excerpt(sub), ending.len());
            tracing::info!(target: "audit", sub, count, "logins ended to make room");
        }
        list.ids
            .retain(|id| ending.iter().all(|(ended, _)| ended != id));
        // Nothing is added to a full list, so whoever has changed it has made room too.
        list.store(vault, user).await.map(drop)
    }

    /// A code that comes again ends its grant, but only with the verifier: whoever has merely seen it can do no harm.
    pub(super) async fn redeem(
        &self,
        code: &str,
        verifier: &str,
        redirect_uri: Option<&str>,
        claimant: &Claimant,
    ) -> Result<Issued, Failure> {
        let seal = self.shared.vault.lasting_seal().await?;
        let plain = code
            .strip_prefix(CODE_PREFIX)
            .and_then(|sealed| seal.decrypt(sealed, CODE_PREFIX));
        let code: Option<Code> = plain.and_then(|plain| serde_json::from_slice(&plain).ok());
        let code = code.ok_or_else(|| Failure::invalid_grant("the code is not valid"))?;
        if digest::of(verifier) != code.challenge
            || redirect_uri.is_some_and(|uri| uri != code.redirect_uri)
        {
            return Err(Failure::invalid_grant(
                "code_verifier or redirect_uri is not that of the request",
            ));
        }
        let mut grant = self.lock_for(&code.grant, claimant).await?;
        if grant.value.generation > 0 {
            return self
                .end_for(&code.grant, &grant.value, reused("a code"))
                .await;
        }
        if code.expires_at < clock::unix() {
            grant.remove().await?;
            return Err(Failure::invalid_grant("the code has expired"));
        }
        grant.value.generation = 1;
        self.issue(&code.grant, grant).await
    }

    pub(super) async fn refresh(
        &self,
        token: &str,
        claimant: &Claimant,
    ) -> Result<Issued, Failure> {
        let parts = self.open_refresh_token(token).await?;
        let (id, presented) =
            parts.ok_or_else(|| Failure::invalid_grant("the refresh token is not valid"))?;
        let mut grant = self.lock_for(&id, claimant).await?;
        match grant.value.lineage().judge(presented, clock::unix()) {
            Verdict::Rotate => {}
            Verdict::Repeat => return self.issue(&id, grant).await,
            Verdict::Reused => {
                return self
                    .end_for(&id, &grant.value, reused("a refresh token"))
                    .await;
            }
        }
        let outage = match self.confirm(&mut grant).await {
            Err(refusal) if refusal.outcome == Outcome::ProviderRefused => {
                return self.end_for(&id, &grant.value, refusal).await;
            }
            Err(failure) if failure.outcome != Outcome::ProviderDown => return Err(failure),
            confirmed => confirmed.err(),
        };
        let Some(lineage) =
            grant
                .value
                .lineage()
                .rotated(presented, outage.is_none(), clock::unix())
        else {
            // The grant stays, and works again when the provider does.
            grant.release().await?;
            return Err(outage.unwrap_or_else(ended));
        };
        grant.value.set_lineage(lineage);
        let issued = self.issue(&id, grant).await?;
        Ok(Issued { outage, ..issued })
    }

    /// Asks the provider whether the user may go on.
    async fn confirm(&self, grant: &mut Locked<'_, Grant>) -> Result<(), Failure> {
        let renewed = self.issuer.renew(&mut grant.value.session).await?;
        if renewed.is_some() && !grant.save().await? {
            return Err(ended());
        }
        self.issuer
            .update_claims(&mut grant.value.session, renewed.as_ref())
            .await
    }

    /// A token that is not valid, or is another client's, changes nothing (RFC 7009).
    pub(super) async fn revoke(&self, token: &str, client: &str) -> Result<(), Failure> {
        let of_refresh_token = self.open_refresh_token(token).await?.map(|(id, _)| id);
        let Some(id) = of_refresh_token.or_else(|| self.tokens.grant_of(token)) else {
            return Ok(());
        };
        match self.shared.vault.get::<Grant>(TABLE, &id).await? {
            Some(grant) if grant.client == client => self.end(&id, &grant).await,
            _ => Ok(()),
        }
    }

    async fn lock_for(
        &self,
        id: &str,
        claimant: &Claimant,
    ) -> Result<Locked<'static, Grant>, Failure> {
        let grant = self
            .shared
            .vault
            .lock::<Grant>(TABLE, id)
            .await?
            .ok_or_else(ended)?;
        let admitted = match grant.value.session.issuer == self.issuer.config.issuer {
            true => grant.value.admits(claimant),
            false => Err(ended()),
        };
        if let Err(refusal) = admitted {
            grant.release().await?;
            return Err(refusal);
        }
        Ok(grant)
    }

    /// The grant, and the token's generation.
    async fn open_refresh_token(&self, token: &str) -> Result<Option<(String, u64)>, Failure> {
        let seal = self.shared.vault.lasting_seal().await?;
        let opened = token
            .strip_prefix(REFRESH_PREFIX)
            .and_then(|sealed| seal.open(sealed, REFRESH_PREFIX));
        let parts = opened.and_then(|opened| opened.split_once('.'));
        Ok(parts.and_then(|(id, generation)| Some((id.to_owned(), generation.parse().ok()?))))
    }

    /// Stores the grant, and then gives out its tokens.
    async fn issue(&self, id: &str, mut grant: Locked<'static, Grant>) -> Result<Issued, Failure> {
        let (seal, now) = (self.shared.vault.lasting_seal().await?, clock::unix());
        let Grant {
            resource,
            session,
            generation,
            tokens_expire_at,
            ..
        } = &mut grant.value;
        *tokens_expire_at = (now + self.lifetime).max(*tokens_expire_at);
        let refresh_token = seal
            .close(&format!("{id}.{generation}"), REFRESH_PREFIX)
            .unwrap_or_default();
        let tokens = Object::default()
            .with(
                "access_token",
                self.tokens
                    .issue(session.claims(), id, resource, now + self.lifetime),
            )
            .with("token_type", "Bearer")
            .with("expires_in", self.lifetime.as_secs())
            .with("refresh_token", format!("{REFRESH_PREFIX}{refresh_token}"));
        grant.expires_at = Some(now + LONGEST_IDLE);
        match grant.unlock().await? {
            true => Ok(Issued {
                tokens,
                outage: None,
                grant,
            }),
            false => Err(ended()),
        }
    }

    async fn end(&self, id: &str, grant: &Grant) -> Result<(), Failure> {
        self.end_all(&[(id, grant.tokens_expire_at)]).await
    }

    /// Takes each grant's id and when its tokens expire. The news goes first, so that no token outlives a grant that is gone.
    async fn end_all(&self, grants: &[(&str, Duration)]) -> Result<(), Failure> {
        let Shared { vault, news, .. } = self.shared;
        let (mut items, mut removals) = (Vec::new(), Vec::new());
        for &(id, tokens_expire_at) in grants {
            // A refresh may be under way on another replica.
            let until = (clock::unix() + self.lifetime).max(tokens_expire_at) + SHORTEST_MEMORY;
            let grant = id.to_owned();
            items.push((Item::GrantEnded { grant, until }, until));
            removals.push((id.to_owned(), None));
        }
        news.announce_all(vault, items).await?;
        Ok(vault.state()?.write(TABLE, removals).await?)
    }

    async fn end_for(&self, id: &str, grant: &Grant, reason: Failure) -> Result<Issued, Failure> {
        self.end(id, grant).await?;
        Err(reason)
    }
}

fn reused(what: &str) -> Failure {
    Failure::invalid_grant(format!("{what} was used twice, so its login has ended"))
        .counted_as(Outcome::Reused)
}
