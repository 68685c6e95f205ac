//! Time and randomness. Both are injected, so that a test can repeat a run exactly.

use std::fmt::Debug;
use std::str::FromStr;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, Local, TimeZone, Utc};
use chrono_tz::Tz;
use uuid::Uuid;

use crate::error::{Error, Result, error};
use crate::format::instant::InstantTime;
use crate::workers::locked;

/// The source of time for instants, heartbeats and waits.
pub trait Clock: Debug + Send + Sync {
    /// The present time.
    fn now(&self) -> SystemTime;

    /// Lets `duration` pass.
    fn sleep(&self, duration: Duration);
}

impl dyn Clock {
    /// How long ago `time` was; zero if it is still to come.
    pub(crate) fn since(&self, time: SystemTime) -> Duration {
        self.now().duration_since(time).unwrap_or_default()
    }
}

#[derive(Debug)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

/// The time zone in which a table's instants are written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Zone {
    Named(Tz),
    /// Hudi's `LOCAL`, where nobody has told us the writer's zone.
    Host,
}

impl Zone {
    pub const UTC: Self = Self::Named(Tz::UTC);

    pub fn instant_at(self, time: SystemTime) -> Result<InstantTime> {
        let time = DateTime::<Utc>::from(time);
        InstantTime::from_wall_clock(match self {
            Self::Named(zone) => time.with_timezone(&zone).naive_local(),
            Self::Host => time.with_timezone(&Local).naive_local(),
        })
    }

    /// When `instant` was. In the hour that daylight saving repeats, the earlier of the two.
    pub fn time_of(self, instant: InstantTime) -> Option<SystemTime> {
        let wall_clock = instant.wall_clock()?;
        match self {
            Self::Named(zone) => zone.from_local_datetime(&wall_clock).earliest().map(Into::into),
            Self::Host => Local.from_local_datetime(&wall_clock).earliest().map(Into::into),
        }
    }
}

impl FromStr for Zone {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let unknown = |_| error!(InvalidInput, "expected a time zone such as UTC or Europe/Paris");
        name.parse().map(Self::Named).map_err(unknown)
    }
}

/// The source of file ids and of jitter.
#[derive(Debug)]
pub struct Random(Option<Mutex<fastrand::Rng>>);

impl Random {
    /// Without a seed, the operating system supplies every value.
    pub fn new(seed: Option<u64>) -> Self {
        Self(seed.map(|seed| Mutex::new(fastrand::Rng::with_seed(seed))))
    }

    pub fn uuid(&self) -> Uuid {
        match &self.0 {
            Some(rng) => uuid::Builder::from_random_bytes(locked(rng).u128(..).to_le_bytes()).into_uuid(),
            None => Uuid::new_v4(),
        }
    }

    /// Between half of `duration` and all of it.
    pub fn jitter(&self, duration: Duration) -> Duration {
        duration.mul_f64(0.5 + f64::from(self.uuid().as_bytes()[0]) / 510.0)
    }
}
