//! Figures over rounds, as a Markdown table.

use std::{fmt, time::Duration};

pub const MIB: f64 = 1024.0 * 1024.0;
const MANY_VALUES: usize = 20;

/// One figure, with a value for each round.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn milliseconds(durations: &[Duration]) -> Self {
        durations
            .iter()
            .map(|duration| duration.as_secs_f64() * 1e3)
            .collect()
    }

    /// By nearest rank. With no values it is NaN, which meets no target.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        let rank = (share * sorted.len() as f64).ceil() as usize;
        sorted
            .get(rank.saturating_sub(1))
            .copied()
            .unwrap_or(f64::NAN)
    }

    pub fn median(&self) -> f64 {
        let highest_first: Self = self.0.iter().map(|value| -value).collect();
        f64::midpoint(self.quantile(0.5), -highest_first.quantile(0.5))
    }

    pub fn min(&self) -> f64 {
        self.quantile(0.0)
    }

    pub fn max(&self) -> f64 {
        self.quantile(1.0)
    }

    /// With few values, the lowest and the highest. With many, where the true median lies with 95% confidence.
    pub fn spread(&self) -> (f64, f64) {
        if self.0.len() < MANY_VALUES {
            return (self.min(), self.max());
        }
        // The number of values below the true median is binomial, whatever their own distribution.
        let margin = 0.98 / (self.0.len() as f64).sqrt();
        (self.quantile(0.5 - margin), self.quantile(0.5 + margin))
    }

    /// Combines round with round, so that a slow minute of the machine touches both sides.
    pub fn paired(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        self.0
            .iter()
            .zip(&other.0)
            .map(|(ours, theirs)| combine(*ours, *theirs))
            .collect()
    }
}

impl FromIterator<f64> for Samples {
    fn from_iter<I: IntoIterator<Item = f64>>(values: I) -> Self {
        Self(values.into_iter().collect())
    }
}

impl From<f64> for Samples {
    fn from(value: f64) -> Self {
        Self(vec![value])
    }
}

impl From<usize> for Samples {
    fn from(count: usize) -> Self {
        Self::from(count as f64)
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&figure(self.median()))?;
        let (low, high) = self.spread();
        if low < high {
            write!(formatter, " ({} to {})", figure(low), figure(high))?;
        }
        Ok(())
    }
}

/// About three significant digits, and whole numbers in full.
pub fn figure(value: f64) -> String {
    if !value.is_finite() {
        return "n/a".to_owned();
    }
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

pub struct Table<const N: usize> {
    columns: [&'static str; N],
    rows: Vec<(String, [Samples; N])>,
}

impl<const N: usize> Table<N> {
    pub fn new(columns: [&'static str; N]) -> Self {
        Self {
            columns,
            rows: Vec::new(),
        }
    }

    /// Adds one round to a row.
    pub fn record(&mut self, row: impl fmt::Display, values: [f64; N]) {
        let row = row.to_string();
        let position = self
            .rows
            .iter()
            .position(|(name, _)| *name == row)
            .unwrap_or_else(|| {
                self.rows
                    .push((row, std::array::from_fn(|_| Samples::default())));
                self.rows.len() - 1
            });
        for (samples, value) in self.rows[position].1.iter_mut().zip(values) {
            samples.0.push(value);
        }
    }

    pub fn column(&self, column: &str) -> Vec<(String, Samples)> {
        let position = self
            .columns
            .iter()
            .position(|name| *name == column)
            .expect("the table has this column");
        self.rows
            .iter()
            .map(|(row, cells)| (row.clone(), cells[position].clone()))
            .collect()
    }

    pub fn cell(&self, row: impl fmt::Display, column: &str) -> Option<Samples> {
        let row = row.to_string();
        self.column(column)
            .into_iter()
            .find_map(|(name, samples)| (name == row).then_some(samples))
    }

    pub fn ratio(
        &self,
        row: impl fmt::Display,
        base: impl fmt::Display,
        column: &str,
    ) -> Option<Samples> {
        Some(
            self.cell(row, column)?
                .paired(&self.cell(base, column)?, |ours, theirs| ours / theirs),
        )
    }

    /// Adds a row for the ratio of `row` to each other row, if `row` was measured.
    pub fn add_ratios(&mut self, row: impl fmt::Display) {
        for base in self.others_than(&row) {
            self.add_ratio(&row, &base);
        }
    }

    /// Adds a row for the ratio of each other row to `base`, if `base` was measured.
    pub fn add_ratios_to(&mut self, base: impl fmt::Display) {
        for row in self.others_than(&base) {
            self.add_ratio(&row, &base);
        }
    }

    fn others_than(&self, row: &impl fmt::Display) -> Vec<String> {
        let names = self.rows.iter().map(|(name, _)| name.clone());
        let (found, others): (Vec<_>, Vec<_>) = names
            .filter(|name| !name.contains('÷'))
            .partition(|name| *name == row.to_string());
        if found.is_empty() { Vec::new() } else { others }
    }

    fn add_ratio(&mut self, row: &impl fmt::Display, base: &impl fmt::Display) {
        let ratios = (self.columns).map(|column| self.ratio(row, base, column).unwrap_or_default());
        self.rows.push((format!("{row} ÷ {base}"), ratios));
    }
}

impl<const N: usize> fmt::Display for Table<N> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            formatter,
            "| | {} |\n|---|{}",
            self.columns.join(" | "),
            "--:|".repeat(N)
        )?;
        for (row, cells) in &self.rows {
            writeln!(
                formatter,
                "| {row} | {} |",
                cells.each_ref().map(Samples::to_string).join(" | ")
            )?;
        }
        Ok(())
    }
}
