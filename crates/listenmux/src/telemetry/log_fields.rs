//! The fields of a line of text, as `tracing_subscriber` writes them.
//!
//! An audit log has a line for every call. The library passes each of its dozen fields through `Debug`, a character at a
//! time, which a plain word does not need.

use std::fmt::{self, Debug};

use tracing::field::{Field, Visit};
use tracing_subscriber::field::{MakeVisitor, VisitFmt, VisitOutput};
use tracing_subscriber::fmt::format::{DefaultVisitor, Writer};

pub(super) struct Fields;

impl<'a> MakeVisitor<Writer<'a>> for Fields {
    type Visitor = FieldWriter<'a>;

    fn make_visitor(&self, line: Writer<'a>) -> FieldWriter<'a> {
        FieldWriter {
            library: DefaultVisitor::new(line, true),
            has_begun: false,
        }
    }
}

pub(super) struct FieldWriter<'a> {
    library: DefaultVisitor<'a>,
    /// The library gets the first field, which is the message, and so knows to put a space before the next.
    has_begun: bool,
}

fn needs_no_escape(text: &str) -> bool {
    text.bytes()
        .all(|byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\')
}

impl Visit for FieldWriter<'_> {
    fn record_str(&mut self, field: &Field, value: &str) {
        if !std::mem::replace(&mut self.has_begun, true) || !needs_no_escape(value) {
            return self.library.record_str(field, value);
        }
        let line = self.library.writer();
        for part in [" ", field.name(), "=\"", value, "\""] {
            // The line is in memory.
            let _ = line.write_str(part);
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.has_begun = true;
        self.library.record_debug(field, value);
    }
}

impl VisitOutput<fmt::Result> for FieldWriter<'_> {
    fn finish(self) -> fmt::Result {
        self.library.finish()
    }
}

impl VisitFmt for FieldWriter<'_> {
    fn writer(&mut self) -> &mut dyn fmt::Write {
        self.library.writer()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};
    use std::sync::Arc;

    use tracing_subscriber::fmt::FormatFields;
    use tracing_subscriber::fmt::format::DefaultFields;

    use super::*;

    fn lines_by(fields: impl for<'a> FormatFields<'a> + Send + Sync + 'static) -> String {
        let mut file = Arc::new(tempfile::tempfile().unwrap());
        let subscriber = tracing_subscriber::fmt().without_time();
        let subscriber = subscriber.fmt_fields(fields).with_writer(file.clone());
        tracing::subscriber::with_default(subscriber.finish(), || {
            for text in (0..0x100).filter_map(char::from_u32).map(String::from) {
                let text = text.as_str();
                tracing::info!(text, number = 1, again = text, "a message with {text}");
                tracing::info!(first = text, second = text);
            }
        });
        let mut lines = String::new();
        file.rewind().unwrap();
        file.read_to_string(&mut lines).unwrap();
        lines
    }

    #[test]
    fn every_character_is_written_as_the_library_writes_it() {
        let lines = lines_by(Fields);
        assert!(lines.contains(r#"a message with a text="a" number=1 again="a""#));
        assert_eq!(lines, lines_by(DefaultFields::new()));
    }
}
