use std::{
    ffi::{c_int, c_void},
    ptr, slice,
};

pub fn shed() {
    // SAFETY: it only returns free memory.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
    // SAFETY: the callback has the signature that is asked for, and ignores its data.
    unsafe { libc::dl_iterate_phdr(Some(unmap_constant_segments), ptr::null_mut()) };
}

/// # Safety
///
/// `object` is what `dl_iterate_phdr` passes.
unsafe extern "C" fn unmap_constant_segments(
    object: *mut libc::dl_phdr_info,
    _: usize,
    _: *mut c_void,
) -> c_int {
    // SAFETY: the loader describes one object, whose headers stay mapped.
    let (base, segments) = unsafe {
        (
            (*object).dlpi_addr,
            slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()),
        )
    };
    let page = rustix::param::page_size();
    for segment in
        segments.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0)
    {
        // Inwards, since a page at either end may be shared with a segment that is written.
        let start = ((base + segment.p_vaddr) as usize).next_multiple_of(page);
        let end = (base + segment.p_vaddr + segment.p_filesz) as usize / page * page;
        // SAFETY: these pages are never written, so the file gives the same bytes again.
        unsafe {
            libc::madvise(start as *mut c_void, end.saturating_sub(start), libc::MADV_DONTNEED)
        };
    }
    // The program comes first, and the libraries are shared with every other process.
    1
}
