//! The `--header` flag, which `watch` and `stdio` share.

use anyhow::Context;
use clap::Args;
use listenmux_config::{Header, HeaderText};

#[derive(Args)]
pub struct HeaderArgs {
    /// Send this header; may be repeated, and ${VAR} reads the environment
    #[arg(long = "header", short = 'H', value_name = "NAME: VALUE")]
    headers: Vec<String>,
}

impl HeaderArgs {
    pub fn parse(&self) -> anyhow::Result<Vec<(Header, HeaderText)>> {
        let parse = |line: &String| {
            let (name, value) = line.split_once(':').context("expected NAME: VALUE")?;
            Ok((name.trim().parse()?, value.trim().parse()?))
        };
        self.headers
            .iter()
            .map(parse)
            .collect::<anyhow::Result<_>>()
            .context("--header")
    }
}
