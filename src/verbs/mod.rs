//! What can be asked of a machine. Each verb is declared once, and every door serves it alike.

mod jobs;
mod locks;
mod repos;

pub use locks::KeyedLocks;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
};

use ac_protocol::{Blob, ErrorCode, Fault};
use futures_util::{FutureExt, future::BoxFuture};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    config::Config,
    jobs::Jobs,
    journal::{Claim, Scope},
};

/// The verbs that this agent has.
#[derive(Default)]
pub struct Registry(RwLock<BTreeMap<String, Arc<Verb>>>);

/// One verb's declaration.
pub struct Verb {
    pub name: String,
    pub need: Need,
    pub replay: Replay,
    bind: Box<Bind>,
}

type Bind = dyn Fn(&[u8], Context) -> Result<Call, Fault> + Send + Sync;

/// What a caller must hold, in its grants and in the machine's policy.
pub enum Need {
    Capability(String),
    /// The input says which capability, and `offered` lists those that can be served.
    ByInput {
        offered: Vec<String>,
        choose: fn(&[u8]) -> Result<String, Fault>,
    },
    /// Nothing: the verb reaches only the caller's own jobs, and stopping them is always allowed.
    OwnJobs,
}

/// What happens when a request comes twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replay {
    /// It runs again, which does no harm.
    Safe,
    /// The gate records a receipt before it runs, and repeats its answer.
    Receipt,
    /// The verb admits a job, whose record and receipt are one transaction.
    Job,
}

/// What a verb works with.
pub struct Context {
    pub config: Arc<Config>,
    pub jobs: Jobs,
    pub scope: Scope,
    /// `None` when the machine's owner asks.
    pub claim: Option<Claim>,
}

/// A verb with its input accepted. Nothing has happened until it is polled.
pub type Call = BoxFuture<'static, Result<Blob, Fault>>;

impl Registry {
    pub fn built_in() -> Self {
        let registry = Self::default();
        for verb in repos::verbs().into_iter().chain(jobs::verbs()) {
            registry.add(verb).expect("built-in verbs have distinct names");
        }
        registry
    }

    /// Adds a verb, at any time, unless its name is taken.
    pub fn add(&self, verb: Verb) -> Result<(), Fault> {
        let mut verbs = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if verbs.contains_key(&verb.name) {
            return Err(Fault::new(
                ErrorCode::Conflict,
                format!("there is already a verb {}", verb.name),
            ));
        }
        verbs.insert(verb.name.clone(), Arc::new(verb));
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<Arc<Verb>, Fault> {
        self.verbs()
            .get(name)
            .cloned()
            .ok_or_else(|| Fault::new(ErrorCode::UnknownVerb, "no such verb"))
    }

    /// Every capability that some verb can serve, sorted.
    pub fn capabilities(&self) -> Vec<String> {
        let verbs = self.verbs();
        let named = verbs.values().flat_map(|verb| match &verb.need {
            Need::Capability(capability) => std::slice::from_ref(capability),
            Need::ByInput { offered, .. } => offered,
            Need::OwnJobs => &[],
        });
        named.cloned().collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn verbs(&self) -> RwLockReadGuard<'_, BTreeMap<String, Arc<Verb>>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Verb {
    /// Declares a verb. Its input is read from JSON, and its output becomes `{"ok": true, …}`.
    pub fn new<Input, Output, Run>(
        name: &str,
        need: Need,
        replay: Replay,
        run: impl Fn(Context, Input) -> Run + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned,
        Output: Serialize,
        Run: Future<Output = Result<Output, Fault>> + Send + 'static,
    {
        let bind = move |body: &[u8], context| {
            Ok(run(context, parse(body)?).map(|output| success(&output?)).boxed())
        };
        Self { name: name.to_owned(), need, replay, bind: Box::new(bind) }
    }

    /// The capability that a call with this input needs.
    pub fn capability(&self, body: &[u8]) -> Result<Option<String>, Fault> {
        match &self.need {
            Need::Capability(capability) => Ok(Some(capability.clone())),
            Need::ByInput { choose, .. } => choose(body).map(Some),
            Need::OwnJobs => Ok(None),
        }
    }

    pub fn bind(&self, body: &[u8], context: Context) -> Result<Call, Fault> {
        (self.bind)(body, context)
    }
}

/// The body of a successful answer.
pub fn success(output: &impl Serialize) -> Result<Blob, Fault> {
    #[derive(Serialize)]
    struct Success<T> {
        ok: bool,
        #[serde(flatten)]
        output: T,
    }
    let body = serde_json::to_vec(&Success { ok: true, output });
    body.map(Blob::from).map_err(|error| {
        Fault::new(ErrorCode::Internal, format!("cannot write the answer: {error}"))
    })
}

fn parse<Input: DeserializeOwned>(body: &[u8]) -> Result<Input, Fault> {
    serde_json::from_slice(body)
        .map_err(|error| Fault::new(ErrorCode::Invalid, format!("invalid input: {error}")))
}
