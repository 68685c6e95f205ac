//! Ctrl-C and SIGTERM. The first asks the command to undo its work and release the lock. A second, or a wait that
//! outlasts the grace period, ends it at once, which a table survives as it does any crash.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{process, thread};

use lakewright::{Error, ErrorKind};

use crate::console;
use crate::failure::INTERRUPTED;

const GRACE: Duration = Duration::from_secs(20);

static REQUESTED: AtomicBool = AtomicBool::new(false);

/// From now on, a signal only sets [`requested`].
pub fn defer() {
    static HANDLERS: Once = Once::new();
    // Without a handler, a signal ends the process at once, which is safe too.
    HANDLERS.call_once(|| {
        let _ = ctrlc::set_handler(request);
        // ctrlc could take SIGTERM too, but only together with SIGHUP, which would undo `nohup`.
        #[cfg(unix)]
        if let Ok(mut signals) = signal_hook::iterator::Signals::new([signal_hook::consts::SIGTERM]) {
            thread::spawn(move || signals.forever().for_each(|_| request()));
        }
    });
}

fn request() {
    if REQUESTED.swap(true, Ordering::Relaxed) {
        process::exit(INTERRUPTED.into());
    }
    console::note("stopping at the next safe point; press Ctrl-C again to stop now");
    thread::spawn(|| {
        thread::sleep(GRACE);
        request();
    });
}

/// Whether the user has asked to stop.
pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}

/// Fails once the user has asked to stop.
pub fn check() -> Result<(), Error> {
    if requested() { Err(Error::new(ErrorKind::Interrupted, "interrupted")) } else { Ok(()) }
}
