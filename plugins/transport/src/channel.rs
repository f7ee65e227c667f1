//! Messages on a socket: a mark, a JSON body, and blobs that are too large for JSON.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tenon_plugin_api::abi::Blob;

/// Starts every message, so that stray bytes are not taken for a length.
const MARK: u64 = u64::from_le_bytes(*b"tenon\0\0\x01");
const MAX_BODY_BYTES: u64 = 1 << 30;
const MAX_BLOBS: u64 = 1 << 24;

/// A request or a reply.
pub struct Message<T> {
    /// What travels as JSON.
    pub body: T,
    /// Bytes that are too many for JSON, such as weights.
    pub blobs: Vec<Blob>,
}

/// One end of the socket.
pub struct Channel(BufReader<DeadlineSocket>);

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self(BufReader::new(DeadlineSocket { socket, deadline: None }))
    }

    /// From this time on, sending and receiving fail with [`ErrorKind::WouldBlock`].
    pub fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.0.get_mut().deadline = deadline;
    }

    pub fn send(&mut self, body: &impl Serialize, blobs: &[Blob]) -> io::Result<()> {
        let body = serde_json::to_vec(body)?;
        let mut out = BufWriter::new(self.0.get_mut());
        for word in [MARK, blobs.len() as u64] {
            out.write_all(&word.to_le_bytes())?;
        }
        for part in [&body[..]].into_iter().chain(blobs.iter().map(|blob| &**blob)) {
            out.write_all(&(part.len() as u64).to_le_bytes())?;
            out.write_all(part)?;
        }
        out.flush()
    }

    /// Fails with [`ErrorKind::InvalidData`] if what arrives is not a `T`.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Message<T>> {
        if self.word(u64::MAX)? != MARK {
            return Err(nonsense("stray bytes"));
        }
        let count = self.word(MAX_BLOBS)?;
        let body = serde_json::from_slice(&self.part(MAX_BODY_BYTES)?).map_err(nonsense)?;
        let blobs = (0..count).map(|_| self.part(u64::MAX).map(Blob::new));
        Ok(Message { body, blobs: blobs.collect::<io::Result<_>>()? })
    }

    fn word(&mut self, most: u64) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes)?;
        let word = u64::from_le_bytes(bytes);
        if word > most { Err(nonsense(format!("a length of {word}"))) } else { Ok(word) }
    }

    /// Memory grows with the bytes that arrive, and not with the length that is claimed.
    fn part(&mut self, most: u64) -> io::Result<Vec<u8>> {
        let len = self.word(most)?;
        let mut bytes = Vec::with_capacity(len.min(1 << 24) as usize);
        self.0.by_ref().take(len).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == len { Ok(bytes) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }
}

fn nonsense(what: impl ToString) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what.to_string())
}

/// A socket with one deadline for a whole exchange, which a trickle of bytes does not extend.
struct DeadlineSocket {
    socket: UnixStream,
    deadline: Option<Instant>,
}

impl DeadlineSocket {
    fn time_left(&self) -> io::Result<Option<Duration>> {
        match self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(left) if left.is_zero() => Err(ErrorKind::WouldBlock.into()),
            left => Ok(left),
        }
    }
}

impl Read for DeadlineSocket {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(self.time_left()?)?;
        self.socket.read(bytes)
    }
}

impl Write for DeadlineSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(self.time_left()?)?;
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn receive(words: &[u64]) -> ErrorKind {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        words.iter().for_each(|word| theirs.write_all(&word.to_le_bytes()).unwrap());
        drop(theirs);
        Channel::new(ours).receive::<u64>().err().unwrap().kind()
    }

    #[test]
    fn a_claimed_length_is_not_believed() {
        let number = u64::from_le_bytes(*b"12345678");
        assert_eq!(receive(&[7]), ErrorKind::InvalidData);
        assert_eq!(receive(&[MARK, u64::MAX]), ErrorKind::InvalidData);
        assert_eq!(receive(&[MARK, 0, u64::MAX]), ErrorKind::InvalidData);
        assert_eq!(receive(&[MARK, 0, 8, 0]), ErrorKind::InvalidData);
        assert_eq!(receive(&[MARK, 1, 8, number, u64::MAX]), ErrorKind::UnexpectedEof);
    }
}
