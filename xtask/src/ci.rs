//! The checks that need Rust alone.

use xshell::{Shell, cmd};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Leave out the tests
    #[arg(long)]
    no_tests: bool,
    /// Lint and document every feature and the benchmarks too, which builds librdkafka and the peers
    #[arg(long)]
    all: bool,
}

pub(crate) fn run(shell: &Shell, args: &Args) -> anyhow::Result<()> {
    let features = args.all.then_some("--all-features");
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo fmt --manifest-path benches/Cargo.toml --check").run()?;
    crate::arrows::check(shell)?;
    crate::circles::check(shell)?;
    crate::flags::check(shell)?;
    cmd!(shell, "cargo clippy --workspace --all-targets {features...} -- -D warnings").run()?;
    if args.all {
        let benches = ["--manifest-path", "benches/Cargo.toml", "--target-dir", "target"];
        cmd!(shell, "cargo clippy {benches...} --all-targets --all-features -- -D warnings").run()?;
    }
    cmd!(shell, "cargo doc --workspace --lib --no-deps {features...}")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    if !args.no_tests {
        cmd!(shell, "cargo test").run()?;
    }
    Ok(())
}
