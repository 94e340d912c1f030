//! `keyfold serve` beside Redis, on loopback and at equal durability. `redis-server` must be on the PATH.
//!
//! Each server is a process of its own. All of a row's clients share one thread, for both.

mod deliveries;
mod isolation;
mod redis;
mod requests;
mod round_trips;
mod scale;
mod servers;

use std::process::ExitCode;

use keyfold_benches::Report;

/// Requests in flight on one connection.
const IN_FLIGHT: usize = 256;
const VALUE_LEN: usize = 100;

fn main() -> anyhow::Result<ExitCode> {
    let mut report = Report::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        if report.options.wants("requests") {
            requests::run(&mut report).await?;
        }
        if report.options.wants("deliveries") {
            deliveries::run(&mut report).await?;
        }
        if report.options.wants("round-trips") {
            round_trips::run(&mut report).await?;
        }
        if report.options.wants("isolation") {
            isolation::run(&mut report).await?;
        }
        if report.options.wants("crowd") {
            scale::crowd(&mut report).await?;
        }
        if report.options.wants("large-snapshot") {
            scale::large_snapshot(&mut report).await?;
        }
        anyhow::Ok(())
    })?;
    Ok(report.finish())
}

/// A value that tells which write it came from.
fn value(number: usize) -> [u8; VALUE_LEN] {
    let mut value = [b'.'; VALUE_LEN];
    value[..8].copy_from_slice(&(number as u64).to_le_bytes());
    value
}

fn number_of(value: &[u8]) -> Option<usize> {
    value.first_chunk().map(|head| u64::from_le_bytes(*head) as usize)
}

/// Makes `count` requests, [`IN_FLIGHT`] at a time, and gives each answer to `check`.
async fn pipeline<T>(
    count: usize,
    mut request: impl FnMut(usize) -> keyfold::net::Reply<T>,
    mut check: impl FnMut(usize, T) -> bool,
) -> anyhow::Result<()> {
    let mut replies: std::collections::VecDeque<_> = (0..count.min(IN_FLIGHT)).map(&mut request).collect();
    let mut answered = 0;
    while let Some(reply) = replies.pop_front() {
        anyhow::ensure!(check(answered, reply.await?), "keyfold's answer {answered} is wrong");
        if answered + IN_FLIGHT < count {
            replies.push_back(request(answered + IN_FLIGHT));
        }
        answered += 1;
    }
    Ok(())
}

/// How many thousands of things a second `work` does, if it does `count`.
async fn thousands_a_second(
    count: usize,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<f64> {
    let start = std::time::Instant::now();
    work.await?;
    Ok(count as f64 / start.elapsed().as_secs_f64() / 1e3)
}
