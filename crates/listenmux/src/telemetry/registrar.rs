//! Makes and registers metrics, and removes the series of servers that have gone.

use std::collections::HashMap;

use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, Result,
};

use super::timings::Timings;

/// Whether a server of this name is in force.
pub type IsKept<'a> = &'a dyn Fn(&str) -> bool;
type Prune = Box<dyn Fn(IsKept) + Send + Sync>;

#[derive(Default)]
pub(super) struct Registrar {
    pub(super) registry: Registry,
    /// One for each family that has the label `server`, so that none can be forgotten.
    pub(super) pruners: Vec<Prune>,
}

pub(super) fn opts(name: &str, help: &str) -> Opts {
    Opts::new(format!("listenmux_{name}"), help)
}

impl Registrar {
    pub(super) fn single<C: Collector + Clone + 'static>(&self, metric: C) -> Result<C> {
        self.registry.register(Box::new(metric.clone()))?;
        Ok(metric)
    }

    /// Has the family lose a server's series with that server.
    pub(super) fn prune_with_servers<B: MetricVecBuilder + 'static>(
        &mut self,
        family: &MetricVec<B>,
    ) {
        let pruned = family.clone();
        self.pruners
            .push(Box::new(move |is_kept| prune(&pruned, is_kept)));
    }

    fn family<B: MetricVecBuilder + 'static>(
        &mut self,
        family: MetricVec<B>,
        labels: &[&str],
    ) -> Result<MetricVec<B>> {
        if labels.contains(&"server") {
            self.prune_with_servers(&family);
        }
        self.single(family)
    }

    pub(super) fn gauge(&self, name: &str, help: &str) -> Result<IntGauge> {
        self.single(IntGauge::with_opts(opts(name, help))?)
    }

    pub(super) fn counter(&self, name: &str, help: &str) -> Result<IntCounter> {
        self.single(IntCounter::with_opts(opts(name, help))?)
    }

    pub(super) fn gauges(
        &mut self,
        name: &str,
        help: &str,
        labels: &[&str],
    ) -> Result<IntGaugeVec> {
        self.family(IntGaugeVec::new(opts(name, help), labels)?, labels)
    }

    pub(super) fn floats(&mut self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        self.family(GaugeVec::new(opts(name, help), labels)?, labels)
    }

    pub(super) fn counters(
        &mut self,
        name: &str,
        help: &str,
        labels: &[&str],
    ) -> Result<IntCounterVec> {
        self.family(IntCounterVec::new(opts(name, help), labels)?, labels)
    }

    /// In buckets that suit the length of a call.
    pub(super) fn timings(
        &mut self,
        name: &str,
        help: &str,
        labels: &[&str],
    ) -> Result<HistogramVec> {
        let opts = HistogramOpts::from(opts(name, help)).buckets(Timings::bounds().into());
        self.family(HistogramVec::new(opts, labels)?, labels)
    }
}

/// A series whose server is empty belongs to none, and stays.
fn prune<B: MetricVecBuilder>(family: &MetricVec<B>, is_kept: IsKept) {
    for series in family.collect().iter().flat_map(|all| all.get_metric()) {
        let labels = series.get_label().iter();
        let labels: HashMap<_, _> = labels.map(|label| (label.name(), label.value())).collect();
        if (labels.get("server")).is_some_and(|server| !server.is_empty() && !is_kept(server)) {
            // It was there a moment ago.
            let _ = family.remove(&labels);
        }
    }
}
