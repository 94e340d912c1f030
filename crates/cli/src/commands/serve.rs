//! `keyfold serve`

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::RangedU64ValueParser;
use keyfold::Budget;
use keyfold::net::{DEFAULT_PORT, Limits, NoticeHook, Server, ServerOptions, TlsIdentity};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::outcome::Outcome;
use crate::context::Context;
use crate::memory;
use crate::output::{self, Format};
use crate::remote::token;

/// Serve every table of the store to other processes and machines
///
/// It is read-only, on loopback, and for your own user unless told otherwise. Any other address needs TLS
/// and tokens.
/// SIGTERM or Ctrl-C lets requests finish, and then it exits.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  keyfold serve --writable --http 8080 --pg 5433
  keyfold --store tcp://localhost:7171 watch flags
  keyfold serve --listen 0.0.0.0:7171 --tls-cert cert.pem --tls-key key.pem --read-token-file read.token")]
pub(crate) struct Args {
    /// Where to listen: HOST:PORT, or a port on loopback. With port 0 the system picks one
    #[arg(long, value_name = "ADDR", value_parser = address, default_value_t = loopback(DEFAULT_PORT))]
    listen: SocketAddr,
    /// Also answer HTTP here
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
    /// Also answer PostgreSQL's clients here. A token is their password
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pg: Option<SocketAddr>,
    /// Take writes, in every protocol, and delete the expired rows of tables that have a --ttl
    #[arg(long)]
    writable: bool,
    /// On Kafka, let writers delete topics
    #[arg(long, requires = "writable")]
    allow_drop_topics: bool,
    /// Admit every user of this machine without a token, not only the server's own user and root
    #[arg(long, conflicts_with = "read_token_file")]
    allow_local_users: bool,
    /// A file with the token that readers must give; or set KEYFOLD_READ_TOKEN to the token
    #[arg(long, value_name = "FILE")]
    read_token_file: Option<PathBuf>,
    /// A file with the token that writers must give; or set KEYFOLD_WRITE_TOKEN to the token
    #[arg(long, value_name = "FILE")]
    write_token_file: Option<PathBuf>,
    /// The server's certificate chain, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Let pages from this origin, such as https://example.com, use the server through HTTP (repeatable)
    #[arg(long, value_name = "ORIGIN", requires = "http")]
    allow_origin: Vec<String>,
    /// The memory for all tables' recent writes, queries and slow readers, such as 4GiB. Past it a query spills or is
    /// refused [default: half of the machine's or the cgroup's memory, or a third of an rlimit]
    #[arg(long, value_name = "SIZE", value_parser = memory::budget)]
    memory: Option<Budget>,
    /// The most connections
    #[arg(long, value_name = "N", value_parser = positive(), default_value_t = Limits::default().connections)]
    max_connections: usize,
    /// The most subscriptions and scans, over all connections
    #[arg(long, value_name = "N", value_parser = positive(), default_value_t = Limits::default().streams)]
    max_subscriptions: usize,
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Outcome {
        crate::allocator::limit_arenas();
        let identity =
            self.tls_cert.zip(self.tls_key).map(|(chain, key)| TlsIdentity::from_pem_files(chain, key));
        let options = ServerOptions {
            listen: self.listen,
            http: self.http,
            pg: self.pg,
            writable: self.writable,
            allow_drop_topics: self.allow_drop_topics,
            allow_local_users: self.allow_local_users,
            read_token: token(self.read_token_file.as_deref(), "KEYFOLD_READ_TOKEN")?,
            write_token: token(self.write_token_file.as_deref(), "KEYFOLD_WRITE_TOKEN")?,
            tls: identity.transpose()?,
            allowed_origins: self.allow_origin,
            stop_on_signals: true,
            limits: Limits {
                connections: self.max_connections,
                streams: self.max_subscriptions,
                ..Limits::default()
            },
            on_notice: NoticeHook::new(|notice| output::note(notice)),
        };
        let scheme = if options.tls.is_some() { "https" } else { "http" };
        // The usual soft limit of 1,024 files would be met long before --max-connections.
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

        let mut opening = context.open_options()?;
        opening.tables.follow = true;
        // The server reports those waits itself, with the table that they hold up.
        opening.kafka.on_wait = None;
        opening.tables.budget = self.memory.unwrap_or_default();
        let server = Server::start(opening.open(&context.store)?, options)?;
        let urls = [
            ("address", Some(server.url())),
            ("http", server.http_address().map(|address| format!("{scheme}://{address}"))),
            ("pg", server.pg_address().map(|address| format!("postgresql://keyfold@{address}/keyfold"))),
        ];
        let urls = urls.into_iter().filter_map(|(name, url)| Some((name, url?)));
        let line = match context.format() {
            Format::Jsonl => {
                let fields = String::from_iter(urls.map(|(name, url)| format!(r#","{name}":"{url}""#)));
                format!(r#"{{"event":"listening"{fields}}}"#)
            }
            _ => format!("listening on {}", Vec::from_iter(urls.map(|(_, url)| url)).join(" and ")),
        };
        // A server goes on though nobody reads its output.
        let _ = std::io::Write::write_all(&mut std::io::stdout(), (line + "\n").as_bytes());
        server.wait();
        Ok(ExitCode::SUCCESS)
    }
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim_start_matches(':').parse() {
        return Ok(loopback(port));
    }
    let first = text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    first.ok_or_else(|| "write HOST:PORT with a host of this machine, such as 127.0.0.1:7171".into())
}
