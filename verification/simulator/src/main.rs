//! Runs seeds: `penstock-simulator FIRST [COUNT]`.

use std::process::ExitCode;
use std::{env, panic};

use penstock_simulator::{Tally, simulate};

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = env::args().skip(1).map(|it| it.parse()).collect();
    let (first, count) = match numbers.as_deref() {
        Ok(&[seed]) => (seed, 1),
        Ok(&[first, count]) => (first, count),
        _ => {
            eprintln!("usage: penstock-simulator FIRST [COUNT]");
            return ExitCode::from(2);
        }
    };
    let mut tally = Tally::default();
    for seed in first..first.saturating_add(count) {
        if panic::catch_unwind(panic::AssertUnwindSafe(|| simulate(seed, &mut tally))).is_err() {
            eprintln!(
                "seed {seed} failed; replay it with `cargo run -p penstock-simulator -- {seed}`"
            );
            return ExitCode::FAILURE;
        }
    }
    println!("{count} seeds from {first} ran clean: {tally:?}");
    ExitCode::SUCCESS
}
