//! Remembers recent actions' replies by their idempotency keys.
//!
//! They are kept in memory only, since a reply can hold a new token's secret. After a restart, a
//! repeated verb is still recognised by its id, and any other action by its stale version or its name.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use ac_os::token::TokenHash;
use ac_protocol::Id;
use tokio::sync::OnceCell;

use super::Reply;

const MAX_REPLIES: usize = 4096;
const LIFETIME: Duration = Duration::from_secs(3600);

/// A key counts only for the token that used it, so nobody can read another's reply.
type Key = (TokenHash, Id);

#[derive(Default)]
pub struct Replies(Mutex<Recent>);

#[derive(Default)]
struct Recent {
    slots: HashMap<Key, Arc<OnceCell<Reply>>>,
    oldest_first: VecDeque<(Instant, Key)>,
}

impl Replies {
    /// The place for an action's reply, which the first request with its key fills.
    pub fn slot(&self, token: TokenHash, key: Id) -> Arc<OnceCell<Reply>> {
        let mut recent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Recent { slots, oldest_first } = &mut *recent;
        while let Some((at, old)) = oldest_first.front()
            && (at.elapsed() > LIFETIME || slots.len() >= MAX_REPLIES)
        {
            slots.remove(old);
            oldest_first.pop_front();
        }
        let add = |key: &Key| {
            oldest_first.push_back((Instant::now(), key.clone()));
            Arc::default()
        };
        slots.entry((token, key)).or_insert_with_key(add).clone()
    }
}
