//! Packages and services.
