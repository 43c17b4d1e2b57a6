//! The floor: one `write` of the same bytes to each socket, and nothing else. It has Nchan's interface.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
};

use anyhow::Result;

pub fn serve(address: SocketAddr) -> Result<()> {
    let mut streams = Vec::new();
    for socket in TcpListener::bind(address)?.incoming() {
        let mut socket = socket?;
        socket.set_nodelay(true)?;
        match read_body(&socket)? {
            None => {}
            Some(body) if body.is_empty() => {
                socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")?;
                streams.push(socket);
            }
            Some(body) => {
                socket.write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n")?;
                let frame = [b"event: message\ndata: ", &body[..], b"\n\n"].concat();
                streams.retain_mut(|stream| stream.write_all(&frame).is_ok());
            }
        }
    }
    Ok(())
}

/// `None` for a connection that closes without a request, as the readiness probe does.
fn read_body(socket: &TcpStream) -> Result<Option<Vec<u8>>> {
    let (mut reader, mut line, mut body) = (BufReader::new(socket), String::new(), Vec::new());
    while line != "\r\n" {
        line.clear();
        if reader.read_line(&mut line)? == 0 {
            return Ok(None);
        }
        if let Some(length) = line.strip_prefix("content-length:") {
            body.resize(length.trim().parse()?, 0);
        }
    }
    reader.read_exact(&mut body)?;
    Ok(Some(body))
}
