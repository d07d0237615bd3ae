//! Publish and subscribe by key, within the process.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Mutex, PoisonError, Weak},
};

use tokio::sync::watch;

/// Unused entries are removed when the map has grown this far past twice its live size.
const SWEEP_SLACK: usize = 64;

/// A watch channel for each key, which exists only while someone holds it.
pub struct Topics<K, V>(Mutex<Map<K, V>>);

pub type Topic<V> = Arc<watch::Sender<V>>;

struct Map<K, V> {
    topics: HashMap<K, Weak<watch::Sender<V>>>,
    sweep_at: usize,
}

impl<K, V> Default for Topics<K, V> {
    fn default() -> Self {
        Self(Mutex::new(Map { topics: HashMap::new(), sweep_at: SWEEP_SLACK }))
    }
}

impl<K: Eq + Hash, V: Default> Topics<K, V> {
    pub fn get(&self, key: K) -> Topic<V> {
        let mut map = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if map.topics.len() >= map.sweep_at {
            map.topics.retain(|_, topic| topic.strong_count() > 0);
            map.sweep_at = 2 * map.topics.len() + SWEEP_SLACK;
        }
        let slot = map.topics.entry(key).or_default();
        let topic = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&topic);
        topic
    }

    /// The topics that someone holds.
    pub fn all(&self) -> Vec<Topic<V>> {
        let map = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        map.topics.values().filter_map(Weak::upgrade).collect()
    }
}
