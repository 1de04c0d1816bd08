//! Commands and their answers, over a stream. One statement is sent at a time, and the server may ask for no file.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use mysql_common::constants::{CapabilityFlags, Command, MAX_PAYLOAD_LEN};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{Column, ComStmtClose, ComStmtExecuteRequestBuilder, StmtPacket};
use mysql_common::proto::MySerialize;
use mysql_common::proto::codec::PacketCodec;
use rowcall_common::{Code, Result};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_rustls::TlsConnector;

use super::error::{broken, malformed, refusal};

pub(super) const CAPABILITIES: CapabilityFlags = CapabilityFlags::CLIENT_PROTOCOL_41
    .union(CapabilityFlags::CLIENT_LONG_PASSWORD)
    .union(CapabilityFlags::CLIENT_SECURE_CONNECTION)
    .union(CapabilityFlags::CLIENT_TRANSACTIONS)
    .union(CapabilityFlags::CLIENT_PLUGIN_AUTH);
/// The protocol's own limit.
pub(super) const MAX_PACKET_BYTES: u32 = 1 << 30;
const READ_BYTES: usize = 128 * 1024;

pub(super) const OK: u8 = 0;
const NULL: u8 = 0xFB;
const END: u8 = 0xFE;
const ERROR: u8 = 0xFF;

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub(super) struct Wire {
    stream: Box<dyn Stream>,
    codec: PacketCodec,
    received: BytesMut,
    packet: Vec<u8>,
    /// From a command until the end of its answer.
    busy: bool,
    /// By the last statement.
    pub affected: u64,
}

/// A row of a small answer, as text.
pub(super) struct Record {
    columns: Arc<[Column]>,
    cells: Vec<Option<String>>,
}

impl Record {
    /// Empty for NULL, and for a column that this server does not have.
    pub(super) fn text(&self, name: &str) -> &str {
        let place = self.columns.iter().position(|column| column.name_ref().eq_ignore_ascii_case(name.as_bytes()));
        place.and_then(|place| self.cells[place].as_deref()).unwrap_or_default()
    }

    pub(super) fn texts(self) -> Vec<String> {
        self.cells.into_iter().map(Option::unwrap_or_default).collect()
    }

    /// Zero for NULL.
    pub(super) fn number<T: std::str::FromStr + Default>(&self, name: &str) -> T {
        self.text(name).parse().unwrap_or_default()
    }
}

impl Wire {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        let mut codec = PacketCodec::default();
        codec.max_allowed_packet = MAX_PACKET_BYTES as usize;
        Self { stream, codec, received: BytesMut::new(), packet: Vec::new(), busy: false, affected: 0 }
    }

    pub(super) async fn encrypt(self, config: Arc<ClientConfig>, host: &str) -> Result<Self> {
        let name = ServerName::try_from(host.to_owned()).map_err(|error| Code::Invalid.error(error))?;
        // rustls reads 4 KB at a time, which would cost a system call each.
        let stream = BufReader::with_capacity(READ_BYTES, self.stream);
        let stream = TlsConnector::from(config).connect(name, stream).await.map_err(broken)?;
        // Nothing that came in the clear is kept.
        Ok(Self { stream: Box::new(stream), received: BytesMut::new(), ..self })
    }

    pub(super) fn is_busy(&self) -> bool {
        self.busy
    }

    /// The next packet, unless it is an error.
    #[inline]
    pub(super) async fn read(&mut self) -> Result<&[u8]> {
        self.packet.clear();
        while !self.codec.decode(&mut self.received, &mut self.packet).map_err(|_| malformed())? {
            self.received.reserve(READ_BYTES);
            if self.stream.read_buf(&mut self.received).await.map_err(broken)? == 0 {
                return Err(broken(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        if let [ERROR, details @ ..] = &self.packet[..] {
            self.busy = false;
            return Err(refusal(details));
        }
        Ok(&self.packet)
    }

    pub(super) async fn write(&mut self, mut packet: &[u8]) -> Result<()> {
        let mut framed = BytesMut::new();
        self.codec.encode(&mut packet, &mut framed).map_err(|error| Code::Unsupported.error(error))?;
        self.stream.write_all(&framed).await.map_err(broken)?;
        self.stream.flush().await.map_err(broken)
    }

    async fn command(&mut self, packet: &[u8]) -> Result<()> {
        if std::mem::replace(&mut self.busy, true) {
            return Err(Code::Internal.error("the last answer was not read to its end"));
        }
        self.codec.reset_seq_id();
        self.write(packet).await
    }

    /// The next row of an answer.
    #[inline]
    pub(super) async fn row(&mut self) -> Result<Option<&[u8]>> {
        if is_end(self.read().await?) {
            self.busy = false;
            return Ok(None);
        }
        Ok(Some(&self.packet))
    }

    async fn columns(&mut self, count: u64) -> Result<Vec<Column>> {
        let mut columns = Vec::new();
        for _ in 0..count {
            columns.push(ParseBuf(self.read().await?).parse(()).map_err(|_| malformed())?);
        }
        if count > 0 && !is_end(self.read().await?) {
            return Err(malformed());
        }
        Ok(columns)
    }

    /// The columns of an answer. Rows follow if there are any.
    async fn heading(&mut self) -> Result<Vec<Column>> {
        let mut packet = ParseBuf(self.read().await?);
        let count = packet.checked_eat_lenenc_int().ok_or_else(malformed)?;
        self.affected = if count == 0 { packet.checked_eat_lenenc_int().ok_or_else(malformed)? } else { 0 };
        self.busy = count > 0;
        self.columns(count).await
    }

    pub(super) async fn query(&mut self, sql: &str) -> Result<Vec<Record>> {
        self.command(&[&[Command::COM_QUERY as u8], sql.as_bytes()].concat()).await?;
        let columns: Arc<[Column]> = self.heading().await?.into();
        let mut records = Vec::new();
        while !columns.is_empty()
            && let Some(row) = self.row().await?
        {
            let mut row = ParseBuf(row);
            let cells = columns.iter().map(|_| match row.0.first() {
                Some(&NULL) => row.checked_skip(1).then_some(None),
                _ => Some(Some(String::from_utf8_lossy(row.checked_eat_lenenc_str()?).into_owned())),
            });
            let cells = cells.collect::<Option<_>>().ok_or_else(malformed)?;
            records.push(Record { columns: columns.clone(), cells });
        }
        Ok(records)
    }

    pub(super) async fn one_record(&mut self, sql: &str) -> Result<Record> {
        self.query(sql).await?.pop().ok_or_else(|| Code::Query.error("the server's catalog gave no answer"))
    }

    /// The columns that a statement would send.
    pub(super) async fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        let (statement, columns) = self.prepare(sql).await?;
        self.forget(statement).await?;
        Ok(columns)
    }

    /// Returns the statement's number and its columns.
    pub(super) async fn prepare(&mut self, sql: &str) -> Result<(u32, Vec<Column>)> {
        self.prepare_with(sql, 0).await
    }

    pub(super) async fn prepare_with(&mut self, sql: &str, parameters: usize) -> Result<(u32, Vec<Column>)> {
        self.command(&[&[Command::COM_STMT_PREPARE as u8], sql.as_bytes()].concat()).await?;
        let statement: StmtPacket = ParseBuf(self.read().await?).parse(()).map_err(|_| malformed())?;
        self.columns(statement.num_params().into()).await?;
        let columns = self.columns(statement.num_columns().into()).await?;
        self.busy = false;
        if usize::from(statement.num_params()) != parameters {
            return Err(Code::Invalid.error("? stands for no value; write the value in its place"));
        }
        Ok((statement.statement_id(), columns))
    }

    /// Its rows are in binary, which alone carries every digit of a `FLOAT`.
    pub(super) async fn execute(&mut self, statement: u32) -> Result<Vec<Column>> {
        self.execute_packet(&serialized(&ComStmtExecuteRequestBuilder::new(statement).build(&[]).0)).await
    }

    pub(super) async fn execute_packet(&mut self, packet: &[u8]) -> Result<Vec<Column>> {
        self.command(packet).await?;
        self.heading().await
    }

    pub(super) async fn forget(&mut self, statement: u32) -> Result<()> {
        self.command(&serialized(&ComStmtClose::new(statement))).await?;
        self.busy = false;
        Ok(())
    }

    /// Waits for the server to hang up, by when it has freed the connection's slot.
    pub(super) async fn quit(mut self) {
        if self.command(&[Command::COM_QUIT as u8]).await.is_ok() {
            let _ = self.read().await;
        }
    }
}

/// A row can start with the same byte only if it is very long.
fn is_end(packet: &[u8]) -> bool {
    packet.first() == Some(&END) && packet.len() < MAX_PAYLOAD_LEN
}

pub(super) fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}
