//! The folder that a cluster's servers share: the cursor key, the limits, and a heartbeat for each member.
//!
//! There is no leader. Each member rewrites its own file, lists the others', and works out its share.

use std::path::Path;
use std::time::{Duration, SystemTime};

use lakewright::{Config, Folder};
use serde::{Deserialize, Serialize};

use crate::admission::{Limits, Load};
use crate::error::{Result, bail, error};

const KEY_FILE: &str = "cursor.key";
const LIMITS_FILE: &str = "limits.json";
const MEMBERS_FOLDER: &str = "members";

pub(crate) const KEY_BYTES: usize = 32;
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
/// A member that has been silent for this long no longer counts.
const LAPSE: Duration = Duration::from_secs(7);
/// The file of one that has been silent for this long is deleted.
const FORGOTTEN: Duration = Duration::from_secs(600);

/// A server in a cluster, as of its last heartbeat.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// New with every start.
    pub id: String,
    /// Where the other members reach it.
    pub url: String,
    /// Its limit and its queries.
    #[serde(flatten)]
    pub load: Load,
}

impl Member {
    /// How many queries it may be running before its next heartbeat.
    fn claim(&self) -> usize {
        self.load.running.max(self.load.limit.unwrap_or(0))
    }
}

/// A cluster's folder in shared storage. Its methods block.
#[derive(Debug, Clone)]
pub struct Cluster {
    folder: Folder,
}

impl Cluster {
    /// Names a path or a URL. `config` holds an object store's endpoint and credentials.
    pub fn open(location: &str, config: &Config) -> Result<Self> {
        Ok(Self { folder: Folder::open(location, config)? })
    }

    /// Whether a server has ever joined, or limits have been set.
    pub fn exists(&self) -> Result<bool> {
        Ok(self.folder.read(KEY_FILE)?.is_some() || self.folder.read(LIMITS_FILE)?.is_some())
    }

    /// The limits in force.
    pub fn limits(&self) -> Result<Limits> {
        let Some(bytes) = self.folder.read(LIMITS_FILE)? else { return Ok(Limits::default()) };
        serde_json::from_slice(&bytes)
            .map_err(|cause| error!(Failed, "{}/{LIMITS_FILE} is damaged: {cause}", self.folder.url()))
    }

    /// Changes the limits. Members follow within a few seconds.
    pub fn set_limits(&self, limits: Limits) -> Result<()> {
        self.write_json(LIMITS_FILE, &limits)
    }

    /// The live members, by URL.
    pub fn members(&self) -> Result<Vec<Member>> {
        self.live_members(&self.heartbeats()?, SystemTime::now())
    }

    /// The key that signs cursors. The first member to ask stores `proposal`.
    pub(crate) fn agree_on_key(&self, proposal: &[u8; KEY_BYTES]) -> Result<[u8; KEY_BYTES]> {
        if self.folder.create(KEY_FILE, proposal)? {
            keep_private(&Path::new(self.folder.url()).join(KEY_FILE))?;
        }
        match self.folder.read(KEY_FILE)?.as_deref().map(<[u8; KEY_BYTES]>::try_from) {
            Some(Ok(key)) => Ok(key),
            _ => bail!(Failed, "{}/{KEY_FILE} is damaged; delete it and restart", self.folder.url()),
        }
    }

    /// Tells the others about `me`, and returns how many queries `me` may run now.
    pub(crate) fn beat(&self, me: &Member) -> Result<Option<usize>> {
        self.publish(me)?;
        let heartbeats = self.heartbeats()?;
        // The time of our own file is on the same clock as the times of the others.
        let own = heartbeats.iter().find(|(id, _)| *id == me.id);
        let now = own.map_or_else(SystemTime::now, |(_, time)| *time);
        for (id, _) in heartbeats.iter().filter(|(_, time)| *time + FORGOTTEN < now) {
            self.leave(id)?;
        }
        let limits = self.limits()?;
        if limits == Limits::default() {
            return Ok(None);
        }
        let mut others = self.live_members(&heartbeats, now)?;
        others.retain(|member| member.id != me.id);
        Ok(allowance(&limits, me, &others))
    }

    pub(crate) fn publish(&self, me: &Member) -> Result<()> {
        self.write_json(&member_file(&me.id), me)
    }

    pub(crate) fn leave(&self, id: &str) -> Result<()> {
        Ok(self.folder.delete(&member_file(id))?)
    }

    fn heartbeats(&self) -> Result<Vec<(String, SystemTime)>> {
        let files = self.folder.files(MEMBERS_FOLDER)?.into_iter();
        Ok(files.filter_map(|(name, time)| Some((name.strip_suffix(".json")?.to_owned(), time))).collect())
    }

    fn live_members(&self, heartbeats: &[(String, SystemTime)], now: SystemTime) -> Result<Vec<Member>> {
        let live = heartbeats.iter().filter(|(_, time)| *time + LAPSE >= now);
        let mut members: Vec<Member> =
            live.filter_map(|(id, _)| self.member(id).transpose()).collect::<Result<_>>()?;
        members.sort_by(|left, right| left.url.cmp(&right.url));
        Ok(members)
    }

    /// The member with this id, unless it has left.
    fn member(&self, id: &str) -> Result<Option<Member>> {
        let bytes = self.folder.read(&member_file(id))?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }

    fn write_json(&self, path: &str, value: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(value).map_err(|cause| error!(Failed, "{path}: {cause}"))?;
        Ok(self.folder.replace(path, &bytes)?)
    }
}

/// A member shrinks to its share at once, but grows only into what the others have given up. So a member that
/// joins does not take the cluster over its limit.
fn allowance(limits: &Limits, me: &Member, others: &[Member]) -> Option<usize> {
    let members = others.len() + 1;
    let share = limits.share(members, members)?;
    let unclaimed =
        others.iter().map(Member::claim).fold(share.saturating_mul(members), usize::saturating_sub);
    Some(share.min(me.load.limit.unwrap_or(share).max(unclaimed)))
}

/// Whoever reads the key can forge cursors. In an object store, the bucket's policy has to guard it.
fn keep_private(path: &Path) -> Result<()> {
    #[cfg(unix)]
    if path.is_absolute() {
        let owner_only = std::os::unix::fs::PermissionsExt::from_mode(0o600);
        std::fs::set_permissions(path, owner_only)
            .map_err(|cause| error!(Failed, "{}: {cause}", path.display()))?;
    }
    Ok(())
}

fn member_file(id: &str) -> String {
    format!("{MEMBERS_FOLDER}/{id}.json")
}
