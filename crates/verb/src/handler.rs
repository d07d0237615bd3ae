//! From a request's bytes to a call of its verb, and what that call gives.

use std::sync::Arc;

use ac_protocol::{Blob, Fault, job::JobAnswer};
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{NewJob, Requirement, Verb, json::check_object, success};

/// A verb with its input accepted. Nothing happens until it is polled.
pub type Call = BoxFuture<'static, Result<Outcome, Fault>>;

/// What a successful call gives the dispatcher.
pub enum Outcome {
    /// The body of the answer.
    Answer(Blob),
    /// A job to admit. The verb's [`JobReply`](crate::JobReply) then makes the answer.
    Job(Box<NewJob>),
}

/// What a verb's function may return: anything that serializes, or a [`NewJob`].
pub trait Output {
    /// The type that describes the answer in the reference.
    type Answer: JsonSchema;

    fn into_outcome(self) -> Result<Outcome, Fault>;
}

impl<T: Serialize + JsonSchema> Output for T {
    type Answer = T;

    fn into_outcome(self) -> Result<Outcome, Fault> {
        success(&self).map(Outcome::Answer)
    }
}

impl Output for NewJob {
    type Answer = JobAnswer;

    fn into_outcome(self) -> Result<Outcome, Fault> {
        Ok(Outcome::Job(self.into()))
    }
}

/// The input of a verb that takes nothing, and ignores any field.
#[derive(Deserialize, JsonSchema)]
pub struct NoInput {}

/// The input of a tool that takes nothing, and refuses any field.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoArguments {}

/// One request's input for a verb. It is parsed when it is first needed, and only once.
pub struct Input<C> {
    verb: Arc<Verb<C>>,
    body: Blob,
    parsed: Option<Parsed<C>>,
}

/// Parses a body into the verb's own input type.
pub(crate) type Handler<C> = dyn Fn(&[u8], &C) -> Parsed<C> + Send + Sync;

/// A parsed input, with its type hidden in the two things that can be done with it.
pub(crate) struct Parsed<C> {
    /// For [`Requirement::ByInput`].
    pub capability: Option<BoxFuture<'static, Result<String, Fault>>>,
    /// It fails if the input was invalid.
    pub run: Box<dyn FnOnce(C) -> Result<Call, Fault> + Send>,
}

/// What a verb chooses its capability by. The input may be invalid, since a caller that lacks
/// the capability is told that first.
pub struct Given<'a, T> {
    pub(crate) body: &'a [u8],
    pub(crate) input: &'a Result<T, Fault>,
}

impl<T> Given<'_, T> {
    /// The whole input, as the verb will get it.
    pub fn whole(&self) -> Result<&T, Fault> {
        self.input.as_ref().map_err(Fault::clone)
    }

    /// Only the fields of `Part`, whatever is wrong with the others.
    pub fn part<Part: serde::de::DeserializeOwned>(&self) -> Result<Part, Fault> {
        crate::parse(self.body)
    }
}

impl<C: 'static> Input<C> {
    pub fn new(verb: Arc<Verb<C>>, body: Blob) -> Self {
        Self { verb, body, parsed: None }
    }

    /// Works out the capability that this call needs, if it needs one.
    pub async fn capability(&mut self, context: &C) -> Result<Option<String>, Fault> {
        match &self.verb.need {
            Requirement::Capability(capability) => Ok(Some(capability.clone())),
            Requirement::OwnJobs | Requirement::Console | Requirement::Owner => Ok(None),
            Requirement::ByInput { .. } => {
                let parsed = self.parse(context);
                let choice = self.parsed.insert(parsed).capability.take();
                choice.expect("`Verb::by_input` gives each such verb a choice").await.map(Some)
            }
        }
    }

    /// Accepts the input, and gives the call to make.
    pub fn bind(mut self, context: C) -> Result<Call, Fault> {
        // A caller counts on each field that it gives, so with side effects an unknown one is refused.
        if self.verb.has_side_effects() {
            check_object(&self.body)?;
            self.verb.full_input.as_ref().unwrap_or(&self.verb.input).check(&self.body)?;
        }
        let parsed = self.parsed.take().unwrap_or_else(|| self.parse(&context));
        (parsed.run)(context)
    }

    fn parse(&self, context: &C) -> Parsed<C> {
        (self.verb.handler)(&self.body, context)
    }
}
