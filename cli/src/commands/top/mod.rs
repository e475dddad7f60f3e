//! `penstock top`: live rates, and the channel that is holding things up.

mod scrape;
mod screen;

use std::io::{self, Write};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use console::Term;
use scrape::Scrape;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What a command was given as --metrics
    #[arg(value_name = "HOST:PORT")]
    address: String,
    /// The time between two updates
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Print one update, with every channel, and exit
    #[arg(long)]
    once: bool,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let terminal = Term::stdout();
    let mut before = Scrape::fetch(&args.address)?;
    loop {
        thread::sleep(args.interval);
        let now = Scrape::fetch(&args.address)?;
        match terminal.size_checked().filter(|_| !args.once) {
            Some((height, width)) => {
                let lines = screen::draw(&before, &now, height.into());
                terminal.clear_screen()?;
                let cut =
                    |line: &String| console::truncate_str(line, width.into(), "").into_owned();
                terminal.write_str(&lines.iter().map(cut).collect::<Vec<_>>().join("\n"))?;
            }
            None => {
                writeln!(io::stdout(), "{}\n", screen::draw(&before, &now, usize::MAX).join("\n"))?
            }
        }
        if args.once {
            return Ok(());
        }
        before = now;
    }
}
