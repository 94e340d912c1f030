//! Reads partitions of one topic, with no consumer group.

use std::ffi::CStr;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use keyfold_log::{Headers, Record};
use rdkafka::{Offset, TopicPartitionList};

use super::queue::EventQueue;
use super::{Client, Code, Failure, Outcome, Owned, bytes, check, check_with, sys};
use crate::futures::WakerSlot;

/// How many messages are taken at once. They should still be in the cache when they are read.
const TAKE: usize = 512;

/// What came next from one partition.
pub(crate) enum Fetched<'a> {
    Record(Record<'a>),
    /// Nothing more was there to read when the partition was fetched at `offset`.
    End {
        partition: u32,
        offset: u64,
    },
    /// librdkafka may skip what it could not read, so nothing after this can be trusted.
    Failed {
        partition: u32,
        offset: u64,
        failure: Failure,
    },
}

/// Has a queue of its own on a consumer that others share. librdkafka stops fetching a partition while its queue is
/// full, so a reader that falls behind holds up no other. A consumer can read each partition for only one of them.
pub(crate) struct PartitionReader {
    /// Those from `given` on have not been lent yet. All are live.
    taken: Vec<*mut sys::rd_kafka_message_t>,
    given: usize,
    headers: Vec<u8>,
    name: String,
    started: Vec<u32>,
    // The client is dropped after what it made.
    queue: EventQueue,
    topic: Owned<sys::rd_kafka_topic_t>,
    client: Client,
}

// SAFETY: messages are tied to no thread.
unsafe impl Send for PartitionReader {}

impl PartitionReader {
    /// Reads each partition in `places` from its offset. `waker` is woken when there is something to take.
    pub(crate) fn start(
        client: &Client,
        topic: &str,
        places: &[(u32, u64)],
        waker: Arc<WakerSlot>,
    ) -> Outcome<Self> {
        let mut reader = Self {
            taken: Vec::with_capacity(TAKE),
            given: 0,
            headers: Vec::new(),
            name: topic.into(),
            started: Vec::new(),
            queue: EventQueue::new(client, waker)?,
            topic: client.topic(topic)?,
            client: client.clone(),
        };
        for &(partition, offset) in places {
            // SAFETY: the topic and the queue are live.
            unsafe {
                let (topic, queue) = (reader.topic.ptr(), reader.queue.ptr());
                if sys::rd_kafka_consume_start_queue(topic, partition as i32, offset as i64, queue) != 0 {
                    check(sys::rd_kafka_last_error())?;
                }
            }
            reader.started.push(partition);
        }
        Ok(reader)
    }

    /// Whether all that was taken has been lent.
    pub(crate) fn is_drained(&self) -> bool {
        self.given == self.taken.len()
    }

    /// Takes what has arrived, if it is drained. It never waits.
    pub(crate) fn refill(&mut self) {
        if self.is_drained() {
            self.release();
            // SAFETY: the vector has room for `TAKE` messages, and the call says how many it wrote.
            unsafe {
                let count =
                    sys::rd_kafka_consume_batch_queue(self.queue.ptr(), 0, self.taken.as_mut_ptr(), TAKE);
                self.taken.set_len(count.max(0) as usize);
            }
        }
    }

    #[inline]
    pub(crate) fn next(&mut self) -> Option<Fetched<'_>> {
        let message = *self.taken.get(self.given)?;
        self.given += 1;
        // SAFETY: the message, and so its bytes, live until `release`, which needs `self` back.
        unsafe {
            let sys::rd_kafka_message_t { err, partition, offset, key, key_len, payload, len, .. } = *message;
            let (partition, offset) = (partition as u32, offset.max(0) as u64);
            let read = match err {
                sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR => {
                    pack_headers(message, &mut self.headers)
                }
                sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__PARTITION_EOF => {
                    return Some(Fetched::End { partition, offset });
                }
                _ => check_with(err, sys::rd_kafka_message_errstr(message)),
            };
            Some(match read {
                Err(failure) => Fetched::Failed { partition, offset, failure },
                Ok(()) => Fetched::Record(Record {
                    partition,
                    offset,
                    timestamp: sys::rd_kafka_message_timestamp(message, null_mut()),
                    key: bytes(key, key_len),
                    value: bytes(payload, len),
                    headers: Headers(&self.headers),
                }),
            })
        }
    }

    /// For each partition, the offset past all that was taken, the markers of transactions included.
    pub(crate) fn positions(&self) -> Vec<(u32, u64)> {
        let mut list = TopicPartitionList::with_capacity(self.started.len());
        for &partition in &self.started {
            list.add_partition(&self.name, partition as i32);
        }
        // SAFETY: the client and the list are live.
        unsafe { sys::rd_kafka_position(self.client.ptr(), list.ptr()) };
        let known = list.elements().into_iter().filter_map(|element| match element.offset() {
            Offset::Offset(offset) => Some((element.partition() as u32, offset as u64)),
            _ => None,
        });
        known.collect()
    }

    fn release(&mut self) {
        self.given = 0;
        for message in self.taken.drain(..) {
            // SAFETY: it is live, and nothing borrows it.
            unsafe { sys::rd_kafka_message_destroy(message) };
        }
    }
}

impl Drop for PartitionReader {
    fn drop(&mut self) {
        self.release();
        for &partition in &self.started {
            // This waits for the client's main thread, which does no I/O.
            // SAFETY: the topic is live, and the partition was started.
            unsafe { sys::rd_kafka_consume_stop(self.topic.ptr(), partition as i32) };
        }
    }
}

/// # Safety
/// `message` is a live record.
#[inline]
unsafe fn pack_headers(message: *const sys::rd_kafka_message_t, packed: &mut Vec<u8>) -> Outcome {
    packed.clear();
    let (mut headers, mut name, mut value, mut len) = (null_mut(), null(), null(), 0);
    // SAFETY: the headers belong to the message.
    unsafe {
        let found = sys::rd_kafka_message_headers(message, &mut headers);
        if Code::from(found) == Code::NoEnt {
            return Ok(());
        }
        check(found)?;
        for index in 0..sys::rd_kafka_header_cnt(headers) {
            check(sys::rd_kafka_header_get_all(headers, index, &mut name, &mut value, &mut len))?;
            Headers::pack(
                packed,
                &CStr::from_ptr(name).to_string_lossy(),
                bytes(value, len).unwrap_or_default(),
            );
        }
    }
    Ok(())
}
