//! Keeps a server in its cluster, and its gate at its share of the limit.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};

use crate::admission::Gate;
use crate::cluster::{Cluster, HEARTBEAT, Member};
use crate::error::{Result, error};

/// Dropping it leaves the cluster.
pub struct Membership {
    stop: mpsc::Sender<()>,
    heartbeats: Option<JoinHandle<()>>,
}

impl Membership {
    /// Joins, and beats from then on in a thread that no query can hold up.
    pub fn join(cluster: Cluster, url: String, gate: Gate) -> Result<Self> {
        // A newcomer has no slots until it has seen what the others leave.
        gate.set_limit(Some(0));
        let mut me = Member { id: uuid::Uuid::new_v4().simple().to_string(), url, load: gate.load() };
        beat(&cluster, &mut me, &gate)?;
        let (stop, stopped) = mpsc::channel();
        let heartbeats = thread::Builder::new().name("lakewright-member".into()).spawn(move || {
            let mut was_sound = true;
            while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                let outcome = beat(&cluster, &mut me, &gate);
                if let Err(cause) = &outcome
                    && was_sound
                {
                    tracing::warn!("the cluster's folder fails, so the last limit stays in force: {cause}");
                }
                was_sound = outcome.is_ok();
            }
            if let Err(cause) = cluster.leave(&me.id) {
                tracing::warn!("cannot leave the cluster: {cause}");
            }
        });
        Ok(Self {
            stop,
            heartbeats: Some(heartbeats.map_err(|cause| error!(Failed, "cannot start a thread: {cause}"))?),
        })
    }
}

/// A new limit is published at once, so that the others can take what we gave up.
fn beat(cluster: &Cluster, me: &mut Member, gate: &Gate) -> Result<()> {
    me.load = gate.load();
    let limit = cluster.beat(me)?;
    if limit != me.load.limit {
        gate.set_limit(limit);
        me.load = gate.load();
        cluster.publish(me)?;
    }
    Ok(())
}

impl Drop for Membership {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let _ = self.heartbeats.take().map(JoinHandle::join);
    }
}
