//! Stands in front of a registry, records requests, and misbehaves as a test tells it to.

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{io, thread};

use super::http::Message;

const DEADLINE: Duration = Duration::from_secs(60);

/// What happens to one request.
pub enum Action {
    Pass,
    /// Closes the connection after this many bytes of the body.
    Cut(usize),
    /// Goes silent after this many bytes of the body, until the client leaves.
    Stall(usize),
    /// Changes the body's last byte.
    Corrupt,
    /// Answers in the registry's place.
    Reply(Message),
}

type Rule = Box<dyn FnMut(&Message) -> Action + Send>;

pub struct Proxy {
    /// `127.0.0.1:<port>`
    pub address: String,
    shared: Arc<Shared>,
}

struct Shared {
    upstream: String,
    rule: Mutex<Rule>,
    requests: Mutex<Vec<Message>>,
    arrived: Condvar,
    stopped: AtomicBool,
}

impl Proxy {
    /// It passes everything until it is given a rule.
    pub fn start(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let address = listener.local_addr().expect("an address").to_string();
        let shared = Arc::new(Shared {
            upstream: upstream.into(),
            rule: Mutex::new(Box::new(|_| Action::Pass)),
            requests: Mutex::default(),
            arrived: Condvar::new(),
            stopped: AtomicBool::new(false),
        });
        let proxy = Self { address, shared: shared.clone() };
        thread::spawn(move || {
            let is_running = |_: &TcpStream| !shared.stopped.load(Ordering::SeqCst);
            for client in listener.incoming().flatten().take_while(is_running) {
                let shared = shared.clone();
                thread::spawn(move || shared.serve(&client));
            }
        });
        proxy
    }

    pub fn rule(&self, rule: impl FnMut(&Message) -> Action + Send + 'static) {
        *self.shared.rule.lock().expect("no rule panicked") = Box::new(rule);
    }

    /// Does `action` to requests whose target contains `part`, and passes the others.
    pub fn on(&self, part: &str, mut action: impl FnMut() -> Action + Send + 'static) {
        let part = part.to_owned();
        self.rule(move |it| if it.target().contains(&part) { action() } else { Action::Pass });
    }

    /// The requests so far whose target contains `part`.
    pub fn requests(&self, part: &str) -> Vec<Message> {
        let requests = self.shared.requests.lock().expect("an intact log");
        requests.iter().filter(|request| request.target().contains(part)).cloned().collect()
    }

    /// Blocks until the rule has been applied to such a request.
    pub fn wait_for(&self, part: &str) {
        let requests = self.shared.requests.lock().expect("an intact log");
        let is_absent = |all: &mut Vec<Message>| !all.iter().any(|it| it.target().contains(part));
        let waited = self.shared.arrived.wait_timeout_while(requests, DEADLINE, is_absent);
        assert!(!waited.expect("an intact log").1.timed_out(), "nobody asked for {part}");
    }
}

impl Shared {
    fn serve(&self, mut client: &TcpStream) -> io::Result<()> {
        let request = Message::read(client)?;
        let action = (self.rule.lock().expect("no rule panicked"))(&request);
        self.requests.lock().expect("an intact log").push(request.clone());
        self.arrived.notify_all();
        let forward = || request.send(&self.upstream);
        match action {
            Action::Pass => forward()?.write(client, usize::MAX),
            Action::Cut(bytes) => forward()?.write(client, bytes),
            Action::Stall(bytes) => {
                forward()?.write(client, bytes)?;
                io::copy(&mut client, &mut io::sink()).map(drop)
            }
            Action::Corrupt => {
                let mut response = forward()?;
                *response.body.last_mut().expect("a body to corrupt") ^= 1;
                response.write(client, usize::MAX)
            }
            Action::Reply(response) => response.write(client, usize::MAX),
        }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.stopped.store(true, Ordering::SeqCst);
        // Wakes the listening thread.
        _ = TcpStream::connect(&self.address);
    }
}
