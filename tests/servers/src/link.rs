//! A network link to one of our servers that a test can break.

use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

/// A loopback relay. Clients connect to it in place of the server.
pub struct Link {
    address: SocketAddr,
    /// Both ends of every connection, or `None` while the link is cut.
    sockets: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Link {
    /// A working link to `server`.
    pub fn to(server: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let link =
            Self { address: listener.local_addr().unwrap(), sockets: Arc::new(Mutex::new(Some(vec![]))) };
        let sockets = link.sockets.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                if let Some(sockets) = &mut *sockets.lock().unwrap()
                    && let Ok(server) = TcpStream::connect(server)
                {
                    relay(&client, &server);
                    relay(&server, &client);
                    sockets.extend([client, server]);
                }
            }
        });
        link
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Breaks every connection, and each new one until [`mend`](Self::mend).
    pub fn cut(&self) {
        for socket in self.sockets.lock().unwrap().take().into_iter().flatten() {
            socket.shutdown(Shutdown::Both).ok();
        }
    }

    /// Lets new connections through again.
    pub fn mend(&self) {
        self.sockets.lock().unwrap().get_or_insert_default();
    }
}

pub(crate) fn relay(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    to.set_nodelay(true).ok();
    thread::spawn(move || {
        io::copy(&mut from, &mut to).ok();
        to.shutdown(Shutdown::Both).ok();
    });
}

/// Waits for something that another thread or process brings about. Panics after two minutes.
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
