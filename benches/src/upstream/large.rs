//! The upstream's large answers.

use std::{fmt, sync::LazyLock};

use anyhow::Result;
use bytes::Bytes;
use clap::ValueEnum;
use futures_util::stream;
use http::{Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Body;

/// Prose, with the escapes that a reader of JSON has to stop at.
const LINE: &[u8; 64] = br#"A line of a long file, with a \"quotation\" and with an ending\n"#;
/// A row of a query's result, with six values of a few bytes each.
const ROW: &[u8; 64] = br#"{"id":12345,"name":"Ada","ok":true,"tags":["a","bc"],"at":1.25},"#;

#[derive(Clone, Copy, Default, Deserialize, Serialize, ValueEnum)]
pub enum Shape {
    /// One long string
    #[default]
    Text,
    /// An array of small objects
    Values,
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Text => "one text",
            Self::Values => "many small values",
        })
    }
}

impl Shape {
    /// The start of a result, one MiB that may be repeated, and the result's end.
    fn parts(self) -> (&'static str, &'static Bytes, &'static str) {
        static TEXT: LazyLock<Bytes> = LazyLock::new(|| one_mib_of(LINE));
        static ROWS: LazyLock<Bytes> = LazyLock::new(|| one_mib_of(ROW));
        match self {
            Self::Text => (r#"{"content":[{"type":"text","text":""#, &TEXT, r#""}]}"#),
            Self::Values => (
                r#"{"content":[],"structuredContent":{"rows":["#,
                &ROWS,
                "{}]}}",
            ),
        }
    }
}

fn one_mib_of(piece: &[u8; 64]) -> Bytes {
    piece.repeat((1 << 20) / piece.len()).into()
}

pub fn answer(id: &Value, arguments: &Value) -> Result<Response<Body>> {
    let mib = arguments["mib"].as_u64().unwrap_or(8);
    let shape = Option::<Shape>::deserialize(&arguments["shape"])?;
    let (start, middle, end) = shape.unwrap_or_default().parts();
    let pieces = [format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{start}"#).into()]
        .into_iter()
        .chain((0..mib).map(move |_| middle.clone()))
        .chain([format!("{end}}}").into()]);
    let frames = stream::iter(pieces.map(|piece| Ok(Frame::data(piece))));
    Ok(Response::builder()
        .header(CONTENT_TYPE, "application/json")
        .body(StreamBody::new(frames).boxed_unsync())?)
}
