//! The one way that mica ends.

/// What the process tells its parent: 0 is success.
pub type Status = u8;

/// Ends the process without the exit handlers of C libraries. Another thread may be inside an
/// OpenCL driver, starting it or building kernels, and crashes if the driver is torn down under it.
///
/// Stdout is not flushed, since a thread that is stuck on a full pipe holds its lock.
pub fn now(status: Status) -> ! {
    // SAFETY: `_exit` takes any status and runs no more of this program.
    #[cfg(unix)]
    unsafe {
        libc::_exit(status.into())
    }
    // Windows stops the other threads first.
    #[cfg(not(unix))]
    std::process::exit(status.into())
}
