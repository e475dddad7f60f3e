//! A coordinator and three worker processes, on generated tables.
//!
//! ```text
//! cluster check SCALE [URL]   compares TPC-H with one node's answers, and tries what can go wrong
//! cluster bench SCALE [URL]   times queries over Penstock and over Arrow Flight
//! ```
//!
//! The URL is where each worker's node listens: `tcp://127.0.0.1:0` by default. `PID` in it
//! stands for the worker's process id.

mod bench;
mod checks;
mod cluster;
mod queries;
mod status;
mod tables;
mod worker;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

#[tokio::main]
async fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let words: Vec<_> = arguments.iter().map(String::as_str).collect();
    let url = words.get(2).copied().unwrap_or("tcp://127.0.0.1:0");
    match words[..] {
        ["check", scale, ..] => checks::run(&tables::Tables::generate(scale.parse()?)?, url).await,
        ["bench", scale, ..] => bench::run(&tables::Tables::generate(scale.parse()?)?, url).await,
        ["worker"] => worker::run(None).await,
        ["worker", segment_size, url, memory] => {
            let (segment_size, memory) = (segment_size.parse()?, memory.parse()?);
            let url = url.replace("PID", &std::process::id().to_string());
            worker::run(Some(cluster::Pool { segment_size, memory }.node().listen(url).start()?))
                .await
        }
        _ => Err("usage: cluster check|bench SCALE [URL]".into()),
    }
}
