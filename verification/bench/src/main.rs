//! Runs one case, and prints a line for each contender: its name, a tab, and its figure.

mod barrier;
mod fetch;
mod instructions;
mod support;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["barrier"] => barrier::run(),
        ["instructions", via, channels, len, records] => {
            let [channels, len, records] = [channels, len, records].map(|it| it.parse().unwrap());
            instructions::run(via, channels, len, records);
        }
        ["fetch"] => fetch::run(),
        _ => panic!("there is no such case"),
    }
}
