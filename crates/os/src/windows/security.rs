//! Owner-only access to files, pipes and jobs.

use std::{
    io,
    os::windows::io::{AsHandle, AsRawHandle},
    ptr::null_mut,
    slice,
};

use windows_sys::Win32::{
    Foundation::HANDLE,
    Security::{
        ACCESS_ALLOWED_ACE, ACE_HEADER, ACL,
        Authorization::{
            ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW,
            GetSecurityInfo, SDDL_REVISION_1, SE_FILE_OBJECT, SetNamedSecurityInfoW,
        },
        DACL_SECURITY_INFORMATION, GetAce, GetSecurityDescriptorDacl, GetTokenInformation,
        OWNER_SECURITY_INFORMATION, PROTECTED_DACL_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES,
        SECURITY_MAX_SID_SIZE, TOKEN_QUERY, TOKEN_USER, TokenUser,
    },
    System::Threading::{GetCurrentProcess, OpenProcessToken},
};

use super::{Local, check, check_code, owned_handle, wide};

const SYSTEM: &str = "S-1-5-18";
const ADMINISTRATORS: &str = "S-1-5-32-544";
/// Stands for whoever owns the object.
const CREATOR_OWNER: &str = "S-1-3-0";
const OWNER_RIGHTS: &str = "S-1-3-4";
const ALLOWING_ENTRY: u8 = 0;
const DENYING_ENTRY: u8 = 1;

/// A security descriptor that gives an object to this user and the system, and inherits nothing.
pub struct OwnerOnly(Local<std::ffi::c_void>);

/// Who owns an object, and who may use it.
pub struct Access {
    owner: String,
    /// `None` when that is everyone, or cannot be told.
    allowed: Option<Vec<String>>,
}

impl OwnerOnly {
    pub fn file() -> io::Result<Self> {
        Self::new(";FA")
    }

    /// What is created in the folder inherits it.
    pub fn folder() -> io::Result<Self> {
        Self::new("OICI;FA")
    }

    pub fn object() -> io::Result<Self> {
        Self::new(";GA")
    }

    /// Valid for as long as this lives.
    pub fn attributes(&self) -> SECURITY_ATTRIBUTES {
        SECURITY_ATTRIBUTES {
            nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
            lpSecurityDescriptor: self.0.0,
            bInheritHandle: 0,
        }
    }

    /// Replaces the permissions of an existing path, and those that its contents inherit.
    pub fn apply_to(&self, path: &std::path::Path) -> io::Result<()> {
        let mut present = 0;
        let mut list = null_mut();
        let mut defaulted = 0;
        let what = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
        let path = wide(path);
        let none = null_mut();
        // SAFETY: the descriptor is valid, and outlives the list that points into it.
        unsafe {
            check(GetSecurityDescriptorDacl(self.0.0, &mut present, &mut list, &mut defaulted))?;
            check_code(SetNamedSecurityInfoW(
                path.as_ptr(),
                SE_FILE_OBJECT,
                what,
                none,
                none,
                list,
                null_mut(),
            ))
        }
    }

    /// The owner is named because an elevated process would make it the administrators.
    fn new(grant: &str) -> io::Result<Self> {
        let user = this_user()?;
        let text = wide(format!("O:{user}D:P(A;{grant};;;{user})(A;{grant};;;{SYSTEM})"));
        let mut descriptor = Local::null();
        // SAFETY: the text ends in a NUL, and the size is optional.
        check(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                text.as_ptr(),
                SDDL_REVISION_1,
                &mut descriptor.0,
                null_mut(),
            )
        })?;
        Ok(Self(descriptor))
    }
}

impl Access {
    pub fn of(object: &impl AsHandle) -> io::Result<Self> {
        let mut owner = null_mut();
        let mut list = null_mut();
        let mut descriptor = Local::null();
        // SAFETY: the handle is open. The owner and the list point into the descriptor.
        unsafe {
            check_code(GetSecurityInfo(
                object.as_handle().as_raw_handle(),
                SE_FILE_OBJECT,
                OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION,
                &mut owner,
                null_mut(),
                &mut list,
                null_mut(),
                &mut descriptor.0,
            ))?;
            Ok(Self { owner: sid_text(owner)?, allowed: allowed_by(list) })
        }
    }

    pub fn is_ours(&self) -> io::Result<bool> {
        Ok(self.owner == this_user()?)
    }

    pub fn is_private(&self) -> io::Result<bool> {
        let trusted = [&this_user()?, SYSTEM, ADMINISTRATORS, CREATOR_OWNER, OWNER_RIGHTS];
        let is_trusted = |sid: &String| trusted.contains(&sid.as_str());
        Ok(is_trusted(&self.owner)
            && self.allowed.as_ref().is_some_and(|sids| sids.iter().all(is_trusted)))
    }
}

pub fn this_user() -> io::Result<String> {
    #[repr(C)]
    struct Answer(TOKEN_USER, [u8; SECURITY_MAX_SID_SIZE as usize]);
    let mut answer = Answer(TOKEN_USER::default(), [0; _]);
    let mut token: HANDLE = null_mut();
    let mut len = size_of::<Answer>() as u32;
    // SAFETY: the token is new, and the answer has room for the SID that it points to.
    unsafe {
        check(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let token = owned_handle(token)?;
        let out = (&raw mut answer).cast();
        check(GetTokenInformation(token.as_raw_handle(), TokenUser, out, len, &mut len))?;
        sid_text(answer.0.User.Sid)
    }
}

/// # Safety
///
/// The list must be null or valid.
unsafe fn allowed_by(list: *mut ACL) -> Option<Vec<String>> {
    let mut allowed = Vec::new();
    // SAFETY: each index is within the list, and an entry's header says which structure it is.
    unsafe {
        for index in 0..list.as_ref()?.AceCount {
            let mut entry = null_mut();
            check(GetAce(list, index.into(), &mut entry)).ok()?;
            match (*entry.cast::<ACE_HEADER>()).AceType {
                ALLOWING_ENTRY => {
                    let sid = &raw mut (*entry.cast::<ACCESS_ALLOWED_ACE>()).SidStart;
                    allowed.push(sid_text(sid.cast()).ok()?);
                }
                DENYING_ENTRY => {}
                _ => return None,
            }
        }
    }
    Some(allowed)
}

/// # Safety
///
/// The SID must be null or valid.
unsafe fn sid_text(sid: PSID) -> io::Result<String> {
    let mut text = Local::null();
    // SAFETY: on success the text ends in a NUL.
    unsafe {
        check(ConvertSidToStringSidW(sid, &mut text.0))?;
        let len = (0..).take_while(|&at| *text.0.add(at) != 0).count();
        Ok(String::from_utf16_lossy(slice::from_raw_parts(text.0, len)))
    }
}
