//! How a body's pieces reach a socket.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::FutureExt;
use listenmux_http::http1::{Framing, Output};
use tokio::io::AsyncWrite;

/// A socket that takes at most so many bytes with each write, and keeps the writes apart.
struct Narrow(usize, Vec<Vec<u8>>);

impl AsyncWrite for Narrow {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let offered = parts.iter().flat_map(|part| part.iter().copied());
        let taken = Vec::from_iter(offered.take(self.0));
        let count = taken.len();
        self.1.push(taken);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// An output that has been given chunks of 16 KiB and of 3 bytes by turns until it was full, and what it must write.
fn filled() -> (Output, Vec<u8>) {
    let (mut output, mut expected) = (Output::default(), Vec::new());
    for (letter, size) in ('a'..='z').zip([16 << 10, 3].into_iter().cycle()) {
        if output.has_room() {
            let text = letter.to_string().repeat(size);
            expected.extend(format!("{size:x}\r\n{text}\r\n").bytes());
            output.piece(&Bytes::from(text), Framing::Chunked);
        }
    }
    (output, expected)
}

fn writes_of(mut output: Output, most: usize) -> Vec<Vec<u8>> {
    let mut socket = Narrow(most, Vec::new());
    let sent = poll_fn(|cx| output.poll_send(cx, &mut socket)).now_or_never();
    sent.unwrap().unwrap();
    socket.1
}

#[test]
fn chunks_are_gathered_into_one_write_of_a_bounded_size() {
    let (output, expected) = filled();
    assert_eq!(expected.len() >> 10, 64);
    assert!(writes_of(output, usize::MAX) == [expected]);
}

#[test]
fn gathered_chunks_keep_their_order_wherever_a_write_stops() {
    for most in [5, 4_099, 16 << 10] {
        let (output, expected) = filled();
        assert!(writes_of(output, most).concat() == expected, "{most}");
    }
    let (output, expected) = filled();
    assert!(output.into_bytes() == expected);
}
