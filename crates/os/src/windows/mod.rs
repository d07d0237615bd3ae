//! Windows 10 and later.

#![expect(unsafe_code, reason = "these calls have no safe wrapper")]

pub mod files;
pub mod host;
pub mod ipc;
mod job;
pub mod process;
pub mod programs;
pub mod pty;
pub mod secrets;
mod security;
pub mod terminal;
pub mod tree;

use std::{
    ffi::{OsStr, c_void},
    io,
    os::windows::{
        ffi::OsStrExt,
        io::{HandleOrNull, OwnedHandle},
    },
    path::PathBuf,
    ptr,
};

use windows_sys::{
    Win32::Foundation::{HANDLE, LocalFree},
    core::BOOL,
};

/// Memory that a call allocates for its caller to free.
struct Local<T>(*mut T);

impl<T> Local<T> {
    fn null() -> Self {
        Self(ptr::null_mut())
    }
}

impl<T> Drop for Local<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is null, or came from `LocalAlloc` and has no other owner.
        unsafe { LocalFree(self.0.cast::<c_void>()) };
    }
}

fn check(succeeded: BOOL) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Checks the result of a call that returns its error code.
fn check_code(code: u32) -> io::Result<()> {
    if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code.cast_signed())) }
}

fn has_code(error: &io::Error, codes: &[u32]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&code.cast_unsigned()))
}

/// Takes ownership of the handle from a call that returns null on failure.
///
/// # Safety
///
/// The handle must be null, or open and owned by nothing else.
unsafe fn owned_handle(handle: HANDLE) -> io::Result<OwnedHandle> {
    // SAFETY: the caller promises it.
    let handle = unsafe { HandleOrNull::from_raw_handle(handle) };
    handle.try_into().map_err(|_| io::Error::last_os_error())
}

fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

fn system_root() -> PathBuf {
    super::platform::folder_variable("SystemRoot").unwrap_or_else(|| r"C:\Windows".into())
}
