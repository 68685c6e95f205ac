//! Which requests a URL and its settings lead to, as a listener on loopback sees them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use lakewright_locks::block_on;
use object_store::ObjectStoreExt;
use tempfile::TempDir;

use super::*;
use crate::error::ErrorKind;

type Pairs<'a> = &'a [(&'a str, &'a str)];

const CONFIG: &str = "\u{feff}[default]\r\nregion = default-1\r\n[profile work] # ours\nregion=work-1\n\
    dynamodb =\n  region = other-1\n[profile sso]\nsso_session = corp\n";
const CREDENTIALS: &str = "[default]\naws_access_key_id = DEFAULT\naws_secret_access_key = s\n\
    [work]\n; aws_access_key_id = OLD\naws_access_key_id = WORK\naws_secret_access_key = s\n";

/// A server that finds nothing, and a home with AWS profiles.
struct World {
    endpoint: String,
    requests: Receiver<String>,
    home: TempDir,
}

impl World {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = channel();
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map(Result::unwrap);
                sender
                    .send(lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n"))
                    .unwrap();
                client
                    .write_all(b"HTTP/1.1 404 Not Found\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
                    .unwrap();
            }
        });
        let home = tempfile::tempdir().unwrap();
        std::fs::write(home.path().join("config"), CONFIG).unwrap();
        std::fs::write(home.path().join("credentials"), CREDENTIALS).unwrap();
        Self { endpoint, requests, home }
    }

    fn s3(&self, given: Pairs, variables: Pairs) -> Result<Arc<dyn ObjectStore>> {
        let file = |name| self.home.path().join(name).display().to_string();
        let mut environment = options(&[
            ("aws_config_file", &file("config")),
            ("aws_shared_credentials_file", &file("credentials")),
            ("aws_endpoint_url", &self.endpoint),
            ("aws_metadata_endpoint", &self.endpoint),
        ]);
        environment.extend(options(variables));
        s3::connect(&"s3://bucket/t".parse().unwrap(), &options(given), &environment)
    }

    fn request(&self, store: &Arc<dyn ObjectStore>, path: Path) -> Result<String> {
        let store = store.clone();
        let error = block_on(async move { store.get(&path).await.unwrap_err() }).unwrap();
        self.requests.try_recv().map_err(|_| error.into())
    }

    /// The key and the region that sign a request, and its session token if it has one.
    fn signer(&self, store: &Arc<dyn ObjectStore>) -> String {
        let request = self.request(store, "t".into()).unwrap();
        let scope: Vec<_> = request.split_once("Credential=").unwrap().1.split('/').collect();
        let token = request.lines().find_map(|line| line.strip_prefix("x-amz-security-token:"));
        format!("{} {}{}", scope[0], scope[2], token.unwrap_or_default())
    }

    fn with_credential_process(&self, command: &str) -> Arc<dyn ObjectStore> {
        let profile = format!("[profile tool]\ncredential_process = {command}");
        std::fs::write(self.home.path().join("config"), profile).unwrap();
        self.s3(&[("aws_profile", "tool")], &[]).unwrap()
    }
}

fn options(pairs: Pairs) -> Options {
    pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
}

#[test]
fn s3_credentials_come_whole_from_the_first_source_that_has_any() {
    let variables = [
        ("aws_access_key_id", "ENV"),
        ("aws_secret_access_key", "s"),
        ("aws_session_token", "env-token"),
        ("aws_default_region", "env-1"),
        ("aws_profile", "work"),
    ];
    let hadoop = [
        ("fs.s3a.access.key", "GENERAL"),
        ("spark.hadoop.fs.s3a.bucket.bucket.access.key", "BUCKET"),
        ("fs.s3a.secret.key", "s"),
        ("fs.s3a.endpoint.region", "hadoop-1"),
    ];
    let cases: [(Pairs, Pairs, &str); 6] = [
        (&[("AWS_ACCESS_KEY_ID", "GIVEN"), ("aws_secret_access_key", "s")], &variables, "GIVEN env-1"),
        (&hadoop, &variables, "BUCKET hadoop-1"),
        (&[("aws_profile", "work")], &variables, "WORK work-1"),
        (&[], &variables, "ENV env-1 env-token"),
        (&[], &[("aws_profile", "work")], "WORK work-1"),
        (&[], &[], "DEFAULT default-1"),
    ];
    let world = World::new();
    for (given, variables, expected) in cases {
        assert_eq!(world.signer(&world.s3(given, variables).unwrap()), expected);
    }
}

#[test]
fn a_given_endpoint_beats_the_environments() {
    let (world, elsewhere) = (World::new(), World::new());
    let host = world.endpoint.strip_prefix("http://").unwrap();
    let hadoop = [("fs.s3a.endpoint", host), ("fs.s3a.connection.ssl.enabled", "false")];
    let store = world.s3(&hadoop, &[("aws_endpoint_url_s3", &elsewhere.endpoint)]).unwrap();
    assert!(world.request(&store, "t".into()).unwrap().starts_with("GET /bucket/t "));
}

#[test]
#[cfg(unix)]
fn a_credential_process_runs_again_only_when_its_credentials_end() {
    for (year, runs_again) in [(2999, false), (2001, true)] {
        let world = World::new();
        let json =
            format!(r#"{{"AccessKeyId":"K%s","SecretAccessKey":"s","Expiration":"{year}-01-01T00:00:00Z"}}"#);
        let store = world.with_credential_process(&format!("printf '{json}' $$"));
        assert_eq!(world.signer(&store) != world.signer(&store), runs_again);
    }
}

#[test]
#[cfg(unix)]
fn a_failed_credential_process_is_named_and_not_quoted() {
    for command in ["echo '\"hunter2\"'", "false hunter2"] {
        let world = World::new();
        let message =
            world.request(&world.with_credential_process(command), "t".into()).unwrap_err().to_string();
        assert!(message.contains("credential_process of the AWS profile \"tool\" failed"), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn wrong_s3_settings_are_refused_without_quoting_them() {
    let world = World::new();
    for (key, value, expected) in [
        ("aws_profile", "absent", "no AWS profile \"absent\""),
        ("aws_profile", "sso", "aws configure export-credentials --profile sso"),
        ("aws_secret_acess_key", "hunter2", "aws_secret_acess_key is not a setting"),
        ("aws_secret_access_key", "hunter2", "Missing AccessKeyId"),
        ("aws_session_token", "hunter2\nx", "unprintable"),
        ("aws_region", "hunter2/x", "aws_region must be"),
        ("aws_endpoint", "http://me:hunter2@127.0.0.1", "endpoint must look like"),
        ("aws_endpoint", "127.0.0.1:9000", "endpoint must look like"),
        ("fs.s3a.encryption.algorithm", "SSE-KMS", "use aws_server_side_encryption"),
    ] {
        let message = world.s3(&[(key, value)], &[]).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn google_and_azure_urls_name_their_bucket_and_folder() {
    let world = World::new();
    let account = serde_json::json!({
        "gcs_base_url": world.endpoint, "disable_oauth": true, "client_email": "", "private_key": "", "private_key_id": ""
    });
    let settings = options(&[
        ("google_service_account_key", &account.to_string()),
        ("google_allow_http", "true"),
        ("azure_storage_endpoint", &world.endpoint),
        ("azure_storage_account_name", "account"),
        ("azure_storage_account_key", "ZHVtbXk="),
    ]);
    for url in ["gs://lake/t", "az://lake/t/", "abfs://lake/t", "abfss://lake@account.dfs.core.windows.net/t"]
    {
        let (store, folder) = connect(&url.parse().unwrap(), &settings).unwrap();
        let request = world.request(&store, folder).unwrap();
        assert!(request.starts_with("GET /lake/t "), "{url}: {request}");
    }
}

#[test]
fn other_schemes_are_refused_by_name() {
    let error = connect(&"hdfs://127.0.0.1/t".parse().unwrap(), &Options::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().starts_with("hdfs://"));
}
