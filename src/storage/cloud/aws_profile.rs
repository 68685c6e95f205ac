//! AWS profiles: the files `~/.aws/config` and `~/.aws/credentials`, and a profile's `credential_process`.
//!
//! Single sign-on and role chaining are left to the AWS CLI, which a `credential_process` can call.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use serde::Deserialize;

use crate::error::{Error, Result, bail, error};

pub(super) type Settings = HashMap<Key, String>;

/// The setting, or the variable in lower case, that names the profile.
pub(super) const NAME_KEY: &str = "aws_profile";
/// Temporary credentials are fetched again this long before they end.
const REFRESH_MARGIN: TimeDelta = TimeDelta::minutes(2);

/// One profile, merged from both files.
pub(super) struct Profile {
    name: String,
    is_named: bool,
    values: BTreeMap<String, String>,
}

impl Profile {
    /// `setting` looks up the profile's name and the places of the files.
    pub fn load(mut setting: impl FnMut(&str) -> Option<String>) -> Result<Self> {
        let named = setting(NAME_KEY);
        let (is_named, name) = (named.is_some(), named.unwrap_or_else(|| "default".into()));
        let mut values = BTreeMap::new();
        for (key, usual) in
            [("aws_config_file", ".aws/config"), ("aws_shared_credentials_file", ".aws/credentials")]
        {
            let path = setting(key).map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(usual)));
            match path.as_ref().map(|path| (path, std::fs::read(path))) {
                Some((_, Ok(bytes))) => values.extend(section(&String::from_utf8_lossy(&bytes), &name)),
                Some((path, Err(cause))) if is_named && cause.kind() != std::io::ErrorKind::NotFound => {
                    bail!(InvalidInput, "cannot read {}: {cause}", path.display())
                }
                _ => {}
            }
        }
        Ok(Self { name, is_named, values })
    }

    /// The profile's region and endpoint.
    pub fn settings(&self) -> Settings {
        let keys =
            [("region", Key::Region), ("endpoint_url", Key::Endpoint), ("s3.endpoint_url", Key::S3Endpoint)];
        keys.into_iter().filter_map(|(name, key)| Some((key, self.values.get(name)?.clone()))).collect()
    }

    /// Gives `builder` the profile's credentials. Without any, it is left to ask the container or instance.
    pub fn add_credentials(&self, builder: AmazonS3Builder) -> Result<AmazonS3Builder> {
        let has = |name: &str| self.values.contains_key(name);
        let keys: &[&str] = if has("web_identity_token_file") {
            &["web_identity_token_file", "role_arn", "role_session_name"]
        } else if ["role_arn", "sso_session", "sso_start_url", "login_session"].into_iter().any(has) {
            bail!(
                Unsupported,
                "the AWS profile {0:?} signs in or assumes a role, which Lakewright leaves to the AWS CLI; use another \
                 profile with `credential_process = aws configure export-credentials --profile {0} --format process`",
                self.name
            )
        } else if has("aws_access_key_id") {
            &["aws_access_key_id", "aws_secret_access_key", "aws_session_token"]
        } else if let Some(command) = self.values.get("credential_process") {
            let process = CredentialProcess {
                profile: self.name.clone(),
                command: command.clone(),
                latest: Default::default(),
            };
            return Ok(builder.with_credentials(Arc::new(process)));
        } else if self.is_named && self.values.is_empty() {
            bail!(InvalidInput, "there is no AWS profile {:?}", self.name)
        } else {
            &[]
        };
        let found = keys.iter().filter_map(|name| name.parse().ok().zip(self.values.get(*name)));
        Ok(found.fold(builder, |builder, (key, value)| builder.with_config(key, value)))
    }
}

/// The values under `[name]` or `[profile name]`. Those indented under `s3 =` are named `s3.key`.
fn section(file: &str, name: &str) -> BTreeMap<String, String> {
    let (mut values, mut is_inside, mut group) = (BTreeMap::new(), false, String::new());
    for line in
        file.trim_start_matches('\u{feff}').lines().filter(|line| !line.trim().starts_with(['#', ';']))
    {
        if let Some((heading, _)) = line.trim().strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = heading.trim().strip_prefix("profile ").unwrap_or(heading).trim() == name;
            group.clear();
        } else if is_inside && let Some((key, value)) = line.split_once('=') {
            if !line.starts_with(char::is_whitespace) {
                group.clear();
            }
            match (key.trim().to_ascii_lowercase(), value.trim()) {
                (key, "") => group = format!("{key}."),
                (key, value) => drop(values.insert(format!("{group}{key}"), value.to_owned())),
            }
        }
    }
    values
}

/// Runs a profile's command whenever the credentials that it gave are about to end.
struct CredentialProcess {
    profile: String,
    command: String,
    latest: futures::lock::Mutex<Option<Issued>>,
}

/// What a `credential_process` prints.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Issued {
    access_key_id: String,
    secret_access_key: String,
    session_token: Option<String>,
    expiration: Option<String>,
}

impl Issued {
    fn is_fresh(&self) -> bool {
        let is_far = |end: &String| {
            DateTime::parse_from_rfc3339(end).is_ok_and(|end| end > Utc::now() + REFRESH_MARGIN)
        };
        self.expiration.as_ref().is_none_or(is_far)
    }
}

impl CredentialProcess {
    async fn run(&self) -> Result<Issued> {
        let [shell, flag] = if cfg!(windows) { ["cmd", "/C"] } else { ["sh", "-c"] };
        let mut command = Command::new(shell);
        // The input may be rows for the table. Prompts and complaints go straight to the user.
        command.args([flag, &self.command]).stdin(Stdio::null()).stderr(Stdio::inherit());
        let output =
            tokio::task::spawn_blocking(move || command.output()).await.map_err(std::io::Error::other)??;
        let failure = |why: &dyn std::fmt::Display| error!(Storage, "{self:?} failed: {why}");
        if !output.status.success() {
            return Err(failure(&output.status));
        }
        serde_json::from_slice(&output.stdout).map_err(|_| failure(&"it printed no credentials in JSON"))
    }
}

#[async_trait::async_trait]
impl CredentialProvider for CredentialProcess {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut latest = self.latest.lock().await;
        let as_store_error =
            |cause: Error| object_store::Error::Generic { store: "S3", source: cause.into() };
        let issued = match latest.take().filter(Issued::is_fresh) {
            Some(issued) => latest.insert(issued),
            None => latest.insert(self.run().await.map_err(as_store_error)?),
        };
        Ok(Arc::new(AwsCredential {
            key_id: issued.access_key_id.clone(),
            secret_key: issued.secret_access_key.clone(),
            token: issued.session_token.clone(),
        }))
    }
}

/// Leaves out the command and its output, which hold secrets.
impl std::fmt::Debug for CredentialProcess {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the credential_process of the AWS profile {:?}", self.profile)
    }
}
