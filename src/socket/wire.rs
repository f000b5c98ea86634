//! The two halves of a socket's connection, plain or under TLS. Neither ever blocks.

use std::{
    io::{self, ErrorKind::WouldBlock, IoSlice, Read, Write},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tokio_rustls::rustls::ServerConnection;

struct Tls {
    session: ServerConnection,
    /// How many bytes have been encrypted, and not yet reported as written.
    sealed: usize,
}

pub struct Reader(OwnedReadHalf, Option<Arc<Mutex<Tls>>>);
pub struct Writer(OwnedWriteHalf, Option<Arc<Mutex<Tls>>>);

pub fn split(stream: TcpStream, tls: Option<ServerConnection>) -> (Reader, Writer) {
    let ((reader, writer), tls) =
        (stream.into_split(), tls.map(|session| Arc::new(Mutex::new(Tls { session, sealed: 0 }))));
    (Reader(reader, tls.clone()), Writer(writer, tls))
}

/// The stream as rustls wants it.
struct Bare<'a>(&'a TcpStream);

/// The same for reading. After a short read, tokio knows that the next would find nothing, which saves that call.
struct Polled<'a, 'b>(&'a mut OwnedReadHalf, &'a mut Context<'b>);

impl Read for Polled<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(buffer);
        match Pin::new(&mut *self.0).poll_read(self.1, &mut buffer) {
            Poll::Ready(outcome) => outcome.map(|()| buffer.filled().len()),
            Poll::Pending => Err(WouldBlock.into()),
        }
    }
}

impl Write for Bare<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.try_write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.0.try_write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Reader {
    /// A read into a buffer of `size` that gives this much has probably left more behind.
    pub fn fill(&self, size: usize) -> usize {
        // TLS gives one record at a time.
        if self.1.is_some() { size.min(16 << 10) } else { size }
    }

    /// Returns how many bytes it has read, which is 0 at the end.
    pub fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let Some(tls) = &self.1 else {
            let mut buffer = ReadBuf::new(buffer);
            return Pin::new(&mut self.0).poll_read(cx, &mut buffer).map_ok(|()| buffer.filled().len());
        };
        let session = &mut tls.lock().session;
        loop {
            match session.reader().read(buffer) {
                Err(error) if error.kind() == WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
            match session.read_tls(&mut Polled(&mut self.0, cx)) {
                Err(error) if error.kind() == WouldBlock => return Poll::Pending,
                Err(error) => return Poll::Ready(Err(error)),
                Ok(_) => _ = session.process_new_packets().map_err(io::Error::other)?,
            }
        }
    }

    /// Ready when a read may find something.
    pub fn poll_readable(&self, cx: &mut Context<'_>) -> Poll<()> {
        let has_plaintext = self.1.as_ref().is_some_and(|tls| !tls.lock().session.wants_read());
        if has_plaintext { Poll::Ready(()) } else { self.0.as_ref().poll_read_ready(cx).map(drop) }
    }
}

impl Writer {
    /// Bytes count as written once the kernel has them. After `WouldBlock`, the next call must begin with the same.
    pub fn write(&self, slices: &[IoSlice]) -> io::Result<usize> {
        let Some(tls) = &self.1 else {
            return if let [only] = slices { self.0.try_write(only) } else { self.0.try_write_vectored(slices) };
        };
        let Tls { session, sealed } = &mut *tls.lock();
        if *sealed == 0 {
            *sealed = session.writer().write_vectored(slices)?;
        }
        while session.wants_write() {
            session.write_tls(&mut Bare(self.0.as_ref()))?;
        }
        Ok(std::mem::take(sealed))
    }

    /// How many of the bytes that it was last given can no longer be taken back.
    pub fn committed(&self) -> usize {
        self.1.as_ref().map_or(0, |tls| tls.lock().sealed)
    }

    pub fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.as_ref().poll_write_ready(cx)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(tls) = &self.1 {
            tls.lock().session.send_close_notify();
            _ = self.write(&[]);
        }
    }
}
