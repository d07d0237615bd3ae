//! The toolbox, called over the socket.

mod files;
mod git;
mod host;
mod shell;
mod sqlite;
