//! A job on Windows cannot have a terminal, so there is no value of this type.

use std::{future::Ready, io, process::Command};

use ac_protocol::channel::TerminalSize;

pub enum Pty {}

pub type PendingPty = Pty;

impl Pty {
    pub fn for_command(_: &mut Command, _: TerminalSize) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn for_helper(_: &mut Command) -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn wait(self) -> io::Result<Self> {
        match self {}
    }

    pub fn read(&self, _: &mut [u8]) -> Ready<io::Result<usize>> {
        match *self {}
    }

    pub fn read_now(&self, _: &mut [u8]) -> usize {
        match *self {}
    }

    pub fn write(&self, _: &[u8]) -> Ready<io::Result<usize>> {
        match *self {}
    }

    pub fn resize(&self, _: TerminalSize) -> io::Result<()> {
        match *self {}
    }
}
