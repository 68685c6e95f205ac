//! The lock that excludes nobody.

use std::time::Duration;

use crate::{Lease, LockError, LockProvider};

/// Always grants, like Hudi's `NoopLockProvider`. Safe only while something else keeps other writers away.
#[derive(Debug, Clone, Copy, Default)]
pub struct NoopLock;

impl LockProvider for NoopLock {
    fn acquire(&self, _wait: Duration) -> Result<Box<dyn Lease>, LockError> {
        Ok(Box::new(NoopLease))
    }

    fn spans_hosts(&self) -> bool {
        false
    }
}

struct NoopLease;

impl Lease for NoopLease {
    fn check(&self) -> Result<(), LockError> {
        Ok(())
    }

    fn release(self: Box<Self>) -> Result<(), LockError> {
        Ok(())
    }
}
