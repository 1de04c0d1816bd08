//! The byte stream beneath the driver: a TCP or Unix socket, a large read buffer, and TLS.
//!
//! The driver gets a stream that is ready for the startup message, and only borrows it. So a login can be adapted
//! between the two, and the stream can be closed in good order after the driver is gone.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::oneshot;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::address::Host;
use crate::link::KEEPALIVE;

/// The driver reads 8 KB at a time and rustls 4 KB, which would cost a system call each.
const READ_BUFFER_BYTES: usize = 128 * 1024;
/// More than socket buffers hold of a cancelled query's rows. Past it, the query is still running.
const DRAIN_LIMIT_BYTES: u64 = 16 * 1024 * 1024;
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];
const TERMINATE: [u8; 5] = [b'X', 0, 0, 0, 4];

/// One server, where a host name may stand for several.
#[derive(Clone)]
pub enum Endpoint {
    Tcp(SocketAddr),
    Unix(String),
}

impl Endpoint {
    pub async fn all_of(host: &Host) -> io::Result<Vec<Self>> {
        Ok(match host.ip {
            Some(ip) => vec![Self::Tcp((ip, host.port).into())],
            None if host.is_socket() => vec![Self::Unix(host.socket_path())],
            None => tokio::net::lookup_host((host.name.as_str(), host.port)).await?.map(Self::Tcp).collect(),
        })
    }

    pub async fn dial(&self) -> io::Result<Socket> {
        let socket: Box<dyn Io> = match self {
            Self::Unix(path) => Box::new(UnixStream::connect(path).await?),
            Self::Tcp(address) => {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true)?;
                SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
                Box::new(socket)
            }
        };
        Ok(Socket(BufReader::with_capacity(READ_BUFFER_BYTES, socket)))
    }
}

trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Io for T {}

pub struct Socket(BufReader<Box<dyn Io>>);

/// What it takes to encrypt a socket to one host.
#[derive(Clone)]
pub struct Tls {
    pub connector: MakeRustlsConnect,
    pub host_name: String,
}

impl Socket {
    pub fn plain(self) -> Stream {
        Stream::new(Transport::Plain(self))
    }

    /// Asks for TLS. The stream stays plain if the server offers none.
    pub async fn negotiate(mut self, tls: &Tls) -> io::Result<Stream> {
        // Read past the buffer, so that nothing sent in the clear is taken in with the answer.
        let socket = self.0.get_mut();
        socket.write_all(&SSL_REQUEST).await?;
        match socket.read_u8().await? {
            b'S' => {}
            b'N' => return Ok(self.plain()),
            b'E' => return Err(io::Error::other("the server cannot start a session; see its log")),
            _ => return Err(io::Error::other("what answers there is not PostgreSQL; check the port")),
        }
        let Ok(connect) = MakeTlsConnect::<TcpStream>::make_tls_connect(&mut tls.connector.clone(), &tls.host_name);
        Ok(Stream::new(Transport::Encrypted(Box::new(connect.connect(self.0).await?))))
    }
}

enum Transport {
    Plain(Socket),
    Encrypted(Box<dyn TlsStream + Send + Sync + Unpin>),
}

pub struct Stream {
    transport: Transport,
    whole_writes: u64,
    is_in_mid_message: bool,
    /// Read from the server, but not yet by the driver.
    unread: Vec<u8>,
    skips_next_write: bool,
}

/// Runs the same code on either kind of transport.
macro_rules! with_io {
    ($stream:expr, |$io:ident| $body:expr) => {
        match &mut $stream.transport {
            Transport::Plain(Socket($io)) => $body,
            Transport::Encrypted($io) => $body,
        }
    };
}

impl Stream {
    fn new(transport: Transport) -> Self {
        Self { transport, whole_writes: 0, is_in_mid_message: false, unread: Vec::new(), skips_next_write: false }
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.transport, Transport::Encrypted(_))
    }

    /// During a login, whatever follows the startup message answers a request for the password.
    pub fn has_sent_password(&self) -> bool {
        self.whole_writes > 1
    }

    /// The receiver gets the stream back when the loan is dropped. Without a receiver, the stream closes then.
    pub fn lend(self) -> (Loan, oneshot::Receiver<Self>) {
        let (owner, returned) = oneshot::channel();
        (Loan(Some((self, owner))), returned)
    }

    /// Ends the session, and waits until the server has let go of it.
    pub async fn terminate(mut self) -> io::Result<()> {
        // These bytes must never complete a message that was cut short.
        if !self.is_in_mid_message {
            with_io!(self, |io| io.write_all(&TERMINATE).await)?;
        }
        with_io!(self, |io| io.shutdown().await)?;
        self.wait_for_end().await
    }

    pub async fn wait_for_end(mut self) -> io::Result<()> {
        with_io!(self, |io| tokio::io::copy(&mut io.take(DRAIN_LIMIT_BYTES), &mut tokio::io::sink()).await)?;
        Ok(())
    }
}

/// A stream in the driver's hands.
pub struct Loan(Option<(Stream, oneshot::Sender<Stream>)>);

impl Loan {
    /// Lets the driver take over a login that has begun: its startup message is dropped, and it reads `unread` first.
    pub fn resume(mut self, unread: Vec<u8>) -> Self {
        (self.stream().unread, self.stream().skips_next_write) = (unread, true);
        self
    }

    fn stream(&mut self) -> &mut Stream {
        &mut self.0.as_mut().expect("the stream is held until the drop").0
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some((stream, owner)) = self.0.take() {
            drop(owner.send(stream));
        }
    }
}

impl AsyncRead for Loan {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let stream = self.stream();
        if !stream.unread.is_empty() {
            let count = stream.unread.len().min(buffer.remaining());
            buffer.put_slice(stream.unread.drain(..count).as_slice());
            return Poll::Ready(Ok(()));
        }
        with_io!(stream, |io| Pin::new(io).poll_read(cx, buffer))
    }
}

impl AsyncWrite for Loan {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let stream = self.stream();
        if std::mem::take(&mut stream.skips_next_write) {
            return Poll::Ready(Ok(bytes.len()));
        }
        let written = with_io!(stream, |io| Pin::new(io).poll_write(cx, bytes));
        // The driver always offers whole messages, or what is left of them.
        stream.is_in_mid_message = !matches!(written, Poll::Ready(Ok(count)) if count == bytes.len());
        stream.whole_writes += u64::from(!stream.is_in_mid_message);
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        with_io!(self.stream(), |io| Pin::new(io).poll_flush(cx))
    }

    /// Closing is left to the owner, who may want to hear the server hang up first.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}

impl TlsStream for Loan {
    fn channel_binding(&self) -> ChannelBinding {
        match &self.0 {
            Some((Stream { transport: Transport::Encrypted(tls), .. }, _)) => tls.channel_binding(),
            _ => ChannelBinding::none(),
        }
    }
}

/// Stands in for the driver's TLS handshake, since it takes a channel binding only from the result of one.
pub struct Negotiated;

impl TlsConnect<Loan> for Negotiated {
    type Stream = Loan;
    type Error = Infallible;
    type Future = Ready<Result<Loan, Infallible>>;

    fn connect(self, stream: Loan) -> Self::Future {
        ready(Ok(stream))
    }
}
