//! A connection that only publishes, with Redis's replies turned off.
//!
//! A reply would cost Redis a write and this node a wake-up for each batch, and the mesh has confirmations of its own.
//! The client library always waits for replies, so this is plain TCP. With TLS, a Redis Cluster or a server that
//! refuses `CLIENT REPLY`, the node publishes through the library.

use std::io::{self, IoSlice};

use bytes::{Buf, BufMut, BytesMut};
use redis::{ConnectionAddr, ConnectionInfo};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::Mutex,
};

const REPLY_BYTES: u64 = 256;

pub struct Publisher {
    /// With what the kernel has not taken of the last command, so that a caller may give up at any point.
    stream: Mutex<(TcpStream, BytesMut)>,
}

impl Publisher {
    /// `None` if this server cannot be used so.
    pub async fn connect(server: &ConnectionInfo) -> io::Result<Option<Self>> {
        let ConnectionAddr::Tcp(host, port) = server.addr() else { return Ok(None) };
        let (mut stream, login) = (TcpStream::connect((&**host, *port)).await?, server.redis_settings());
        stream.set_nodelay(true)?;
        let sign_in = login.password().map(|password| redis::cmd("AUTH").arg(login.username()).arg(password).take());
        let replies = |mode| redis::cmd("CLIENT").arg("REPLY").arg(mode).take();
        for command in sign_in.into_iter().chain([replies("ON")]) {
            stream.write_all(&command.get_packed_command()).await?;
            let mut reply = Vec::new();
            BufReader::new((&mut stream).take(REPLY_BYTES)).read_until(b'\n', &mut reply).await?;
            if reply != b"+OK\r\n" {
                return Ok(None);
            }
        }
        stream.write_all(&replies("OFF").get_packed_command()).await?;
        Ok(Some(Self { stream: Mutex::new((stream, BytesMut::new())) }))
    }

    pub async fn publish(&self, channel: &str, batch: &[u8]) -> io::Result<()> {
        let (stream, unsent) = &mut *self.stream.lock().await;
        stream.write_all_buf(unsent).await?;
        let head = format!("*3\r\n$7\r\nPUBLISH\r\n${}\r\n{channel}\r\n${}\r\n", channel.len(), batch.len());
        let parts @ [head, batch, end] = [head.as_bytes(), batch, b"\r\n"];
        let written = match stream.try_write_vectored(&parts.map(IoSlice::new)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            written => written?,
        };
        let mut command = Buf::chain(Buf::chain(head, batch), end);
        command.advance(written);
        unsent.put(command);
        stream.write_all_buf(unsent).await
    }
}
