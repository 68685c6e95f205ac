//! A ZooKeeper server, from the jars that come with Spark.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use crate::{cache, eventually};

/// Runs the server until the shell's input closes, and then removes its folder.
const SCRIPT: &str = r#"
java -Xmx256m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "$1/*" \
    org.apache.zookeeper.server.ZooKeeperServerMain "$2/zoo.cfg" </dev/null &
read -r _
kill $!; wait; rm -r "$2"
"#;

/// A running ZooKeeper server. It grants session time-outs from 0.2 to 60 s.
pub struct ZooKeeper {
    address: SocketAddr,
    server: Child,
}

impl ZooKeeper {
    /// This process's server.
    pub fn shared() -> &'static Self {
        static SERVER: LazyLock<ZooKeeper> = LazyLock::new(ZooKeeper::start);
        &SERVER
    }

    /// A server for one test, which ends on drop.
    pub fn start() -> Self {
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let folder = tempfile::tempdir().unwrap().keep();
        let settings = format!(
            "dataDir={}\nclientPortAddress=127.0.0.1\nclientPort={}\nadmin.enableServer=false\ntickTime=100\n\
             maxSessionTimeout=60000\nmaxClientCnxns=0\nforceSync=no\npreAllocSize=1024\n4lw.commands.whitelist=mntr\n",
            folder.display(),
            address.port()
        );
        fs::write(folder.join("zoo.cfg"), settings).unwrap();
        let log = File::create(folder.join("log")).unwrap();
        let server = Command::new("sh")
            .args(["-c", SCRIPT, "sh"])
            .args([cache::spark_jars(), folder.clone()])
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .expect("a shell starts");
        let zookeeper = Self { address, server };
        eventually("ZooKeeper starts", || {
            zookeeper.report().is_ok_and(|report| report.contains("zk_version"))
        });
        zookeeper
    }

    /// Where it listens. As text, this is its connect string.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How many sessions are open.
    pub fn sessions(&self) -> u64 {
        self.figure("zk_global_sessions")
    }

    /// How many lock nodes there are.
    pub fn ephemeral_nodes(&self) -> u64 {
        self.figure("zk_ephemerals_count")
    }

    fn figure(&self, name: &str) -> u64 {
        let report = self.report().unwrap();
        let figure = report.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        figure.unwrap_or_else(|| panic!("no {name} in {report}"))
    }

    fn report(&self) -> io::Result<String> {
        let mut connection = TcpStream::connect(self.address)?;
        connection.set_read_timeout(Some(Duration::from_secs(5)))?;
        connection.write_all(b"mntr")?;
        let mut report = String::new();
        connection.read_to_string(&mut report).map(|_| report)
    }
}

impl Drop for ZooKeeper {
    fn drop(&mut self) {
        // Waiting closes the shell's input first.
        self.server.wait().ok();
    }
}
