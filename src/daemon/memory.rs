//! Lets named agents use the extensions that are memory services, with neither knowing the other.

use std::time::Duration;

use ac_config::Config;
use ac_extensions::{Extensions, Hook};
use ac_named_agents::{MemoryAnswers, MemoryServices};
use futures_util::FutureExt;
use serde_json::{Map, Value};

pub struct MemoryExtensions(pub Extensions);

impl MemoryServices for MemoryExtensions {
    fn recall<'a>(
        &'a self,
        config: &'a Config,
        arguments: Map<String, Value>,
        timeout: Duration,
    ) -> MemoryAnswers<'a> {
        self.0.hook(Hook::Recall, config, arguments, timeout).boxed()
    }

    fn capture<'a>(
        &'a self,
        config: &'a Config,
        arguments: Map<String, Value>,
        timeout: Duration,
    ) -> MemoryAnswers<'a> {
        self.0.hook(Hook::Capture, config, arguments, timeout).boxed()
    }
}
