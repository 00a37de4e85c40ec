//! Turning Ctrl-C, SIGTERM and SIGHUP into a request to stop, so that a run can clean up.
#![cfg_attr(unix, allow(unsafe_code))]

/// Returns whether it was ignored already.
#[cfg(unix)]
fn ignore(signal: libc::c_int) -> bool {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(signal, libc::SIG_IGN) == libc::SIG_IGN }
}

/// Makes a write beyond `ulimit -f` fail as one to a full disk does, where it would end the process.
pub fn survive_size_limit() {
    #[cfg(unix)]
    ignore(libc::SIGXFSZ);
}

#[cfg(unix)]
pub fn on_interrupt(stop: impl FnMut() + Send + 'static) -> Result<(), ctrlc::Error> {
    let under_nohup = ignore(libc::SIGHUP);
    ctrlc::set_handler(stop)?;
    if under_nohup {
        ignore(libc::SIGHUP);
    }
    Ok(())
}

#[cfg(not(unix))]
pub use ctrlc::set_handler as on_interrupt;
