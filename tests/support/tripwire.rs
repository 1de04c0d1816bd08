//! A TCP proxy that reads the statements going to a test's servers, and holds a chosen one or its reply.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

/// A server's label, and words of a statement to it.
pub type Step = (&'static str, &'static str);

type Trigger = Box<dyn FnMut(&str, &str) -> bool + Send>;

#[derive(Default)]
pub struct Tripwire(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    decided: Condvar,
}

#[derive(Default)]
struct State {
    trigger: Option<Trigger>,
    holds_reply: bool,
    is_tripped: bool,
    /// Whether what is held may go on.
    passes: Option<bool>,
    connections: Vec<(&'static str, TcpStream)>,
}

impl Tripwire {
    /// The URL by which that database is reached through this, in plain text.
    pub fn before(&self, label: &'static str, url: &str) -> String {
        let (login, rest) = url.split_once("@127.0.0.1:").unwrap();
        let (port, path) = rest.split_once('/').unwrap();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let (own_port, port, shared) = (listener.local_addr().unwrap().port(), port.parse().unwrap(), self.0.clone());
        thread::spawn(move || listener.incoming().flatten().for_each(|it| drop(join(it, label, port, shared.clone()))));
        format!("{login}@127.0.0.1:{own_port}/{path}{}sslmode=disable", if path.contains('?') { '&' } else { '?' })
    }

    /// Holds the first statement, or its reply, for which `trigger` is true. It is given the label and the text.
    pub fn hold_when(&self, holds_reply: bool, trigger: impl FnMut(&str, &str) -> bool + Send + 'static) {
        let mut state = self.0.state.lock().unwrap();
        state.trigger = Some(Box::new(trigger));
        (state.holds_reply, state.is_tripped, state.passes) = (holds_reply, false, None);
    }

    /// Holds the last of these steps, or its reply, once the others have gone by in order.
    pub fn hold_at(&self, holds_reply: bool, steps: &[Step]) {
        let mut steps = Vec::from(steps).into_iter().peekable();
        self.hold_when(holds_reply, move |label, text| {
            steps.next_if(|step| step.0 == label && text.contains(step.1));
            steps.peek().is_none()
        });
    }

    pub fn is_tripped(&self) -> bool {
        self.0.state.lock().unwrap().is_tripped
    }

    pub fn release(&self) {
        self.decide(true);
    }

    /// Drops what is held, and its connection.
    pub fn cut(&self) {
        self.decide(false);
    }

    /// Closes the connections to one server, which then frees their locks.
    pub fn sever(&self, label: &str) {
        let state = self.0.state.lock().unwrap();
        state.connections.iter().filter(|it| it.0 == label).for_each(|it| drop(it.1.shutdown(Shutdown::Both)));
    }

    fn decide(&self, passes: bool) {
        let mut state = self.0.state.lock().unwrap();
        (state.trigger, state.passes) = (None, Some(passes));
        self.0.decided.notify_all();
    }
}

impl Drop for Tripwire {
    fn drop(&mut self) {
        self.cut();
        self.0.state.lock().unwrap().connections.clear();
    }
}

impl Shared {
    fn hold(&self) -> bool {
        let mut state = self.state.lock().unwrap();
        state.is_tripped = true;
        self.decided.wait_while(state, |state| state.passes.is_none()).unwrap().passes == Some(true)
    }
}

fn join(client: TcpStream, label: &'static str, port: u16, shared: Arc<Shared>) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    shared.state.lock().unwrap().connections.push((label, server.try_clone()?));
    let awaits_reply = Arc::new(AtomicBool::new(false));
    let (is_awaited, replies) = (awaits_reply.clone(), shared.clone());
    forward(server.try_clone()?, client.try_clone()?, move |_| {
        !is_awaited.swap(false, Ordering::SeqCst) || replies.hold()
    })?;
    forward(client, server, move |bytes| {
        // An isolation level is no commit.
        let text = String::from_utf8_lossy(bytes).replace("COMMITTED", "");
        let mut state = shared.state.lock().unwrap();
        let (is_it, holds_reply) = (state.trigger.take_if(|it| it(label, &text)).is_some(), state.holds_reply);
        drop(state);
        awaits_reply.fetch_or(is_it && holds_reply, Ordering::SeqCst);
        !is_it || holds_reply || shared.hold()
    })
}

fn forward(mut from: TcpStream, mut to: TcpStream, admit: impl Fn(&[u8]) -> bool + Send + 'static) -> io::Result<()> {
    to.set_nodelay(true)?;
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(bytes @ 1..) = from.read(&mut buffer) {
            if !admit(&buffer[..bytes]) || to.write_all(&buffer[..bytes]).is_err() {
                break;
            }
        }
        let _ = [to, from].map(|end| end.shutdown(Shutdown::Both));
    });
    Ok(())
}
