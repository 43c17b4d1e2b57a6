//! The Markdown on standard output: a section for each scenario, and then every check.

use std::{fs, path::Path};

use anyhow::{Error, Result};

use crate::{
    Setup,
    peers::Peer,
    plot::{self, Panel},
    table::{Samples, Table, figure},
};

#[derive(Default)]
pub struct Report {
    section: String,
    checks: Vec<String>,
    unmet: usize,
    panels: Vec<Panel>,
}

impl Report {
    pub fn begin(setup: &Setup) -> Result<Self> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpuinfo
            .lines()
            .find_map(|line| Some(line.strip_prefix("model name")?.split_once(": ")?.1));
        println!(
            "{} CPUs ({}), Linux {}, workers: {}. The load generator shares these CPUs with what it measures.\n\
             A figure from several rounds is their median, with the lowest and highest in brackets.\n\
             With 20 rounds or more, the brackets have the 95% confidence interval of the median.",
            std::thread::available_parallelism()?,
            model.unwrap_or("unknown model"),
            fs::read_to_string("/proc/sys/kernel/osrelease")?.trim(),
            setup.workers,
        );
        Ok(Self::default())
    }

    pub fn section(&mut self, title: String) {
        println!("\n## {title}\n");
        self.section = title;
    }

    /// Those of `peers` that are installed. Each of the others is an unmet check that says how to install it.
    pub fn installed(&mut self, setup: &Setup, peers: &[Peer]) -> Vec<Peer> {
        peers
            .iter()
            .copied()
            .filter(|peer| {
                peer.locate(setup)
                    .inspect_err(|error| self.failure(error))
                    .is_ok()
            })
            .collect()
    }

    pub fn plot<const N: usize>(&mut self, table: &Table<N>, column: &str) {
        self.panels.push(Panel {
            title: self.section.clone(),
            unit: column.to_owned(),
            bars: table.column(column),
        });
    }

    /// Checks the median. `None` is a figure of a peer that did not run, and makes no check.
    pub fn at_most(&mut self, what: &str, measured: Option<Samples>, limit: f64) {
        if let Some(measured) = measured {
            self.check(
                what,
                &measured.to_string(),
                &format!("at most {}", figure(limit)),
                measured.median() <= limit,
            );
        }
    }

    pub fn at_least(&mut self, what: &str, measured: Option<Samples>, limit: f64) {
        if let Some(measured) = measured {
            let target = format!("at least {}", figure(limit));
            self.check(
                what,
                &measured.to_string(),
                &target,
                measured.median() >= limit,
            );
        }
    }

    pub fn exactly(&mut self, what: &str, measured: usize, expected: usize) {
        self.check(
            what,
            &measured.to_string(),
            &expected.to_string(),
            measured == expected,
        );
    }

    pub fn failure(&mut self, error: &Error) {
        println!("**Failed:** {error:#}\n");
        self.check(
            &format!("{error:#}").replace(['\n', '|'], " "),
            "",
            "",
            false,
        );
    }

    fn check(&mut self, what: &str, measured: &str, target: &str, met: bool) {
        let verdict = if met { "met" } else { "**missed**" };
        self.checks.push(format!(
            "| {} | {what} | {measured} | {target} | {verdict} |",
            self.section
        ));
        self.unmet += usize::from(!met);
    }

    /// Returns whether every check was met.
    pub fn finish(self, plot: &Path) -> Result<bool> {
        if !self.checks.is_empty() {
            println!(
                "\n## Checks\n\n| Scenario | Check | Measured | Target | |\n|---|---|--:|---|---|"
            );
            println!("{}", self.checks.join("\n"));
        }
        if !self.panels.is_empty() {
            plot.parent().map(fs::create_dir_all).transpose()?;
            fs::write(plot, plot::svg(&self.panels))?;
            eprintln!("wrote {}", plot.display());
        }
        Ok(self.unmet == 0)
    }
}
