//! The same queries on two clusters in turn, one over Penstock and one over Arrow Flight.

use std::ops::RangeInclusive;
use std::time::Instant;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::sum;
use datafusion::arrow::datatypes::Int64Type;
use futures::TryStreamExt;

use crate::cluster::{Cluster, Pool};
use crate::tables::Tables;
use crate::{Result, queries};

const ROUNDS: usize = 5;

#[derive(Clone, Copy, Debug)]
enum Work {
    /// One column is read, and goes to the coordinator 16 times. The exchange is nearly all of it.
    Repeat,
    /// As many bytes go to the coordinator, but all are read from Parquet.
    Gather,
    TpcH,
}

pub(crate) async fn run(tables: &Tables, url: &str) -> Result {
    let penstock = Cluster::start(tables, Some((Pool::ROOMY, url))).await?;
    let mut clusters = [penstock, Cluster::start(tables, None).await?];
    println!("| Work | Compression | MB exchanged | Penstock, s | Flight, s | Times as fast |");
    println!("| --- | --- | --: | --- | --- | --: |");
    for work in [Work::Repeat, Work::Gather, Work::TpcH] {
        for compression in ["none", "lz4"] {
            for cluster in &clusters {
                cluster.set(&format!("distributed.compression = {compression}")).await?;
            }
            let before = received(&mut clusters[0])?;
            // The first round is only to warm up.
            let mut times = [[0.0; 2]; 1 + ROUNDS];
            for (round, times) in times.iter_mut().enumerate() {
                // Turns are short and their order alternates, since a shared machine's speed drifts.
                for query in work.queries() {
                    for side in [0, 1].map(|turn| (round + query + turn) % 2) {
                        let start = Instant::now();
                        work.run(query, tables, &clusters[side]).await?;
                        times[side] += start.elapsed().as_secs_f64();
                    }
                }
            }
            let megabytes =
                (received(&mut clusters[0])? - before) as f64 / (1 + ROUNDS) as f64 / 1e6;
            let [(ours, our_text), (theirs, their_text)] =
                [0, 1].map(|side| spread(&mut times.map(|round| round[side])[1..]));
            println!(
                "| {work:?} | {compression} | {megabytes:.0} | {our_text} | {their_text} | {:.2} |",
                theirs / ours
            );
        }
    }
    Ok(())
}

impl Work {
    fn queries(self) -> RangeInclusive<usize> {
        match self {
            Self::Repeat | Self::Gather => 1..=1,
            Self::TpcH => queries::ALL,
        }
    }

    async fn run(self, query: usize, tables: &Tables, cluster: &Cluster) -> Result {
        let columns = match self {
            Self::Repeat => Vec::from_iter((0..16).map(|n| format!("n0 as c{n}"))).join(", "),
            Self::Gather => "*".into(),
            Self::TpcH => {
                let batches = queries::run(&cluster.session, query).await?;
                assert!(batches.iter().any(|batch| batch.num_rows() > 0));
                return Ok(());
            }
        };
        let query = format!("select {columns} from numbers");
        let batches = cluster.session.sql(&query).await?.execute_stream().await?;
        let sums = batches.map_ok(|it| sum(it.column(0).as_primitive::<Int64Type>()));
        let total = sums.try_fold(0, async |total, sum| Ok(total + sum.unwrap_or(0))).await?;
        assert_eq!(total, tables.numbers * (tables.numbers - 1) / 2);
        Ok(())
    }
}

fn received(cluster: &mut Cluster) -> Result<u64> {
    Ok(cluster.statuses()?.iter().map(|it| it.received).sum())
}

/// The median, and it as text with the least and the most.
fn spread(times: &mut [f64]) -> (f64, String) {
    times.sort_by(f64::total_cmp);
    let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|at| times[at]);
    (median, format!("{median:.2} ({least:.2} to {most:.2})"))
}
