//! One reading of a process's metrics.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use prometheus_parse::Value;

pub(super) type Labels = BTreeMap<String, String>;

pub(super) struct Scrape {
    pub(super) time: Instant,
    /// By name, without the prefix that all have.
    series: BTreeMap<String, BTreeMap<Labels, f64>>,
}

impl Scrape {
    pub(super) fn fetch(address: &str) -> Result<Self> {
        let address = address.trim_start_matches("http://").trim_end_matches("/metrics");
        let response = minreq::get(format!("http://{address}/metrics")).with_timeout(5).send();
        let response = response.with_context(|| format!("cannot get metrics from {address:?}"))?;
        let scrape = Self::parse(response.as_str()?)?;
        ensure!(!scrape.series.is_empty(), "{address:?} serves no metrics of Penstock's");
        Ok(scrape)
    }

    fn parse(text: &str) -> Result<Self> {
        let mut series = BTreeMap::<_, BTreeMap<_, _>>::new();
        for sample in prometheus_parse::Scrape::parse(text.lines().map(|it| Ok(it.into())))?.samples
        {
            if let (Some(name), Value::Counter(value) | Value::Gauge(value)) =
                (sample.metric.strip_prefix("penstock_"), sample.value)
            {
                let labels = sample.labels.iter();
                let labels =
                    labels.map(|(key, text)| (key.clone(), text.escape_debug().to_string()));
                series.entry(name.into()).or_default().insert(labels.collect(), value);
            }
        }
        Ok(Self { time: Instant::now(), series })
    }

    pub(super) fn each(&self, name: &str) -> impl Iterator<Item = &Labels> {
        self.series.get(name).into_iter().flat_map(BTreeMap::keys)
    }

    pub(super) fn get(&self, name: &str, labels: &Labels) -> Option<f64> {
        self.series.get(name)?.get(labels).copied()
    }
}
