//! Runs one case, and prints a line for each contender: its name, a tab, and its figure.

mod fetch;
mod support;

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["fetch"] => fetch::run(),
        _ => panic!("there is no such case"),
    }
}
