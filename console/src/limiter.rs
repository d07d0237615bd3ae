use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

const WINDOW: Duration = Duration::from_secs(60);
/// Past this many keys in one window, new ones are refused.
const MAX_KEYS: usize = 10_000;

/// Allows each key a number of attempts a minute.
pub struct Limiter<K> {
    per_minute: u32,
    window: Mutex<(Instant, HashMap<K, u32>)>,
}

impl<K: Eq + Hash> Limiter<K> {
    pub fn new(per_minute: u32) -> Self {
        Self { per_minute, window: Mutex::new((Instant::now(), HashMap::new())) }
    }

    /// Counts an attempt, unless it is one too many.
    pub fn admit(&self, key: K, now: Instant) -> bool {
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        if now.duration_since(window.0) >= WINDOW {
            *window = (now, HashMap::new());
        }
        let attempts = window.1.get(&key).copied();
        let admitted =
            attempts.map_or(window.1.len() < MAX_KEYS, |attempts| attempts < self.per_minute);
        if admitted {
            window.1.insert(key, attempts.unwrap_or(0) + 1);
        }
        admitted
    }

    /// Takes back an attempt that turned out to be honest.
    pub fn refund(&self, key: &K) {
        if let Some(attempts) =
            self.window.lock().unwrap_or_else(PoisonError::into_inner).1.get_mut(key)
        {
            *attempts = attempts.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_key_has_its_own_allowance_which_returns_after_a_minute() {
        let (limiter, now) = (Limiter::new(2), Instant::now());
        assert_eq!(
            ["a", "a", "a", "b"].map(|key| limiter.admit(key, now)),
            [true, true, false, true]
        );
        limiter.refund(&"a");
        assert_eq!([now, now, now + WINDOW].map(|at| limiter.admit("a", at)), [true, false, true]);
    }
}
