//! Turning Ctrl-C, SIGTERM and SIGHUP into a request to stop, so that a run can clean up.
#![cfg_attr(unix, allow(unsafe_code))]

#[cfg(unix)]
pub fn on_interrupt(stop: impl FnMut() + Send + 'static) -> Result<(), ctrlc::Error> {
    // SAFETY: ignoring a signal runs no code.
    let ignore_hangups = || unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    let under_nohup = ignore_hangups() == libc::SIG_IGN;
    ctrlc::set_handler(stop)?;
    if under_nohup {
        ignore_hangups();
    }
    Ok(())
}

#[cfg(not(unix))]
pub use ctrlc::set_handler as on_interrupt;
