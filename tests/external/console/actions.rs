//! Impatient input: double-clicks, slow and lost replies, two tabs, and machines that go away.
