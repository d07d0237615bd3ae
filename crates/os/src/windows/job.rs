//! Job Objects, which hold a process and all that it starts.

use std::{
    io,
    os::windows::io::{AsRawHandle, OwnedHandle, RawHandle},
    ptr::{null, null_mut},
};

use windows_sys::Win32::{
    Foundation::{ERROR_FILE_NOT_FOUND, HANDLE, NTSTATUS, RtlNtStatusToDosError},
    System::{
        JobObjects::{
            AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE,
            JOBOBJECT_BASIC_ACCOUNTING_INFORMATION as Accounts,
            JOBOBJECT_EXTENDED_LIMIT_INFORMATION as Limits, JobObjectBasicAccountingInformation,
            JobObjectBasicProcessIdList, JobObjectExtendedLimitInformation, OpenJobObjectW,
            QueryInformationJobObject, SetInformationJobObject, TerminateJobObject,
        },
        Threading::{GetCurrentProcess, TerminateProcess},
    },
};

use super::{check, check_code, has_code, owned_handle, security::OwnerOnly, wide};

/// The exit code of what we kill, as a shell reports `SIGKILL`. Closing a job would give 0.
pub const KILLED: u32 = 137;

const JOB_OBJECT_QUERY: u32 = 0x4;
const JOB_OBJECT_TERMINATE: u32 = 0x8;

// std does not give out a child's thread, and finding it would mean listing every thread there is.
#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    fn NtResumeProcess(process: HANDLE) -> NTSTATUS;
}

/// A Job Object. Its processes cannot leave it, and are killed when its last handle closes.
pub struct Job(OwnedHandle);

impl Job {
    pub fn create(name: Option<&str>) -> io::Result<Self> {
        let name = name.map(wide);
        let security = OwnerOnly::object()?;
        let name = name.as_ref().map_or(null(), |name| name.as_ptr());
        // SAFETY: the name is null or ends in a NUL, and the handle is new.
        let job = Self(unsafe { owned_handle(CreateJobObjectW(&security.attributes(), name)) }?);
        let mut limits = Limits::default();
        limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
        let input = (&raw const limits).cast();
        let bytes = size_of::<Limits>() as u32;
        // SAFETY: the input is this class's structure.
        check(unsafe {
            SetInformationJobObject(job.handle(), JobObjectExtendedLimitInformation, input, bytes)
        })?;
        Ok(job)
    }

    pub fn open(name: &str) -> io::Result<Option<Self>> {
        let name = wide(name);
        let access = JOB_OBJECT_QUERY | JOB_OBJECT_TERMINATE;
        // SAFETY: the name ends in a NUL, and the handle is new.
        match unsafe { owned_handle(OpenJobObjectW(access, 0, name.as_ptr())) } {
            Err(error) if has_code(&error, &[ERROR_FILE_NOT_FOUND]) => Ok(None),
            handle => handle.map(Self).map(Some),
        }
    }

    /// Puts this process in the job permanently, so that its later children start there.
    pub fn enter(self) -> io::Result<()> {
        // SAFETY: both handles are valid.
        check(unsafe { AssignProcessToJobObject(self.handle(), GetCurrentProcess()) })?;
        // Closing it now would kill us. It closes when we end, however that happens.
        std::mem::forget(self);
        Ok(())
    }

    /// Adds a child that was created suspended, and resumes it. On failure the child is killed.
    ///
    /// # Safety
    ///
    /// The handle must be open.
    pub unsafe fn start(&self, child: RawHandle) -> io::Result<()> {
        // SAFETY: the caller promises it.
        unsafe {
            check(AssignProcessToJobObject(self.handle(), child))
                .and_then(|()| check_code(RtlNtStatusToDosError(NtResumeProcess(child))))
                .inspect_err(|_| _ = TerminateProcess(child, KILLED))
        }
    }

    pub fn kill(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.handle(), KILLED) };
    }

    pub fn process_count(&self) -> io::Result<usize> {
        let mut accounts = Accounts::default();
        let out = (&raw mut accounts).cast();
        let bytes = size_of::<Accounts>() as u32;
        let class = JobObjectBasicAccountingInformation;
        // SAFETY: the buffer is this class's structure.
        check(unsafe { QueryInformationJobObject(self.handle(), class, out, bytes, null_mut()) })?;
        Ok(accounts.ActiveProcesses as usize)
    }

    /// The ids of its first few processes.
    pub fn members(&self) -> Vec<u32> {
        const MAX_LISTED: usize = 256;
        /// `JOBOBJECT_BASIC_PROCESS_ID_LIST`, with room for the ids.
        #[repr(C)]
        struct List {
            assigned: u32,
            listed: u32,
            ids: [usize; MAX_LISTED],
        }
        let mut list = List { assigned: 0, listed: 0, ids: [0; MAX_LISTED] };
        let out = (&raw mut list).cast();
        let bytes = size_of::<List>() as u32;
        // SAFETY: the buffer is this class's structure. With more ids than room, it is filled.
        unsafe {
            QueryInformationJobObject(
                self.handle(),
                JobObjectBasicProcessIdList,
                out,
                bytes,
                null_mut(),
            )
        };
        list.ids.iter().take(list.listed as usize).map(|&id| id as u32).collect()
    }

    fn handle(&self) -> HANDLE {
        self.0.as_raw_handle()
    }
}

/// The `JOB_OBJECT_LIMIT_*` flags of the job that this process is in. With no job, none is set.
pub fn own_limits() -> u32 {
    let mut limits = Limits::default();
    let out = (&raw mut limits).cast();
    let bytes = size_of::<Limits>() as u32;
    let class = JobObjectExtendedLimitInformation;
    // SAFETY: null names our own job, and the buffer is this class's structure.
    unsafe { QueryInformationJobObject(null_mut(), class, out, bytes, null_mut()) };
    limits.BasicLimitInformation.LimitFlags
}
