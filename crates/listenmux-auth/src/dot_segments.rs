//! URIs that may lead out of the prefix that they seem to have.

use percent_encoding::percent_decode;

/// Whether a server might resolve part of the URI as `.` or `..`, however often it decodes it first.
pub(crate) fn has_dot_segment(uri: &str) -> bool {
    let mut bytes = uri.as_bytes().to_vec();
    for _ in 0..4 {
        let decoded: Vec<u8> = percent_decode(&bytes).collect();
        if decoded == bytes {
            // URL parsers drop tabs and line breaks, and Windows drops trailing spaces.
            bytes.retain(|byte| *byte > b' ');
            return bytes
                .split(|byte| b"/\\?#;=&:".contains(byte))
                .any(|segment| matches!(segment, b"." | b".."));
        }
        bytes = decoded;
    }
    true
}
