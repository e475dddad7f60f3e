//! Right answers, and what happens when a query does not run to its end.

use std::time::{Duration, Instant};

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::execution::SessionStateBuilder;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, Pool};
use crate::status::Status;
use crate::tables::Tables;
use crate::{Result, queries};

const PROMPTLY: Duration = Duration::from_secs(10);
const AT_ALL: Duration = Duration::from_secs(300);
const SHUFFLED: &str = "select *, row_number() over (partition by n1 % 1000 order by n0 desc) from numbers order by n0";

pub(crate) async fn run(tables: &Tables, url: &str) -> Result {
    let mut cluster = Cluster::start(tables, Some((Pool::ROOMY, url))).await?;
    tpch_has_the_answers_of_one_node(tables, &mut cluster).await?;
    cluster.set("distributed.compression = none").await?;
    an_error_crosses_the_edge(&mut cluster).await?;
    a_killed_worker_fails_the_query(cluster).await?;
    a_limit_returns_every_segment(tables, url).await?;

    // Batches fit a segment, so a sort would keep each. The engine's time is quadratic in their count.
    let batch_rows = tables.numbers as usize / 4096;
    let segment_size = (batch_rows * 160 + 2048).next_multiple_of(64);
    let pool = Pool { segment_size, memory: 56 * segment_size };
    let mut cluster = Cluster::start(tables, Some((pool, url))).await?;
    cluster.set("distributed.compression = none").await?;
    cluster.set(&format!("distributed.shuffle_batch_size = {batch_rows}")).await?;
    timeout(AT_ALL, a_sort_of_ten_times_the_pool_completes(tables, &mut cluster, pool)).await??;
    timeout(AT_ALL, a_paused_reader_gets_the_rest_from_logs(tables, &mut cluster)).await?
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
    cluster.set("distributed.shuffle_batch_size = 1000").await?;
    let mut batches = cluster.session.sql("select * from numbers").await?.execute_stream().await?;
    batches.try_next().await?;
    cluster.workers.pop();
    let (start, rest) = (Instant::now(), batches.try_for_each(|_| async { Ok(()) }));
    let error = timeout(PROMPTLY, rest).await?.expect_err("rows are missing");
    println!("a killed worker failed the query in {:.0?}: {error}", start.elapsed());
    all_is_closed(&mut cluster).await.map(drop)
}

async fn a_sort_of_ten_times_the_pool_completes(
    tables: &Tables,
    cluster: &mut Cluster,
    pool: Pool,
) -> Result {
    let batches = cluster.session.sql(SHUFFLED).await?.execute_stream().await?;
    assert_eq!(count_in_order(0, batches).await?, tables.numbers);
    let least = cluster.statuses()?.iter().map(|it| it.received).min().unwrap_or(0);
    assert!(least >= 10 * pool.memory as u64, "a worker sorted only {least} bytes");
    println!("each worker sorted at least {} times its pool", least / pool.memory as u64);
    Ok(())
}

async fn a_paused_reader_gets_the_rest_from_logs(tables: &Tables, cluster: &mut Cluster) -> Result {
    let logged = |cluster: &mut Cluster| -> Result<u64> {
        Ok(cluster.statuses()?.iter().map(|it| it.logged).sum())
    };
    let (before, query) = (logged(cluster)?, "select * from numbers order by n0");
    let mut batches = cluster.session.sql(query).await?.execute_stream().await?;
    let first = count_in_order(0, batches.by_ref().take(1)).await?;
    let start = Instant::now();
    while logged(cluster)? == before {
        assert!(start.elapsed() < PROMPTLY, "nothing was logged");
        sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(count_in_order(first, batches).await?, tables.numbers);
    println!("a paused reader got {} partitions from logs", logged(cluster)? - before);
    all_is_closed(cluster).await.map(drop)
}

/// The first column must count on from `next`. Returns the number after its last.
async fn count_in_order(
    mut next: i64,
    mut batches: impl Stream<Item = datafusion::common::Result<RecordBatch>> + Unpin,
) -> Result<i64> {
    while let Some(batch) = batches.try_next().await? {
        for &number in batch.column(0).as_primitive::<Int64Type>().values() {
            assert_eq!(number, next);
            next += 1;
        }
    }
    Ok(next)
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
