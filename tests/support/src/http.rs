//! Just enough HTTP to talk to a registry and to stand in front of one: a request per connection.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

/// A request or a response.
#[derive(Debug, Clone)]
pub struct Message {
    first_line: String,
    /// With names in lower case.
    headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Message {
    /// HTTP/1.0, so that the answer is never chunked.
    pub fn request(method: &str, target: &str) -> Self {
        Self::new(format!("{method} {target} HTTP/1.0"))
    }

    pub fn response(status: u16) -> Self {
        Self::new(format!("HTTP/1.0 {status} Scripted"))
    }

    fn new(first_line: String) -> Self {
        Self { first_line, headers: BTreeMap::new(), body: Vec::new() }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.to_lowercase(), value.into());
        self
    }

    pub fn with_body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    /// A request's path and query.
    pub fn target(&self) -> &str {
        self.first_line.split(' ').nth(1).unwrap_or_default()
    }

    pub fn is_success(&self) -> bool {
        self.first_line.split(' ').nth(1).is_some_and(|status| status.starts_with('2'))
    }

    pub fn read(stream: &TcpStream) -> io::Result<Self> {
        let mut reader = BufReader::new(stream);
        let mut lines = reader.by_ref().lines();
        let first_line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
        let mut message = Self::new(first_line.replace("HTTP/1.1", "HTTP/1.0"));
        for line in lines {
            let line = line?;
            let Some((name, value)) = line.split_once(':') else { break };
            message = message.with(name, value.trim());
        }
        let until_closed = if first_line.starts_with("HTTP/") { u64::MAX } else { 0 };
        let length = message.header("content-length").and_then(|it| it.parse().ok());
        reader.take(length.unwrap_or(until_closed)).read_to_end(&mut message.body)?;
        Ok(message)
    }

    /// Announces the whole body, but sends at most `max_body_bytes` of it.
    pub fn write(&self, mut stream: &TcpStream, max_body_bytes: usize) -> io::Result<()> {
        let mut head = format!("{}\r\ncontent-length: {}\r\n", self.first_line, self.body.len());
        for (name, value) in self.headers.iter().filter(|(name, _)| *name != "content-length") {
            head += &format!("{name}: {value}\r\n");
        }
        stream.write_all(format!("{head}\r\n").as_bytes())?;
        stream.write_all(&self.body[..self.body.len().min(max_body_bytes)])
    }

    pub fn send(self, address: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        self.with("host", address).write(&stream, usize::MAX)?;
        Self::read(&stream)
    }
}
