//! The choice of a host. There are no health probes: a host that fails a request goes last for a while.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::url::Policy;

const PENALTY: Duration = Duration::from_secs(10);

/// Hosts are known by their place in the URL's list.
pub struct Hosts {
    policy: Policy,
    state: Mutex<State>,
}

struct State {
    random: fastrand::Rng,
    turn: usize,
    failed_at: Vec<Option<Instant>>,
}

impl Hosts {
    pub fn new(count: usize, policy: Policy, seed: Option<u64>) -> Self {
        let random = seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Self { policy, state: Mutex::new(State { random, turn: 0, failed_at: vec![None; count] }) }
    }

    /// Every host, in the order in which the next query should try them.
    pub fn in_order(&self) -> Vec<usize> {
        let mut state = self.state();
        let (mut sound, suspect): (Vec<usize>, Vec<usize>) = (0..state.failed_at.len())
            .partition(|&host| state.failed_at[host].is_none_or(|time| time.elapsed() > PENALTY));
        match self.policy {
            Policy::Random => state.random.shuffle(&mut sound),
            Policy::RoundRobin => {
                let first = state.turn % sound.len().max(1);
                sound.rotate_left(first);
                state.turn = state.turn.wrapping_add(1);
            }
        }
        sound.extend(suspect);
        sound
    }

    pub fn mark_failed(&self, host: usize) {
        self.state().failed_at[host] = Some(Instant::now());
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
