//! Installs keyfold and depends on it as a stranger would, outside the checkout.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

/// The crates that must be useful alone.
const STANDALONE: [&str; 5] = ["wire", "index", "notify", "coord", "group"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Check the features that build librdkafka too
    #[arg(long)]
    kafka: bool,
}

struct Dist {
    root: PathBuf,
    url: String,
    commit: String,
    /// Runs in a folder outside the checkout, and builds into one that is kept between runs.
    outside: Shell,
}

pub(crate) fn run(shell: &Shell, args: &Args) -> anyhow::Result<()> {
    let (root, folder, outside) = (shell.current_dir(), tempfile::tempdir()?, Shell::new()?);
    outside.change_dir(folder.path());
    outside.set_var("CARGO_TARGET_DIR", root.join("target/dist"));
    outside.set_var("CARGO_PROFILE_DEV_DEBUG", "false");
    // Cargo would take what it built from an earlier commit for this one's.
    for built in shell.read_dir("target/dist/debug/.fingerprint").unwrap_or_default() {
        if built.file_name().is_some_and(|name| name.to_string_lossy().starts_with("keyfold")) {
            shell.remove_path(built)?;
        }
    }
    let commit = cmd!(shell, "git rev-parse HEAD").read()?;
    let dist = Dist { url: format!("file://{}", root.display()), root, commit, outside };
    let packages = crate::arrows::published_packages(shell)?;
    packages.iter().try_for_each(check_metadata)?;
    packages.iter().try_for_each(|package| check_features(shell, package, args.kafka))?;
    dist.install_from_git()?;
    dist.build_from_archives(shell, &packages)?;
    dist.run_readme_program()?;
    STANDALONE.into_iter().try_for_each(|layer| dist.use_alone(layer))
}

fn text<'a>(package: &'a Value, field: &str) -> anyhow::Result<&'a str> {
    package[field].as_str().with_context(|| format!("{} has no {field}", package["name"]))
}

fn check_metadata(package: &Value) -> anyhow::Result<()> {
    ["description", "license", "readme", "rust_version"]
        .iter()
        .try_for_each(|field| text(package, field).map(drop))
}

fn check_features(shell: &Shell, package: &Value, with_kafka: bool) -> anyhow::Result<()> {
    let name = text(package, "name")?;
    let features = package["features"].as_object().into_iter().flatten().map(|(feature, _)| &feature[..]);
    for feature in features.filter(|feature| !["default", "broker-tests"].contains(feature)).chain([""]) {
        if with_kafka || !matches!((name, feature), (_, "kafka") | ("keyfold-kafka", "store")) {
            cmd!(shell, "cargo check --quiet --package {name} --no-default-features --features={feature}")
                .run()?;
        }
    }
    Ok(())
}

impl Dist {
    /// The README's import.
    fn run_main_job(&self, program: &Path, store: &str) -> anyhow::Result<()> {
        let flights = self.root.join("docs/flights-two-days.csv");
        cmd!(self.outside, "{program} --store {store} import planes {flights} --key tailnum").run()?;
        let row = cmd!(self.outside, "{program} --store {store} get planes N14228").read()?;
        ensure!(row.contains(r#""carrier":"UA""#), "{} printed {row}", program.display());
        Ok(())
    }

    fn install_from_git(&self) -> anyhow::Result<()> {
        let Self { url, commit, outside, .. } = self;
        cmd!(
            outside,
            "cargo install --quiet --debug --locked --root . --git {url} --rev {commit} keyfold-cli"
        )
        .run()?;
        self.run_main_job(&outside.current_dir().join("bin/keyfold"), "installed")
    }

    fn build_from_archives(&self, shell: &Shell, packages: &[Value]) -> anyhow::Result<()> {
        let names = packages.iter().map(|package| text(package, "name")).collect::<Result<Vec<_>, _>>()?;
        let chosen = names.iter().flat_map(|name| ["--package", name]);
        cmd!(shell, "cargo package --quiet --no-verify --allow-dirty --target-dir target {chosen...}")
            .run()?;
        self.outside.create_dir("archives")?;
        let _inside = self.outside.push_dir("archives");
        let mut manifest =
            "[workspace]\nresolver = \"3\"\nmembers = [\"keyfold*\"]\n[patch.crates-io]\n".to_owned();
        for (name, package) in names.iter().zip(packages) {
            let stem = format!("{name}-{}", text(package, "version")?);
            let archive = self.root.join(format!("target/package/{stem}.crate"));
            // With the time of unpacking, so that an earlier run's build is not taken for this one's.
            cmd!(self.outside, "tar -xmzf {archive}").quiet().run()?;
            manifest += &format!("{name} = {{ path = \"{stem}\" }}\n");
        }
        self.outside.write_file("Cargo.toml", manifest)?;
        self.outside.copy_file(self.root.join("Cargo.lock"), "Cargo.lock")?;
        cmd!(self.outside, "cargo build --quiet --package keyfold-cli").run()?;
        self.run_main_job(&self.root.join("target/dist/debug/keyfold"), "unpacked")
    }

    /// Makes and runs a project that depends on `package` alone. Returns what it prints and all that it builds.
    fn run_project(&self, package: &str, program: &str) -> anyhow::Result<(String, String)> {
        let Self { url, commit, outside, .. } = self;
        let name = format!("uses-{package}");
        cmd!(outside, "cargo new --quiet --vcs none {name}").run()?;
        let _inside = outside.push_dir(&name);
        outside.copy_file(self.root.join("Cargo.lock"), "Cargo.lock")?;
        cmd!(outside, "cargo add --quiet --git {url} --rev {commit} {package}").run()?;
        if package == "keyfold-coord" {
            // An election needs a log to be held on.
            cmd!(outside, "cargo add --quiet --git {url} --rev {commit} keyfold-log").run()?;
        }
        outside.write_file("src/main.rs", program)?;
        let printed = cmd!(outside, "cargo run --quiet").read()?;
        Ok((printed, cmd!(outside, "cargo tree --prefix none --edges normal,build").read()?))
    }

    fn run_readme_program(&self) -> anyhow::Result<()> {
        let readme = self.outside.read_file(self.root.join("README.md"))?;
        let (printed, _) = self.run_project("keyfold", between(&readme, "```rust\n", "```")?)?;
        ensure!(printed.contains("Insert"), "the README's program printed {printed:?}");
        Ok(())
    }

    /// Runs the example that opens the crate's documentation.
    fn use_alone(&self, layer: &str) -> anyhow::Result<()> {
        let source = self.outside.read_file(self.root.join(format!("crates/{layer}/src/lib.rs")))?;
        let lines = between(&source, "//! ```\n", "//! ```")?
            .lines()
            .map(|line| line.trim_start_matches("//!").trim());
        let example =
            lines.map(|line| line.strip_prefix("# ").unwrap_or(line)).collect::<Vec<_>>().join("\n");
        let program = format!(
            "fn main() {{ assert!(std::process::Termination::report((|| {{\n{example}\n}})()) == std::process::ExitCode::SUCCESS); }}"
        );
        let (_, tree) = self.run_project(&format!("keyfold-{layer}"), &program)?;
        let heavy =
            tree.lines().find(|line| ["tokio ", "rdkafka", "cc "].iter().any(|name| line.starts_with(name)));
        ensure!(heavy.is_none(), "keyfold-{layer} pulls in {heavy:?}");
        Ok(())
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> anyhow::Result<&'a str> {
    Ok(text.split_once(start).and_then(|(_, rest)| rest.split_once(end)).context("there is no example")?.0)
}
