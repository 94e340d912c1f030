//! One request at a time, and the HTTP face.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use keyfold::{Batch, Event, Filter};
use keyfold_benches::{Line, Report, seconds};

use crate::servers::{Keyfold, Redis};
use crate::{VALUE_LEN, number_of, value};

const UNIT: &str = "µs";
const ROWS: usize = 500_000;

/// The median and the 99th percentile of what `once` reports.
pub async fn percentiles(
    count: usize,
    mut once: impl AsyncFnMut(usize) -> Result<Duration>,
) -> Result<[f64; 2]> {
    let mut times = Vec::new();
    for number in 0..count {
        times.push(once(number).await?);
    }
    times.sort();
    Ok([50, 99].map(|percent| times[count * percent / 100].as_secs_f64() * 1e6))
}

async fn median(count: usize, mut once: impl AsyncFnMut() -> Result<bool>) -> Result<f64> {
    let timed = async |_| {
        let start = Instant::now();
        ensure!(once().await?, "an answer is wrong");
        Ok(start.elapsed())
    };
    Ok(percentiles(count, timed).await?[0])
}

pub async fn run(report: &mut Report) -> Result<()> {
    let count = if report.options.quick { 1000 } else { 5000 };
    let (keyfold, redis) = (Keyfold::start(&report.options).await?, Redis::start()?);

    let table = keyfold.table().await?;
    let mut subscription = keyfold.table().await?.watch(Filter::all()).await?;
    let ours = percentiles(count, async |number| {
        let (start, reply) = (Instant::now(), table.put("k", value(number)));
        let delivered = loop {
            if let Event::Insert { value, .. } | Event::Update { value, .. } =
                subscription.recv_async().await?
            {
                ensure!(number_of(&value) == Some(number));
                break start.elapsed();
            }
        };
        reply.await?;
        Ok(delivered)
    });
    let ours = ours.await?;
    drop(subscription);
    let (mut writer, mut reader) = (redis.connect().await?, redis.connect().await?);
    reader.queue(&[b"SUBSCRIBE", b"feed"]);
    reader.receive(1, |_, _| true).await?;
    let theirs = percentiles(count, async |number| {
        let start = Instant::now();
        writer.queue(&[b"SET", b"k", &value(number)]);
        writer.queue(&[b"PUBLISH", b"feed", &value(number)]);
        let delivery = async {
            reader.receive(1, |_, message| number_of(message) == Some(number)).await.map(|()| start.elapsed())
        };
        Ok(tokio::try_join!(writer.receive(2, |_, _| true), delivery)?.1)
    });
    for ((name, ours), theirs) in ["p50", "p99"].into_iter().zip(ours).zip(theirs.await?) {
        let line = Line::cost(format!("From a durable write to its delivery, {name}"), UNIT, ours);
        report.add(line.beside("Redis SET and PUBLISH", theirs));
    }

    let last = value(count - 1);
    let get =
        median(count, async || Ok(table.get("k").await?.is_some_and(|found| found[..] == last))).await?;
    let redis_get = median(count, async || {
        writer.queue(&[b"GET", b"k"]);
        writer.receive(1, |_, found| found == last).await.map(|()| true)
    });
    let (redis_get, echo) = (redis_get.await?, echo(count).await?);
    report.add(Line::cost("One get, async", UNIT, get).beside("Redis GET", redis_get));
    report.add(Line::cost("One get, async", UNIT, get).beside("A loopback echo", echo));
    let blocking = keyfold::open(&keyfold.url)?.table("t")?;
    let get = median(count, async || Ok(blocking.get("k")?.is_some_and(|found| found[..] == last))).await?;
    report.add(Line::cost("One get, blocking", UNIT, get).beside("Redis GET", redis_get));

    let (mut batch, text) = (Batch::new(), "x".repeat(VALUE_LEN));
    (0..ROWS).for_each(|number| _ = batch.put(format!("row/{number:07}"), &text));
    table.write(&batch).await?;
    let mut http = Http::open(&keyfold.http)?;
    let expected = format!("{{\"key\":\"row/0000007\",\"value\":\"{text}\"}}\n");
    let get = median(count, async || {
        let (mut body, len) = (vec![0; expected.len()], http.request("/tables/t/rows/row/0000007", "1.1")?);
        http.0.read_exact(&mut body)?;
        Ok(len == Some(body.len()) && body == expected.as_bytes())
    });
    report.add(Line::cost("One get over HTTP", UNIT, get.await?).beside("A loopback echo", echo));
    for (work, path, start) in
        [("Scan", "rows", "{\"key\""), ("Snapshot of a watch", "watch", "data: {\"event\":\"insert")]
    {
        let (time, rows) = seconds(|| {
            let mut http = Http::open(&keyfold.http)?;
            http.request(&format!("/tables/t/{path}?prefix=row/"), "1.0")?;
            let lines = http.0.split(b'\n').map_while(Result::ok);
            anyhow::Ok(lines.filter(|line| line.starts_with(start.as_bytes())).take(ROWS).count())
        });
        ensure!(rows? == ROWS);
        report.add(Line::rate(format!("{work} over HTTP, rows"), "thousand/s", ROWS as f64 / time / 1e3));
    }
    Ok(())
}

async fn echo(count: usize) -> Result<f64> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut near = TcpStream::connect(listener.local_addr()?)?;
    let (mut far, mut buffer) = (listener.accept()?.0, [0; VALUE_LEN]);
    [&near, &far].into_iter().try_for_each(|end| end.set_nodelay(true))?;
    std::thread::spawn(
        move || while far.read_exact(&mut buffer).and_then(|()| far.write_all(&buffer)).is_ok() {},
    );
    median(count, async || {
        near.write_all(&value(7))?;
        near.read_exact(&mut buffer)?;
        Ok(buffer == value(7))
    })
    .await
}

struct Http(BufReader<TcpStream>);

impl Http {
    fn open(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::with_capacity(256 << 10, stream)))
    }

    /// Reads up to the body, and gives its length if the head does.
    fn request(&mut self, path: &str, version: &str) -> Result<Option<usize>> {
        self.0
            .get_mut()
            .write_all(format!("GET {path} HTTP/{version}\r\nHost: localhost\r\n\r\n").as_bytes())?;
        let mut head = String::new();
        while self.0.read_line(&mut head)? > 2 {}
        ensure!(head.contains(" 200 "), "{head}");
        Ok(head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()))
    }
}
