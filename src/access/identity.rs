//! From a token to a login, which holds until its token or its user is revoked, expires or changes.

use std::{
    net::IpAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use foldhash::HashMap;
use moka::future::Cache;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::issuers::{Issuers, VerifiedClaims};
use crate::{
    model::{
        Code, Error, Result,
        user::{ISSUED, Identity, User, has_passed, token_hash},
    },
    store::Store,
};

/// The token of the admin that only `dev` has.
pub const DEMO_TOKEN: &str = "tok_demo_123";
const DEMO_USER: &str = "user-001";
/// Long enough that a crowd of agents with one token costs few look-ups.
const REMEMBERED: Duration = Duration::from_secs(2);
const REVIEWED_AT_ONCE: usize = 500;
/// From then on, each bad token from an address waits twice as long for its refusal.
const FREE_FAILURES: u32 = 5;
const FIRST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(3);

pub struct Login {
    pub identity: Arc<Identity>,
    pub revoked: CancellationToken,
    /// `None` for one that cannot be revoked.
    proof: Option<Proof>,
}

enum Proof {
    Stored(String),
    Issued(VerifiedClaims),
}

pub struct Tokens {
    store: Arc<dyn Store>,
    issuers: Issuers,
    demo: Option<Arc<Login>>,
    recent: Cache<String, Arc<Login>>,
    failures: Cache<IpAddr, Arc<AtomicU32>>,
    in_use: Mutex<Vec<Weak<Login>>>,
}

fn login(identity: Identity, proof: Option<Proof>) -> Arc<Login> {
    Arc::new(Login { identity: identity.into(), revoked: CancellationToken::new(), proof })
}

pub fn revoked() -> Error {
    Code::Unauthorized.because("the token or its user has been revoked, has expired or has changed")
}

impl Proof {
    /// Whom it proves now, given the stored users that it may concern.
    fn judge(&self, users: &[User]) -> Result<Identity> {
        match (self, users) {
            (Self::Issued(claims), _) if has_passed(Some(claims.until)) => Err(revoked()),
            (Self::Issued(claims), []) => Ok(claims.identity.clone()),
            (Self::Issued(VerifiedClaims { identity, .. }), [user]) if user.may_sign_in() => Ok(Identity {
                admin: identity.admin || user.admin,
                groups: [&identity.groups[..], &user.groups].concat().into(),
                ..identity.clone()
            }),
            (Self::Issued(_), _) => Err(revoked()),
            (Self::Stored(token), [user]) if user.may_sign_in() && !user.id.as_str().starts_with(ISSUED) => {
                let hash = token_hash(token);
                let is_valid = user.tokens.iter().any(|token| token.hash == hash && !has_passed(token.expires_at));
                is_valid
                    .then(|| user.identity())
                    .ok_or_else(|| Code::Unauthorized.because("the token has expired or been revoked"))
            }
            (Self::Stored(_), _) => Err(Code::Unauthorized.because("the token is not that of exactly one active user")),
        }
    }
}

impl Tokens {
    pub(super) fn new(store: Arc<dyn Store>, issuers: Issuers, demo_user: bool) -> Self {
        let demo = DEMO_USER.parse().ok().filter(|_| demo_user);
        Self {
            store,
            issuers,
            demo: demo.map(|user| login(Identity { admin: true, ..Identity::of(user) }, None)),
            recent: Cache::builder().max_capacity(100_000).time_to_live(REMEMBERED).build(),
            failures: Cache::builder().max_capacity(100_000).time_to_idle(Duration::from_mins(1)).build(),
            in_use: Mutex::default(),
        }
    }

    pub(super) async fn identify(&self, token: &str) -> Result<Arc<Login>> {
        if let Some(demo) = self.demo.as_ref().filter(|_| token == DEMO_TOKEN) {
            return Ok(demo.clone());
        }
        let look_up = async {
            let proof =
                self.issuers.verify(token).await?.map_or_else(|| Proof::Stored(token.to_owned()), Proof::Issued);
            let login = login(self.prove(&proof).await?, Some(proof));
            self.in_use.lock().push(Arc::downgrade(&login));
            Ok(login)
        };
        // Boxed, since few calls get this far and every request would otherwise carry it.
        self.recent
            .try_get_with(token_hash(token), async { Box::pin(look_up).await })
            .await
            .map_err(Arc::unwrap_or_clone)
    }

    async fn prove(&self, proof: &Proof) -> Result<Identity> {
        proof.judge(&match proof {
            // It would match every user with an empty field.
            Proof::Stored(token) if token.is_empty() => Vec::new(),
            Proof::Stored(token) => self.store.users_with_token(token, &token_hash(token)).await?,
            Proof::Issued(claims) => self.store.users(Some(std::slice::from_ref(&claims.identity.user))).await?,
        })
    }

    /// Only refusals wait, so a good token from behind the same proxy is never held up.
    pub(super) async fn slow_down(&self, from: IpAddr) {
        let failures = self.failures.entry(from).or_default().await.into_value().fetch_add(1, Relaxed);
        if let Some(excess) = failures.checked_sub(FREE_FAILURES) {
            tokio::time::sleep(LONGEST_DELAY.min(FIRST_DELAY * 2_u32.pow(excess.min(10)))).await;
        }
    }

    /// Revokes the logins that no longer hold, and returns them. While the store is away, only an issuer's expire.
    pub(super) async fn review(&self) -> Vec<Arc<Login>> {
        let passes: Vec<_> = {
            let mut in_use = self.in_use.lock();
            in_use.retain(|login| login.upgrade().is_some_and(|login| !login.revoked.is_cancelled()));
            in_use.iter().filter_map(Weak::upgrade).collect()
        };
        let mut revoked = Vec::new();
        for some in passes.chunks(REVIEWED_AT_ONCE) {
            let ids: Vec<_> = some.iter().map(|login| login.identity.user.clone()).collect();
            let stored = self.store.users(Some(&ids)).await;
            let (is_away, mut users) = (stored.is_err(), HashMap::<_, Vec<_>>::default());
            stored.into_iter().flatten().for_each(|user| users.entry(user.id.clone()).or_default().push(user));
            for (login, proof) in some.iter().filter_map(|login| Some((login, login.proof.as_ref()?))) {
                let holds = |proved: Result<Identity>| {
                    proved.map_or_else(|error| error.code == Code::Unavailable, |now| now == *login.identity)
                };
                let still_holds = match proof {
                    Proof::Issued(claims) if is_away => !has_passed(Some(claims.until)),
                    _ if is_away || holds(proof.judge(users.get(&login.identity.user).map_or(&[], Vec::as_slice))) => {
                        true
                    }
                    // Another application may store ids in a form by which they cannot be looked up.
                    _ => holds(self.prove(proof).await),
                };
                if !still_holds {
                    login.revoked.cancel();
                    revoked.push(login.clone());
                }
            }
        }
        if !revoked.is_empty() {
            self.recent.invalidate_all();
        }
        revoked
    }
}
