//! Writing series in Prometheus's text format, for the numbers that no registry holds.

use std::fmt::{Display, Write};

use super::timings::Timings;

/// Names with their values. They are written in this order, which should be that of the alphabet, as a registry's is.
pub type Labels<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Copy)]
pub enum Kind {
    Counter,
    Gauge,
    Histogram,
}

/// One metric on a page. The format wants all its series together, so it has the page to itself until it is dropped.
pub struct Family<'a> {
    page: &'a mut String,
    name: &'static str,
}

impl<'a> Family<'a> {
    pub fn begin(page: &'a mut String, kind: Kind, name: &'static str, help: &str) -> Self {
        let kind = match kind {
            Kind::Counter => "counter",
            Kind::Gauge => "gauge",
            Kind::Histogram => "histogram",
        };
        // A string takes every write.
        let _ = writeln!(page, "# HELP listenmux_{name} {help}");
        let _ = writeln!(page, "# TYPE listenmux_{name} {kind}");
        Self { page, name }
    }

    pub fn series(&mut self, labels: Labels, value: impl Display) {
        self.line("", labels, value);
    }

    pub fn timings(&mut self, labels: Labels, timings: &Timings) {
        let counts = timings.cumulative();
        let bounds = Timings::bounds().map(|bound| bound.to_string());
        let bounds = bounds.iter().map(String::as_str).chain(["+Inf"]);
        for (bound, count) in bounds.zip(counts) {
            self.line("_bucket", &[labels, &[("le", bound)]].concat(), count);
        }
        let [.., all] = counts;
        self.line("_sum", labels, timings.seconds());
        self.line("_count", labels, all);
    }

    fn line(&mut self, suffix: &str, labels: Labels, value: impl Display) {
        self.page.extend(["listenmux_", self.name, suffix, "{"]);
        for (place, (name, value)) in labels.iter().enumerate() {
            let separator = if place == 0 { "" } else { "," };
            self.page.extend([separator, name, "=\""]);
            push_escaped(self.page, value);
            self.page.push('"');
        }
        let _ = writeln!(self.page, "}} {value}");
    }
}

/// A server chooses the names of its tools.
fn push_escaped(page: &mut String, value: &str) {
    for character in value.chars() {
        match character {
            '\\' => page.push_str(r"\\"),
            '"' => page.push_str(r#"\""#),
            '\n' => page.push_str(r"\n"),
            _ => page.push(character),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use prometheus::{HistogramOpts, HistogramVec, TextEncoder, core::Collector};

    use super::*;

    #[test]
    fn a_histogram_is_written_as_the_prometheus_crate_writes_it() {
        let tool = "a \"b\"\\\nc é";
        let opts = HistogramOpts::new("listenmux_taken", "Help.").buckets(Timings::bounds().into());
        let theirs = HistogramVec::new(opts, &["server", "tool"]).unwrap();
        let ours = Timings::default();
        // Two lie on a bound, and one is beyond the last.
        for micros in [0, 15_625, 250_000, 375_000, 300_000_000, 301_000_000] {
            let taken = Duration::from_micros(micros);
            theirs
                .with_label_values(&["docs", tool])
                .observe(taken.as_secs_f64());
            ours.observe(taken);
        }
        let mut page = String::new();
        Family::begin(&mut page, Kind::Histogram, "taken", "Help.")
            .timings(&[("server", "docs"), ("tool", tool)], &ours);
        let expected = TextEncoder::new().encode_to_string(&theirs.collect());
        assert_eq!(page, expected.unwrap());
    }
}
