//! A TCP relay before a server. It counts the server's bytes and can hold them back, which places a fault at an
//! exact point of a stream.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

pub struct Relay {
    pub port: u16,
    flow: Arc<Flow>,
}

#[derive(Default)]
struct Flow {
    meter: Mutex<Meter>,
    released: Condvar,
}

#[derive(Default)]
struct Meter {
    bytes: usize,
    limit: Option<usize>,
    cut: bool,
}

impl Meter {
    fn is_holding(&self) -> bool {
        self.limit.is_some_and(|limit| self.bytes >= limit)
    }
}

impl Relay {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), flow: Arc::default() };
        let flow = relay.flow.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                // While the server is down, its clients see their connection close.
                let _ = join(client, server_port, flow.clone());
            }
        });
        relay
    }

    /// How many bytes the server has sent, over all connections.
    pub fn bytes(&self) -> usize {
        self.flow.meter.lock().unwrap().bytes
    }

    pub fn hold_after(&self, bytes: usize) {
        self.flow.meter.lock().unwrap().limit = Some(bytes);
    }

    pub fn is_holding(&self) -> bool {
        self.flow.meter.lock().unwrap().is_holding()
    }

    /// Breaks the next connection that sends a kilobyte at once, half way through those bytes.
    pub fn cut_inside_rows(&self) {
        self.flow.meter.lock().unwrap().cut = true;
    }

    pub fn release(&self) {
        self.flow.meter.lock().unwrap().limit = None;
        self.flow.released.notify_all();
    }
}

fn join(client: TcpStream, server_port: u16, flow: Arc<Flow>) -> io::Result<()> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, server_port))?;
    forward(client.try_clone()?, server.try_clone()?, |bytes| bytes)?;
    forward(server, client, move |bytes| {
        let mut meter = flow.released.wait_while(flow.meter.lock().unwrap(), |meter| meter.is_holding()).unwrap();
        meter.bytes += bytes;
        if bytes > 1024 && std::mem::take(&mut meter.cut) { bytes / 2 } else { bytes }
    })
}

/// `admit` says how many of the bytes may pass. Fewer than all ends the connection.
fn forward(mut from: TcpStream, mut to: TcpStream, admit: impl Fn(usize) -> usize + Send + 'static) -> io::Result<()> {
    to.set_nodelay(true)?;
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(bytes @ 1..) = from.read(&mut buffer) {
            let admitted = admit(bytes);
            if to.write_all(&buffer[..admitted]).is_err() || admitted < bytes {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
    Ok(())
}
