/// Lets the verbs add to a job at its launch, and hear of its end.
pub trait Outfitter: Send + Sync {}
