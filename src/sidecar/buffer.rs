//! Room for bytes on their way. A connection holds it only while it has some, so an idle one costs none.

use std::{
    io::{self},
    pin::Pin,
    task::{Context, Poll, ready},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, Join, ReadBuf},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
};
use tokio_util::io::poll_read_buf;

const LARGE: usize = 128 * 1024;
/// Once stalled connections hold this many large buffers, the others get small ones.
const MOST_LARGE: usize = 32;
const SMALL: usize = 8 * 1024;
const MOST_IDLE: usize = 4;

struct Pool {
    idle: Vec<Vec<u8>>,
    lent: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), lent: 0 });

pub struct Buffer {
    bytes: Vec<u8>,
    consumed: usize,
}

impl Buffer {
    pub fn take() -> Self {
        let mut pool = POOL.lock();
        if pool.lent == MOST_LARGE {
            return Self { bytes: Vec::with_capacity(SMALL), consumed: 0 };
        }
        pool.lent += 1;
        Self { bytes: pool.idle.pop().unwrap_or_else(|| Vec::with_capacity(LARGE)), consumed: 0 }
    }

    pub fn has_room(&self) -> bool {
        self.bytes.len() < self.bytes.capacity()
    }

    /// It must [have room](Self::has_room), or it would grow.
    pub fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<usize>> {
        poll_read_buf(Pin::new(from), cx, &mut self.bytes)
    }

    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count;
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes.capacity() >= LARGE {
            let mut pool = POOL.lock();
            pool.lent -= 1;
            if pool.idle.len() < MOST_IDLE {
                self.bytes.clear();
                pool.idle.push(std::mem::take(&mut self.bytes));
            }
        }
    }
}

/// A socket for rustls, which by itself makes a system call for every 4 KiB that it reads.
pub type BufferedSocket = Join<ReadAhead, OwnedWriteHalf>;

pub struct ReadAhead {
    socket: OwnedReadHalf,
    held: Option<Buffer>,
}

pub fn buffered(socket: TcpStream) -> BufferedSocket {
    let (socket, writer) = socket.into_split();
    tokio::io::join(ReadAhead { socket, held: None }, writer)
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut buffer = match self.held.take() {
            Some(buffer) => buffer,
            None => {
                let mut buffer = Buffer::take();
                ready!(buffer.poll_fill(cx, &mut self.socket))?;
                buffer
            }
        };
        let count = buffer.unread().len().min(out.remaining());
        out.put_slice(&buffer.unread()[..count]);
        buffer.consume(count);
        if !buffer.unread().is_empty() {
            self.held = Some(buffer);
        }
        Poll::Ready(Ok(()))
    }
}
