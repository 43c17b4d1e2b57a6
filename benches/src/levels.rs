//! What a gateway holds in the course of a soak, and whether that levels off.

use anyhow::{Context, Result, ensure};

use crate::{
    peers::Gateway,
    report::Report,
    table::{MIB, Table},
};

const MEMORY: &str = "Resident MiB";
const DESCRIPTORS: &str = "Descriptors";
const STATE: &str = "State, KiB";
const RETAINED: &str = "Of that, at most for past logins";
const QUARTERS: [&str; 4] = [
    "first quarter",
    "second quarter",
    "third quarter",
    "last quarter",
];

/// Readings at even intervals.
#[derive(Default)]
pub struct Levels(Vec<[f64; 4]>);

impl Levels {
    /// `retained_bytes` is what the state may hold by now of logins that their clients have left.
    pub fn read(&mut self, gateway: &Gateway, retained_bytes: f64) -> Result<()> {
        self.0.push([
            gateway.process.resident_bytes()? / MIB,
            gateway.process.descriptors()? as f64,
            gateway.state_bytes()? / 1024.0,
            retained_bytes / 1024.0,
        ]);
        Ok(())
    }

    /// The first quarter is left out, as the warm-up of the allocator and the pools.
    pub fn check(&self, report: &mut Report) -> Result<()> {
        ensure!(self.0.len() >= 4, "a soak needs at least four readings");
        let mut table = Table::new([MEMORY, DESCRIPTORS, STATE, RETAINED]);
        for (index, reading) in self.0.iter().enumerate() {
            table.record(QUARTERS[index * 4 / self.0.len()], *reading);
        }
        println!("{table}");

        let second_and_last = |column| {
            let [second, last] = [1, 3].map(|quarter| table.cell(QUARTERS[quarter], column));
            let (second, last) = second.zip(last).context("a quarter has no reading")?;
            anyhow::Ok((second.median(), last.median()))
        };
        for (column, limit) in [(MEMORY, 1.1), (DESCRIPTORS, 1.02)] {
            let (second, last) = second_and_last(column)?;
            let what = format!("{column}, last quarter ÷ second");
            report.at_most(&what, Some((last / second).into()), limit);
        }
        let (second, last) = second_and_last(STATE)?;
        let (retained_before, retained) = second_and_last(RETAINED)?;
        let growth = (last - (retained - retained_before)) / second;
        let what = "State, last quarter ÷ second, less the past logins that it must still keep";
        report.at_most(what, Some(growth.into()), 1.1);
        Ok(())
    }
}
