//! What this process's children have used.

use ac_protocol::resources::ResourceUsage;

/// macOS counts `ru_maxrss` in bytes, and Linux in KiB.
const MAXRSS_UNIT: u64 = if cfg!(target_os = "macos") { 1 } else { 1024 };

#[expect(unsafe_code, reason = "neither std nor rustix has getrusage")]
pub fn of_children() -> Option<ResourceUsage> {
    // SAFETY: zeros are a valid `rusage`, and the call writes only to it.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        (libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage) == 0).then_some(usage)?
    };
    let micros = |time: libc::timeval| time.tv_sec as u64 * 1_000_000 + time.tv_usec as u64;
    let cpu_ms = (micros(usage.ru_utime) + micros(usage.ru_stime)) / 1000;
    // With no memory, no child has ended.
    let peak = u64::try_from(usage.ru_maxrss).ok().filter(|&peak| peak > 0)?;
    Some(ResourceUsage::new(peak * MAXRSS_UNIT, cpu_ms))
}
