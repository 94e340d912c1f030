//! The examples, run as their readers would run them, and what needs several crates at once.

mod counter;
mod departures;
mod drops;
#[cfg(feature = "net")]
mod flags;
mod messages;
mod scheduler;
mod shared_syncs;
mod timestamps;
mod transactions;
mod transfers;
mod views;

/// A folder in memory where the system has such a place, since thousands of syncs in a row can take a minute.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

/// A process that runs the calling test again.
fn this_test() -> std::process::Command {
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).stdout(std::process::Stdio::null());
    command
}

/// A server over `store`, and the store as its client sees it.
#[cfg(feature = "net")]
fn served(store: keyfold::Store) -> (keyfold::Server, keyfold::Store) {
    let listen = "127.0.0.1:0".parse().unwrap();
    let options = keyfold::ServerOptions { listen, writable: true, ..Default::default() };
    let server = keyfold::Server::start(store, options).unwrap();
    let remote = keyfold::open(server.url()).unwrap();
    (server, remote)
}

/// The example called `name`, which `cargo test` has built.
fn example(name: &str) -> std::process::Command {
    std::process::Command::new(std::env::current_exe().unwrap().with_file_name("../examples").join(name))
}
