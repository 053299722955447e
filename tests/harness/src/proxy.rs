//! A TCP proxy that stages outages.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Condvar, Mutex};

use crate::listener::Listener;
use crate::lock;

/// Forwards a loopback port to a target until told otherwise.
///
/// Kafka tells clients where to connect, so for it use [`KafkaOptions::proxied`].
///
/// [`KafkaOptions::proxied`]: crate::KafkaOptions::proxied
pub struct Proxy {
    listener: Listener,
    gate: Arc<Gate>,
}

#[derive(Default)]
struct Gate {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    mode: Mode,
    connections: HashMap<u64, [Arc<TcpStream>; 2]>,
    accepted: u64,
}

#[derive(Default, PartialEq, Clone, Copy)]
enum Mode {
    #[default]
    Open,
    Cut,
    Stalled,
}

impl Proxy {
    /// Starts forwarding to `HOST:PORT`, which may have `http://` before it.
    pub fn to(target: &str) -> Self {
        let target = target.rsplit("://").next().unwrap_or(target).to_owned();
        let gate = Arc::new(Gate::default());
        let serving = gate.clone();
        Self { listener: Listener::start(move |client| serving.serve(client, &target)), gate }
    }

    /// The `HOST:PORT` to connect to.
    pub fn address(&self) -> &str {
        &self.listener.address
    }

    /// The address with `http://` before it.
    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// Closes every connection, and each new one, as if the target had died.
    pub fn cut(&self) {
        self.set(Mode::Cut);
    }

    /// Holds all data without a word, as a broken network does. It arrives late, after
    /// [`restore`](Self::restore).
    pub fn stall(&self) {
        self.set(Mode::Stalled);
    }

    /// Forwards again.
    pub fn restore(&self) {
        self.set(Mode::Open);
    }

    fn set(&self, mode: Mode) {
        let mut state = lock(&self.gate.state);
        state.mode = mode;
        if mode == Mode::Cut {
            for stream in state.connections.values().flatten() {
                let _ = stream.shutdown(Shutdown::Both);
            }
        }
        self.gate.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
    }
}

impl Gate {
    fn serve(&self, client: TcpStream, target: &str) {
        let mut state = lock(&self.state);
        if state.mode == Mode::Cut {
            return;
        }
        let Ok(server) = TcpStream::connect(target) else { return };
        let _ = server.set_nodelay(true);
        let (client, server) = (Arc::new(client), Arc::new(server));
        state.accepted += 1;
        let id = state.accepted;
        state.connections.insert(id, [client.clone(), server.clone()]);
        drop(state);
        std::thread::scope(|scope| {
            scope.spawn(|| self.pump(&client, &server));
            self.pump(&server, &client);
        });
        lock(&self.state).connections.remove(&id);
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let count = from.read(&mut buffer).unwrap_or(0);
            drop(self.changed.wait_while(lock(&self.state), |state| state.mode == Mode::Stalled));
            if count == 0 || to.write_all(&buffer[..count]).is_err() {
                let _ = to.shutdown(Shutdown::Write);
                return;
            }
        }
    }
}
