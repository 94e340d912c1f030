//! Reads the output topic as any consumer would, and tells when it came to hold the right join.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::topics::{PARTITIONS, Topics};

/// A side that writes nothing for this long is taken to have a wrong answer.
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(200);

pub struct Output {
    consumer: BaseConsumer,
    topic: String,
    /// The next offset to read in each partition.
    offsets: [i64; PARTITIONS as usize],
    /// The last value of each order.
    rows: Vec<Vec<u8>>,
}

impl Output {
    pub fn new(topics: &Topics, orders: usize) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &topics.address).set("group.id", "reader");
        config
            .set("enable.auto.commit", "false")
            .set("fetch.queue.backoff.ms", "2")
            .set("fetch.wait.max.ms", "10");
        let (topic, rows) = (topics.output.clone(), vec![Vec::new(); orders]);
        Ok(Self { consumer: config.create()?, topic, offsets: Default::default(), rows })
    }

    /// How many rows differ from `wanted`.
    pub fn count_wrong(&self, wanted: &[String]) -> usize {
        self.rows.iter().zip(wanted).filter(|(row, wanted)| *row != wanted.as_bytes()).count()
    }

    /// Waits until the topic holds `wanted`, which takes at least `wrong` more records. It gives the broker's time of the
    /// last change, in milliseconds.
    ///
    /// It reads only when there may be enough records, so as to leave the cores to the side that is timed.
    pub fn wait_for(&mut self, wanted: &[String], mut wrong: usize) -> Result<i64> {
        let mut last_change = 0;
        while wrong > 0 {
            let unread =
                self.wait_for_records(wrong).with_context(|| format!("{wrong} rows stayed wrong"))?;
            last_change = last_change.max(self.read(unread)?);
            wrong = self.count_wrong(wanted);
        }
        Ok(last_change)
    }

    /// Reads the rest, and fails if that changes a row.
    pub fn check_settled(&mut self) -> Result<()> {
        ensure!(self.read(self.unread()?)? == 0, "a row changed after the join was right");
        Ok(())
    }

    fn unread(&self) -> Result<usize> {
        let unread = (0..).zip(self.offsets).map(|(partition, offset)| {
            Ok((self.consumer.fetch_watermarks(&self.topic, partition, PATIENCE)?.1 - offset) as usize)
        });
        unread.sum()
    }

    fn wait_for_records(&self, least: usize) -> Result<usize> {
        let (mut unread, mut last_growth) = (0, Instant::now());
        while unread < least {
            ensure!(last_growth.elapsed() < PATIENCE, "the output stopped growing");
            std::thread::sleep(PAUSE);
            if std::mem::replace(&mut unread, self.unread()?) < unread {
                last_growth = Instant::now();
            }
        }
        Ok(unread)
    }

    /// Reads `count` records, and gives the time of the last that changed a row, or else 0.
    fn read(&mut self, count: usize) -> Result<i64> {
        let mut assignment = TopicPartitionList::new();
        for (partition, offset) in (0..).zip(self.offsets) {
            assignment.add_partition_offset(&self.topic, partition, Offset::Offset(offset))?;
        }
        self.consumer.assign(&assignment)?;
        let mut last_change = 0;
        for _ in 0..count {
            let record = self.consumer.poll(PATIENCE).context("a record is missing")??;
            self.offsets[record.partition() as usize] = record.offset() + 1;
            let id: usize = str::from_utf8(record.key().unwrap_or_default())?.parse()?;
            let (row, value) =
                (self.rows.get_mut(id).context("no such order")?, record.payload().unwrap_or_default());
            if row != value {
                value.clone_into(row);
                last_change =
                    last_change.max(record.timestamp().to_millis().context("a record has no time")?);
            }
        }
        self.consumer.unassign()?;
        Ok(last_change)
    }
}
