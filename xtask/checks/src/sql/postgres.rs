//! A PostgreSQL server of our own in a temporary folder, which is spoken to through `psql`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::ast::Query;
use super::database::Database;
use super::generate::Reach;
use super::oracle::Oracle;
use super::print::{Dialect, list, untyped};
use super::value::{Row, Type, Value};

/// PostgreSQL refuses to run as root, so root runs it as this user.
const NOBODY: u32 = 65534;
/// No value has these in it.
const BETWEEN_CELLS: &str = "\x1f";
const NULL: &str = "\x1e";
const END: &str = "<end>";

/// It listens only on a socket in its folder.
const SETTINGS: [&str; 7] = [
    "listen_addresses=",
    "timezone=UTC",
    "jit=off",
    "fsync=off",
    "max_parallel_workers_per_gather=0",
    "statement_timeout=20s",
    "log_min_messages=panic",
];

/// The shortest decimal that reads back as a float. PostgreSQL's own spelling is longer where that decimal lies just
/// halfway to the next float, as 96545917136755000 does.
const SHORTEST: &str = "CREATE FUNCTION pg_temp.shortest(x float8) RETURNS numeric IMMUTABLE STRICT LANGUAGE sql AS $$
    SELECT spelling::numeric
    FROM (VALUES (1, to_char(x, '9.99999999999999EEEE')), (2, to_char(x, '9.999999999999999EEEE')), (3, x::text))
        AS spellings (place, spelling)
    WHERE spelling::float8 = x ORDER BY place LIMIT 1 $$";

/// A running server, and one session with it.
#[derive(Debug)]
pub struct Postgres {
    psql: Child,
    answers: BufReader<ChildStdout>,
    _server: Server,
}

#[derive(Debug)]
struct Server {
    process: Child,
    folder: TempDir,
}

/// Debian keeps the server's programs off the path, in the folder that `pg_config` names.
fn program(name: &str) -> Command {
    let folder = Command::new("pg_config").arg("--bindir").output().ok();
    let path = folder.map(|output| Path::new(String::from_utf8_lossy(&output.stdout).trim()).join(name));
    let mut command = Command::new(path.filter(|path| path.exists()).unwrap_or(PathBuf::from(name)));
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/").stdout(Stdio::null());
    command
}

impl Server {
    fn start() -> io::Result<Self> {
        let folder = crate::folder::scratch();
        if geteuid().is_root() {
            std::os::unix::fs::chown(folder.path(), Some(NOBODY), Some(NOBODY))?;
        }
        let options =
            "--username=oracle --auth=trust --encoding=UTF8 --locale=C --lc-ctype=C.UTF-8 --no-sync";
        if !program("initdb").args(options.split(' ')).arg(folder.path()).status()?.success() {
            return Err(io::Error::other("initdb failed"));
        }
        let mut command = program("postgres");
        command.arg("-D").arg(folder.path()).arg("-k").arg(folder.path());
        let process = command.args(SETTINGS.map(|setting| format!("--{setting}"))).spawn()?;
        let server = Self { process, folder };
        for _ in 0..600 {
            if server.client("pg_isready").status()?.success() {
                return Ok(server);
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Err(io::Error::other("the server did not start"))
    }

    fn client(&self, name: &str) -> Command {
        let mut command = program(name);
        command.arg("--host").arg(self.folder.path()).args(["--username=oracle", "--dbname=postgres"]);
        // With this variable, a client would go to that address and not to the socket.
        command.env_remove("PGHOSTADDR").env("PGCLIENTENCODING", "UTF8");
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::INT);
        let _ = self.process.wait();
    }
}

impl Postgres {
    /// Starts one. It needs PostgreSQL 14 or later to be installed.
    pub fn start() -> io::Result<Self> {
        let server = Server::start()?;
        let mut command = server.client("psql");
        command.args([
            "--no-psqlrc",
            "--quiet",
            "--no-align",
            "--tuples-only",
            "--field-separator",
            BETWEEN_CELLS,
        ]);
        command.arg(format!("--pset=null={NULL}"));
        let mut psql = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let mut postgres =
            Self { answers: BufReader::new(psql.stdout.take().unwrap()), psql, _server: server };
        postgres.run(SHORTEST).map_err(io::Error::other)?;
        Ok(postgres)
    }

    /// Runs one statement, and gives each row's cells as text, with none for null.
    pub fn run(&mut self, statement: &str) -> Result<Vec<Vec<Option<String>>>, String> {
        let request = format!("{statement}\n;\n\\echo {END} :ERROR :LAST_ERROR_MESSAGE\n");
        self.psql.stdin.as_mut().unwrap().write_all(request.as_bytes()).expect("psql has ended");
        let mut rows = Vec::new();
        for line in (&mut self.answers).lines().map(Result::unwrap) {
            if let Some(outcome) = line.strip_prefix(END) {
                return outcome.strip_prefix(" true ").map_or(Ok(rows), |error| Err(error.into()));
            }
            rows.push(line.split(BETWEEN_CELLS).map(|cell| (cell != NULL).then(|| cell.into())).collect());
        }
        panic!("psql ended during {statement}")
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.psql.wait();
    }
}

impl Oracle for Postgres {
    fn reach(&self) -> Reach {
        Reach::Full
    }

    fn load(&mut self, database: &Database) {
        for table in &database.tables {
            let name = &table.name;
            let rows = list(table.rows().into_values(), |row| {
                format!(
                    "({})",
                    list(row.iter().zip(&table.columns), |(cell, (_, kind))| untyped(cell, *kind))
                )
            });
            let insert = (!rows.is_empty()).then(|| format!("INSERT INTO {name} VALUES {rows}"));
            let create = [format!("DROP TABLE IF EXISTS {name}"), Dialect::Postgres.create_table(table)];
            for statement in create.into_iter().chain(insert).chain([format!("ANALYZE {name}")]) {
                self.run(&statement).unwrap();
            }
        }
    }

    fn answer(&mut self, query: &Query) -> Result<Vec<Row>, String> {
        let cell = |(cell, &kind): (&Option<String>, &Type)| match cell {
            Some(text) => Value::parse(text, kind).ok_or_else(|| format!("{text} is not of type {kind:?}")),
            None => Ok(Value::Null),
        };
        let rows = self.run(&Dialect::Postgres.query(query))?;
        rows.iter().map(|row| row.iter().zip(query.types()).map(cell).collect()).collect()
    }
}
