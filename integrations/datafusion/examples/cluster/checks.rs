//! Right answers, and what happens when a query does not run to its end.

use std::time::{Duration, Instant};

use datafusion::execution::SessionStateBuilder;
use futures::TryStreamExt;
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, Pool};
use crate::status::Status;
use crate::tables::Tables;
use crate::{Result, queries};

const PROMPTLY: Duration = Duration::from_secs(10);
const SHUFFLED: &str =
    "select *, row_number() over (partition by n1 % 1000 order by n0 desc) as place from numbers";

pub(crate) async fn run(tables: &Tables, url: &str) -> Result {
    let mut cluster = Cluster::start(tables, Some((Pool::ROOMY, url))).await?;
    tpch_has_the_answers_of_one_node(tables, &mut cluster).await?;
    cluster.set("distributed.compression = none").await?;
    an_error_crosses_the_edge(&mut cluster).await?;
    a_killed_worker_fails_the_query(cluster).await?;
    a_limit_returns_every_segment(tables, url).await?;
    a_sort_of_ten_times_the_pool_completes(tables, url).await
}

async fn tpch_has_the_answers_of_one_node(tables: &Tables, cluster: &mut Cluster) -> Result {
    let alone = tables.session(SessionStateBuilder::new().with_default_features()).await?;
    let mut before = 0;
    for number in queries::ALL {
        let expected = queries::rows(&queries::run(&alone, number).await?)?;
        let found = queries::rows(&queries::run(&cluster.session, number).await?)?;
        assert!(!expected.is_empty(), "Q{number} has no rows at scale {}", tables.scale);
        assert!(found == expected, "Q{number} differs");
        let received = all_is_closed(cluster).await?;
        assert!(received > before, "Q{number} did not use Penstock");
        println!("Q{number}: {} rows, {} bytes through Penstock", found.len(), received - before);
        before = received;
    }
    Ok(())
}

async fn an_error_crosses_the_edge(cluster: &mut Cluster) -> Result {
    let query = "select n1 % 7, sum(1 / (n0 - 100000)) from numbers group by 1";
    let error = cluster.session.sql(query).await?.collect().await.expect_err("a division by zero");
    assert!(error.to_string().contains("Divide by zero"), "{error}");
    all_is_closed(cluster).await.map(drop)
}

async fn a_limit_returns_every_segment(tables: &Tables, url: &str) -> Result {
    let mut cluster = Cluster::start(tables, Some((Pool::ROOMY, url))).await?;
    cluster.set("distributed.compression = none").await?;
    for rows in ["numbers", "numbers a join numbers b on a.n0 = b.n0"] {
        // The offset keeps the workers from knowing that so few rows are wanted.
        let query = format!("select * from {rows} limit 10 offset {}", tables.numbers / 6);
        let batches = cluster.session.sql(&query).await?.collect().await?;
        assert_eq!(queries::rows(&batches)?.len(), 10);
        drop(batches);
        let received = soon(&mut cluster, |it| (it.open, it.segments) == (0, 0)).await?;
        println!("a LIMIT returned every segment, with {received} bytes received so far");
    }
    Ok(())
}

async fn a_killed_worker_fails_the_query(mut cluster: Cluster) -> Result {
    cluster.set("datafusion.execution.batch_size = 1000").await?;
    let mut batches = cluster.session.sql("select * from numbers").await?.execute_stream().await?;
    batches.try_next().await?;
    cluster.workers.pop();
    let (start, rest) = (Instant::now(), batches.try_for_each(|_| async { Ok(()) }));
    let error = timeout(PROMPTLY, rest).await?.expect_err("rows are missing");
    println!("a killed worker failed the query in {:.0?}: {error}", start.elapsed());
    all_is_closed(&mut cluster).await.map(drop)
}

async fn a_sort_of_ten_times_the_pool_completes(tables: &Tables, url: &str) -> Result {
    let pool = Pool { segment_size: 16 << 10, memory: 1 << 20 };
    let mut cluster = Cluster::start(tables, Some((pool, url))).await?;
    cluster.set("distributed.compression = none").await?;
    // Batches then fit a segment, and the sort would keep each one.
    cluster.set("datafusion.execution.batch_size = 100").await?;
    let mut batches = cluster.session.sql(SHUFFLED).await?.execute_stream().await?;
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows() as i64;
    }
    assert_eq!(rows, tables.numbers);
    let least = cluster.statuses()?.iter().map(|it| it.received).min().unwrap_or(0);
    assert!(least >= 10 * pool.memory as u64, "a worker sorted only {least} bytes");
    println!("each worker sorted at least {} times its pool", least / pool.memory as u64);
    Ok(())
}

/// Returns the bytes that all processes have received.
async fn all_is_closed(cluster: &mut Cluster) -> Result<u64> {
    soon(cluster, |status| status.open == 0).await
}

async fn soon(cluster: &mut Cluster, holds: impl Fn(&Status) -> bool) -> Result<u64> {
    let start = Instant::now();
    loop {
        let statuses = cluster.statuses()?;
        if statuses.iter().all(&holds) {
            return Ok(statuses.iter().map(|it| it.received).sum());
        }
        assert!(start.elapsed() < PROMPTLY, "something is still held: {statuses:?}");
        sleep(Duration::from_millis(20)).await;
    }
}
