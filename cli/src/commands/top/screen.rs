//! From two readings to a verdict and tables.

use console::style;
use indicatif::{HumanBytes, HumanCount};

use super::scrape::{Labels, Scrape};

/// A wait that takes less of the time than this is not worth naming.
const SHARE_MIN: f64 = 0.2;

struct Interval<'a> {
    before: &'a Scrape,
    now: &'a Scrape,
}

/// The worst rows come first, and those that do not fit in `height` are left out.
pub(super) fn draw(before: &Scrape, now: &Scrape, height: usize) -> Vec<String> {
    let it = Interval { before, now };
    let pressure = |labels: &Labels| it.share("output_back_pressured_microseconds_total", labels);
    let mut outputs: Vec<_> = now.each("output_backlog").collect();
    let mut inputs: Vec<_> = now.each("input_queued").collect();
    outputs.sort_by(|a, b| pressure(b).total_cmp(&pressure(a)).then(number(a).cmp(&number(b))));
    inputs.sort_by_key(|labels| (-(it.level("input_queued", labels) as i64), number(labels)));

    let mut lines = vec![style(it.verdict(&outputs, &inputs)).bold().to_string()];
    lines.extend(now.each("pool_segments").map(|node| {
        let [used, all] =
            ["pool_segments_in_use", "pool_segments"].map(|name| it.count(name, node));
        format!("{}: {used} of {all} segments in use", label(node, "node"))
    }));
    let held = |labels: &&Labels| it.level("logged_unacknowledged", labels) as u64;
    lines.extend(now.each("logged_unacknowledged").max_by_key(held).map(|log| {
        format!(
            "the fullest log is {}, with {} unacknowledged records",
            label(log, "log"),
            HumanCount(held(&log))
        )
    }));
    let tables = usize::from(!outputs.is_empty()) + usize::from(!inputs.is_empty());
    let rows = (height.saturating_sub(lines.len()) / tables.max(1)).saturating_sub(3).max(1);
    let heads = ["OUTPUT", "RECORDS/S", "BYTES/S", "BACKLOG", "CREDIT", "BLOCKED"];
    lines.extend(table(heads, &outputs, rows, |labels| {
        it.row("output", "backlog", labels, pressure(labels))
    }));
    let heads = ["INPUT", "RECORDS/S", "BYTES/S", "QUEUED", "CREDIT", "GATE IDLE"];
    lines.extend(table(heads, &inputs, rows, |labels| {
        it.row("input", "queued", labels, it.gate_share("idle", labels))
    }));
    lines
}

impl Interval<'_> {
    fn verdict(&self, outputs: &[&Labels], inputs: &[&Labels]) -> String {
        if let Some(worst) = outputs.first()
            && let share @ SHARE_MIN.. =
                self.share("output_back_pressured_microseconds_total", worst)
        {
            let state =
                match (self.level("output_claimed", worst), self.rate("output_bytes_total", worst))
                {
                    (0.0, _) => "has not connected",
                    (_, 0.0) => "has stalled",
                    _ => "is slow",
                };
            return format!(
                "Held up by {}: its consumer {state} (blocked {})",
                name(worst),
                percent(share)
            );
        }
        let is_running = |labels: &Labels| self.level("input_paused", labels) == 0.0;
        if let Some(late) =
            inputs.iter().find(|it| self.gate_share("aligning", it) >= SHARE_MIN && is_running(it))
        {
            return format!("Held up by {}: its barrier is late", name(late));
        }
        let is_busy = |labels: &Labels| self.gate_share("idle", labels) < SHARE_MIN;
        match inputs.iter().find(|it| is_busy(it)) {
            Some(full) => format!("Held up by {}: its reader here is not keeping up", name(full)),
            None if inputs.is_empty() => "No consumer is holding things up".into(),
            None => "No channel is held up here; the readers wait for their producers".into(),
        }
    }

    fn row(&self, side: &str, waiting: &str, labels: &Labels, share: f64) -> [String; 6] {
        [
            name(labels),
            HumanCount(self.rate(&format!("{side}_records_total"), labels) as u64).to_string(),
            HumanBytes(self.rate(&format!("{side}_bytes_total"), labels) as u64).to_string(),
            self.count(&format!("{side}_{waiting}"), labels),
            self.count(&format!("{side}_credit"), labels),
            percent(share),
        ]
    }

    fn level(&self, name: &str, labels: &Labels) -> f64 {
        self.now.get(name, labels).unwrap_or(0.0)
    }

    fn count(&self, name: &str, labels: &Labels) -> String {
        self.now.get(name, labels).map_or("-".into(), |it| HumanCount(it as u64).to_string())
    }

    fn rate(&self, name: &str, labels: &Labels) -> f64 {
        let growth = self.level(name, labels) - self.before.get(name, labels).unwrap_or(0.0);
        growth.max(0.0) / (self.now.time - self.before.time).as_secs_f64()
    }

    fn share(&self, microseconds: &str, labels: &Labels) -> f64 {
        (self.rate(microseconds, labels) / 1e6).min(1.0)
    }

    fn gate_share(&self, what: &str, input: &Labels) -> f64 {
        let mut gate = input.clone();
        gate.retain(|key, _| !matches!(key.as_str(), "partition" | "subpartition" | "channel"));
        self.share(&format!("gate_{what}_microseconds_total"), &gate)
    }
}

fn table(
    heads: [&str; 6],
    all: &[&Labels],
    rows: usize,
    row: impl Fn(&Labels) -> [String; 6],
) -> Vec<String> {
    if all.is_empty() {
        return Vec::new();
    }
    let shown: Vec<_> = all.iter().take(rows).map(|labels| row(labels)).collect();
    let width = shown.iter().map(|cells| cells[0].chars().count()).fold(heads[0].len(), usize::max);
    let line = |[name, records, bytes, waiting, credit, share]: [&str; 6]| {
        format!("{name:width$} {records:>11} {bytes:>11} {waiting:>8} {credit:>7} {share:>10}")
    };
    let mut lines = vec![String::new(), style(line(heads)).reverse().to_string()];
    lines.extend(shown.iter().map(|cells| line(cells.each_ref().map(String::as_str))));
    lines.extend((all.len() > rows).then(|| format!("and {} more", all.len() - rows)));
    lines
}

fn label<'a>(labels: &'a Labels, key: &str) -> &'a str {
    labels.get(key).map_or("", String::as_str)
}

fn number(labels: &Labels) -> [Option<u64>; 2] {
    ["subpartition", "channel"].map(|key| label(labels, key).parse().ok())
}

fn name(labels: &Labels) -> String {
    let channel = labels.get("channel").map(|it| format!(" (channel {it})")).unwrap_or_default();
    format!("{} -> {}{channel}", label(labels, "partition"), label(labels, "subpartition"))
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
