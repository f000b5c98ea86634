//! From a token to a user, and making both.

use std::{sync::Arc, time::Duration};

use moka::future::Cache;

use crate::{
    model::{
        Code, Result, UserId, limits,
        user::{Identity, User, token_hash},
    },
    store::Store,
};

/// The token of the admin that only `dev` has.
pub const DEMO_TOKEN: &str = "tok_demo_123";
const LENT: &str = "lent_";
const DEMO_USER: &str = "user-001";
/// Long enough that a crowd of agents with one token costs few look-ups.
const REMEMBERED: Duration = Duration::from_secs(2);

pub struct Tokens {
    store: Arc<dyn Store>,
    demo: Option<Arc<Identity>>,
    recent: Cache<String, Arc<Identity>>,
    lent: Cache<String, Arc<Identity>>,
}

impl Tokens {
    pub(super) fn new(store: Arc<dyn Store>, demo_user: bool) -> Self {
        let demo = DEMO_USER.parse().ok().filter(|_| demo_user).map(|user| Arc::new(Identity { user, admin: true }));
        Self {
            store,
            demo,
            lent: Cache::builder().time_to_live(limits::HANDSHAKE).build(),
            recent: Cache::builder().max_capacity(100_000).time_to_live(REMEMBERED).build(),
        }
    }

    /// A token with which a part of this node can open one socket to it, as `user`.
    pub async fn lend(&self, user: &UserId) -> String {
        let token = new_token(LENT);
        self.lent.insert(token.clone(), Arc::new(Identity { user: user.clone(), admin: false })).await;
        token
    }

    pub async fn identify(&self, token: &str) -> Result<Arc<Identity>> {
        if let Some(demo) = self.demo.as_ref().filter(|_| token == DEMO_TOKEN) {
            return Ok(demo.clone());
        }
        if token.starts_with(LENT)
            && let Some(lent) = self.lent.remove(token).await
        {
            return Ok(lent);
        }
        let hash = token_hash(token);
        let look_up = async {
            // An empty token would match every user with an empty field.
            let users = if token.is_empty() { Vec::new() } else { self.store.users_with_token(token, &hash).await? };
            match &users[..] {
                [user] if user.active => Ok(Arc::new(Identity { user: user.id.clone(), admin: user.admin })),
                _ => Err(Code::Unauthorized.because("the token is not that of exactly one active user")),
            }
        };
        self.recent.try_get_with_by_ref(&hash, look_up).await.map_err(Arc::unwrap_or_clone)
    }
}

fn new_token(prefix: &str) -> String {
    format!("{prefix}{}", hex::encode(rand::random::<[u8; 24]>()))
}

/// Adds a user, and returns the token, of which only a hash is stored.
pub async fn add_user(store: &dyn Store, user: &User) -> Result<String> {
    let token = new_token("a2a_");
    if store.add_user(user, &token_hash(&token)).await? {
        Ok(token)
    } else {
        Err(Code::InvalidCommand.because(format!("user `{}` exists already", user.id)))
    }
}
