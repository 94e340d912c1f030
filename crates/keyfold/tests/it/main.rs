//! The examples, run as their readers would run them, and what needs several crates at once.

mod counter;
mod departures;
mod drops;
#[cfg(feature = "net")]
mod flags;
mod messages;
mod scheduler;

/// The example called `name`, which `cargo test` has built.
fn example(name: &str) -> std::process::Command {
    std::process::Command::new(std::env::current_exe().unwrap().with_file_name("../examples").join(name))
}
