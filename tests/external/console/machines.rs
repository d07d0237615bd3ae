//! The pages of machines, their access and runs on many of them.
