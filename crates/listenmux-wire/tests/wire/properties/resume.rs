//! Whatever a client sends as an event id is refused, or means something that can be written again.

use listenmux_wire::resume::{BadId, MAX_BYTES, ResumeId, is_resume_id};

/// Returns whether the input was accepted.
pub fn check(input: &[u8]) -> bool {
    let Ok(parsed) = ResumeId::parse(input, "docs") else {
        return false;
    };
    assert!(input.len() <= MAX_BYTES);
    assert!(str::from_utf8(input).is_ok_and(is_resume_id));
    assert_eq!(ResumeId::parse(input, "wiki"), Err(BadId::OtherRoute));
    if let Some(written) = parsed.write("docs", 0) {
        assert!(written.bytes().all(|byte| byte.is_ascii_graphic()));
        assert_eq!(ResumeId::parse(written.as_bytes(), "docs"), Ok(parsed));
    }
    true
}
