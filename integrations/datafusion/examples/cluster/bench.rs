//! The same queries on two clusters in turn, one over Penstock and one over Arrow Flight.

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
    /// Every row goes to the coordinator, and nothing else is done with it.
    Gather,
    TpcH,
}

pub(crate) async fn run(tables: &Tables, url: &str) -> Result {
    let penstock = Cluster::start(tables, Some((Pool::ROOMY, url))).await?;
    let clusters = [penstock, Cluster::start(tables, None).await?];
    println!("| Work | Compression | Penstock, s | Flight, s | Times as fast |");
    println!("| --- | --- | --- | --- | --: |");
    for work in [Work::Gather, Work::TpcH] {
        for compression in ["none", "lz4"] {
            let mut times = [Vec::new(), Vec::new()];
            // The first round is only to warm up.
            for _ in 0..=ROUNDS {
                for (cluster, times) in clusters.iter().zip(&mut times) {
                    cluster.set(&format!("distributed.compression = {compression}")).await?;
                    let start = Instant::now();
                    work.run(tables, cluster).await?;
                    times.push(start.elapsed().as_secs_f64());
                }
            }
            let [(ours, our_text), (theirs, their_text)] =
                times.map(|mut times| spread(&mut times[1..]));
            println!(
                "| {work:?} | {compression} | {our_text} | {their_text} | {:.2} |",
                theirs / ours
            );
        }
    }
    Ok(())
}

impl Work {
    async fn run(self, tables: &Tables, cluster: &Cluster) -> Result {
        match self {
            Self::Gather => {
                let batches =
                    cluster.session.sql("select * from numbers").await?.execute_stream().await?;
                let sums = batches.map_ok(|it| sum(it.column(0).as_primitive::<Int64Type>()));
                let total =
                    sums.try_fold(0, async |total, sum| Ok(total + sum.unwrap_or(0))).await?;
                assert_eq!(total, tables.numbers * (tables.numbers - 1) / 2);
            }
            Self::TpcH => {
                for number in queries::ALL {
                    let batches = queries::run(&cluster.session, number).await?;
                    assert!(batches.iter().any(|batch| batch.num_rows() > 0));
                }
            }
        }
        Ok(())
    }
}

/// The median, and it as text with the least and the most.
fn spread(times: &mut [f64]) -> (f64, String) {
    times.sort_by(f64::total_cmp);
    let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|at| times[at]);
    (median, format!("{median:.2} ({least:.2} to {most:.2})"))
}
