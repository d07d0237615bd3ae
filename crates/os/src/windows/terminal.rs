use std::{io, os::windows::io::AsRawHandle, ptr, time::Duration};

use winapi_util::{HandleRef, console, file};
use windows_sys::Win32::{
    Foundation::CloseHandle,
    System::Console::{
        DISABLE_NEWLINE_AUTO_RETURN, ENABLE_VIRTUAL_TERMINAL_INPUT,
        ENABLE_VIRTUAL_TERMINAL_PROCESSING, STD_OUTPUT_HANDLE, SetStdHandle,
    },
};

/// Windows reports a new size only among the keys, so the size is looked at this often.
const RESIZE_INTERVAL: Duration = Duration::from_millis(250);

/// Dropping it restores the console's modes.
pub struct SavedMode {
    input: u32,
    output: Option<u32>,
}

pub struct Resizes(tokio::time::Interval);

/// A console that closes is among the stop signals.
pub struct Hangups;

pub fn enter_raw_mode() -> io::Result<SavedMode> {
    let (input, output) = (HandleRef::stdin(), HandleRef::stdout());
    let saved = SavedMode { input: console::mode(&input)?, output: console::mode(&output).ok() };
    console::set_mode(&input, ENABLE_VIRTUAL_TERMINAL_INPUT)?;
    if let Some(mode) = saved.output {
        let added = ENABLE_VIRTUAL_TERMINAL_PROCESSING | DISABLE_NEWLINE_AUTO_RETURN;
        console::set_mode(&output, mode | added)?;
    }
    Ok(saved)
}

impl Drop for SavedMode {
    fn drop(&mut self) {
        let _ = console::set_mode(HandleRef::stdin(), self.input);
        let _ = self.output.map(|mode| console::set_mode(HandleRef::stdout(), mode));
    }
}

impl Resizes {
    pub fn listen() -> io::Result<Self> {
        Ok(Self(tokio::time::interval(RESIZE_INTERVAL)))
    }

    pub async fn recv(&mut self) {
        self.0.tick().await;
    }
}

impl Hangups {
    pub fn listen() -> io::Result<Self> {
        Ok(Self)
    }

    pub async fn recv(&mut self) {
        std::future::pending().await
    }
}

pub fn has_piped_input() -> bool {
    file::typ(HandleRef::stdin()).is_ok_and(|kind| kind.is_pipe() || kind.is_disk())
}

pub fn close_stdout() {
    let handle = io::stdout().as_raw_handle();
    // SAFETY: std looks the handle up for each write, and so does not use it once it is unset.
    unsafe {
        SetStdHandle(STD_OUTPUT_HANDLE, ptr::null_mut());
        CloseHandle(handle);
    }
}
