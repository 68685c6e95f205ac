//! Lets one actor's thread run at a time, and chooses the next by a seed.

use std::sync::{Condvar, Mutex, MutexGuard};

use fastrand::Rng;

/// An actor's position among all of them.
pub type ActorId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ready,
    /// Runs again only when nobody is ready.
    Stalled,
    /// Runs again only after [`Scheduler::wake_waiters`].
    Waiting,
    Finished,
}

#[derive(Debug)]
pub struct Scheduler {
    state: Mutex<State>,
    turns: Vec<Condvar>,
}

#[derive(Debug)]
struct State {
    running: ActorId,
    statuses: Vec<Status>,
    rng: Rng,
    /// One chance to switch in this many is taken. Some faults need a fine weave, others long stretches.
    switch_one_in: u32,
}

impl Scheduler {
    pub fn new(actors: usize, mut rng: Rng) -> Self {
        let switch_one_in = rng.choice([4, 16, 64]).unwrap();
        let state =
            State { running: rng.usize(..actors), statuses: vec![Status::Ready; actors], rng, switch_one_in };
        Self { state: Mutex::new(state), turns: (0..actors).map(|_| Condvar::new()).collect() }
    }

    /// Runs `script` in the actor's turns. The others go on even if it panics.
    pub fn run(&self, actor: ActorId, script: impl FnOnce()) {
        struct Finish<'a>(&'a Scheduler, ActorId);
        impl Drop for Finish<'_> {
            fn drop(&mut self) {
                self.0.pause(self.1, Status::Finished);
            }
        }
        self.await_turn(actor, self.state.lock().unwrap());
        let _finish = Finish(self, actor);
        script();
    }

    pub fn maybe_switch(&self, actor: ActorId) {
        let mut state = self.state.lock().unwrap();
        let odds = state.switch_one_in;
        let switches = state.rng.u32(..odds) == 0;
        drop(state);
        if switches {
            self.pause(actor, Status::Ready);
        }
    }

    /// Hands the turn on, and returns when it comes back.
    pub fn pause(&self, actor: ActorId, status: Status) {
        let mut state = self.state.lock().unwrap();
        state.statuses[actor] = status;
        if let Some(next) = state.choose(Status::Ready).or_else(|| state.choose(Status::Stalled)) {
            state.statuses[next] = Status::Ready;
            state.running = next;
            self.turns[next].notify_one();
        }
        if status != Status::Finished {
            self.await_turn(actor, state);
        }
    }

    pub fn wake_waiters(&self) {
        let statuses = &mut self.state.lock().unwrap().statuses;
        statuses
            .iter_mut()
            .filter(|status| **status == Status::Waiting)
            .for_each(|status| *status = Status::Ready);
    }

    fn await_turn(&self, actor: ActorId, state: MutexGuard<State>) {
        drop(self.turns[actor].wait_while(state, |state| state.running != actor).unwrap());
    }
}

impl State {
    fn choose(&mut self, status: Status) -> Option<ActorId> {
        let candidates = (0..self.statuses.len()).filter(|&actor| self.statuses[actor] == status);
        self.rng.choice(candidates.collect::<Vec<_>>())
    }
}
