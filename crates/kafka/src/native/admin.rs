//! Admin requests. Each is a future that ends within its `limit`, and may be dropped before that.

use std::collections::{BTreeSet, HashMap};
use std::future::poll_fn;
use std::ptr::null_mut;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use rdkafka::{Offset, TopicPartitionList};
use sys::rd_kafka_admin_op_t as Op;

use super::queue::EventQueue;
use super::{
    Client, Code, Outcome, Owned, c_string, check, check_error, check_with, millis, sys, take_error, text,
};

/// librdkafka times a request out itself. If it has not done so this long after the limit, keyfold does.
const GRACE: Duration = Duration::from_secs(1);

/// A topic, as the cluster's metadata has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Description {
    /// 0 on brokers that have no topic ids.
    pub(crate) id: u128,
    /// The broker that leads each partition, if any does.
    pub(crate) leaders: Vec<Option<i32>>,
    pub(crate) replicas: u32,
    /// The broker listed this user's rights on the topic, and Write is not among them.
    pub(crate) denies_writes: bool,
}

/// One end of a partition.
#[derive(Clone, Copy)]
pub(crate) enum Edge {
    Start,
    /// Past every record, those of open transactions included.
    End,
}

/// An answer for each topic that a request named.
pub(crate) struct ByTopic<T>(HashMap<String, Outcome<T>>);

impl<T> ByTopic<T> {
    pub(crate) fn get(&self, topic: &str) -> Outcome<&T> {
        self.find(topic).ok_or(Code::BadMessage)?
    }

    /// The answer for a topic that the request may not have named.
    pub(crate) fn find(&self, topic: &str) -> Option<Outcome<&T>> {
        self.0.get(topic).map(|answer| answer.as_ref().map_err(Clone::clone))
    }
}

/// The array that `get` returns, given where to put its length.
///
/// # Safety
/// The array outlives `'a`.
unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut len = 0;
    let start = get(&raw mut len);
    // SAFETY: by the caller.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } }
}

/// The answer for the one topic that a request named.
fn only<T>(answers: &[*const T]) -> Outcome<*const T> {
    answers.first().copied().ok_or_else(|| Code::BadMessage.into())
}

/// # Safety
/// `topic` is live.
unsafe fn read_description(topic: *const sys::rd_kafka_TopicDescription_t) -> Outcome<Description> {
    // SAFETY: all that is read belongs to `topic`.
    unsafe {
        check_error(sys::rd_kafka_TopicDescription_error(topic))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let partitions = array(|len| sys::rd_kafka_TopicDescription_partitions(topic, len));
        let first = only(partitions)?;
        let leaders = partitions.iter().map(|&partition| sys::rd_kafka_TopicPartitionInfo_leader(partition));
        let rights = array(|len| sys::rd_kafka_TopicDescription_authorized_operations(topic, len).cast_mut());
        Ok(Description {
            id: u128::from(sys::rd_kafka_Uuid_most_significant_bits(id) as u64) << 64
                | u128::from(sys::rd_kafka_Uuid_least_significant_bits(id) as u64),
            leaders: leaders.map(|node| (!node.is_null()).then(|| sys::rd_kafka_Node_id(node))).collect(),
            replicas: array(|len| sys::rd_kafka_TopicPartitionInfo_replicas(first, len)).len() as u32,
            denies_writes: !rights.is_empty()
                && !rights.contains(&sys::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE),
        })
    }
}

impl Client {
    /// Asks a broker afresh, which also refreshes this client's own metadata.
    pub(crate) async fn describe(
        &self,
        topics: &BTreeSet<&str>,
        limit: Duration,
    ) -> Outcome<ByTopic<Description>> {
        let Some(first) = topics.first() else { return Ok(ByTopic(HashMap::new())) };
        self.with_contact(first, limit, async |broker| self.describe_at(broker, topics, limit).await).await
    }

    /// What one broker knows of the topics.
    pub(crate) async fn describe_at(
        &self,
        broker: Option<i32>,
        topics: &BTreeSet<&str>,
        limit: Duration,
    ) -> Outcome<ByTopic<Description>> {
        let names = topics.iter().map(|topic| c_string(topic)).collect::<Outcome<Vec<_>>>()?;
        let mut names = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
        // SAFETY: the request copies its arguments, and all that is read belongs to `reply`.
        unsafe {
            let names = sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
            let names = Owned::new(names, sys::rd_kafka_TopicCollection_destroy)?;
            let send = |options, queue| {
                let _ = take_error(sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1));
                sys::rd_kafka_DescribeTopics(self.ptr(), names.ptr(), options, queue);
            };
            let reply = self.request(Op::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, broker, limit, send).await?;
            let result = sys::rd_kafka_event_DescribeTopics_result(reply.ptr());
            let topics = array(|len| sys::rd_kafka_DescribeTopics_result_topics(result, len)).iter();
            let read = |&topic| (text(sys::rd_kafka_TopicDescription_name(topic)), read_description(topic));
            Ok(ByTopic(topics.filter(|topic| !topic.is_null()).map(read).collect()))
        }
    }

    pub(crate) async fn topic_configs(
        &self,
        topics: &BTreeSet<&str>,
        limit: Duration,
    ) -> Outcome<ByTopic<HashMap<String, String>>> {
        let Some(first) = topics.first() else { return Ok(ByTopic(HashMap::new())) };
        // SAFETY: the calls copy their arguments, and all that is read belongs to `reply`.
        unsafe {
            let resource = |topic: &&str| {
                let (kind, name) = (sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, c_string(topic)?);
                let resource = sys::rd_kafka_ConfigResource_new(kind, name.as_ptr());
                Owned::new(resource, sys::rd_kafka_ConfigResource_destroy)
            };
            let resources = topics.iter().map(resource).collect::<Outcome<Vec<_>>>()?;
            let mut resources = Vec::from_iter(resources.iter().map(Owned::ptr));
            let send = |options: *mut _, queue| {
                sys::rd_kafka_DescribeConfigs(
                    self.ptr(),
                    resources.as_mut_ptr(),
                    resources.len(),
                    options,
                    queue,
                );
            };
            let op = Op::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS;
            let reply =
                self.with_contact(first, limit, |broker| self.request(op, broker, limit, send)).await?;
            let result = sys::rd_kafka_event_DescribeConfigs_result(reply.ptr());
            let read_entry =
                |&e| (text(sys::rd_kafka_ConfigEntry_name(e)), text(sys::rd_kafka_ConfigEntry_value(e)));
            let read = |&config| {
                let entries = check(sys::rd_kafka_ConfigResource_error(config)).map(|()| {
                    array(|len| sys::rd_kafka_ConfigResource_configs(config, len))
                        .iter()
                        .map(read_entry)
                        .collect()
                });
                (text(sys::rd_kafka_ConfigResource_name(config)), entries)
            };
            let configs = array(|len| sys::rd_kafka_DescribeConfigs_result_resources(result, len)).iter();
            Ok(ByTopic(configs.filter(|config| !config.is_null()).map(read).collect()))
        }
    }

    /// The offset of `edge` in each of `partitions` that gives one. It waits for the leaders of them all.
    pub(crate) async fn offsets(
        &self,
        partitions: &BTreeSet<(&str, u32)>,
        edge: Edge,
        limit: Duration,
    ) -> Outcome<ByTopic<HashMap<u32, u64>>> {
        let mut list = TopicPartitionList::with_capacity(partitions.len());
        let edge = match edge {
            Edge::Start => Offset::Beginning,
            Edge::End => Offset::End,
        };
        for &(topic, partition) in partitions {
            list.add_partition(topic, partition as i32)
                .set_offset(edge)
                .map_err(|_| Code::InvalidArgument)?;
        }
        // SAFETY: the request copies its arguments, and all that is read belongs to `reply`.
        unsafe {
            let send = |options, queue| {
                let level = sys::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED;
                let _ = take_error(sys::rd_kafka_AdminOptions_set_isolation_level(options, level));
                sys::rd_kafka_ListOffsets(self.ptr(), list.ptr(), options, queue);
            };
            let reply = self.request(Op::RD_KAFKA_ADMIN_OP_LISTOFFSETS, None, limit, send).await?;
            let result = sys::rd_kafka_event_ListOffsets_result(reply.ptr());
            let mut found = HashMap::<String, Outcome<HashMap<_, _>>>::new();
            for &info in array(|len| sys::rd_kafka_ListOffsets_result_infos(result, len)) {
                let answer = &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
                let topic = found.entry(text(answer.topic)).or_insert_with(|| Ok(HashMap::new()));
                if let Err(failure) = check(answer.err) {
                    *topic = Err(failure);
                } else if let (Ok(offsets), Ok(offset)) = (topic, u64::try_from(answer.offset)) {
                    offsets.insert(answer.partition as u32, offset);
                }
            }
            Ok(ByTopic(found))
        }
    }

    /// -1 leaves `partitions` or `replicas` to the broker.
    pub(crate) async fn create_topic(
        &self,
        topic: &str,
        (partitions, replicas): (i32, i32),
        config: &[(&str, String)],
        limit: Duration,
    ) -> Outcome {
        let name = c_string(topic)?;
        let mut cause = [0; 256];
        // SAFETY: the calls copy their arguments, and all that is read belongs to `reply`.
        unsafe {
            let new =
                sys::rd_kafka_NewTopic_new(name.as_ptr(), partitions, replicas, cause.as_mut_ptr(), 256);
            let new = Owned::new(new, sys::rd_kafka_NewTopic_destroy)
                .map_err(|failure| super::Failure { text: text(cause.as_ptr()), ..failure })?;
            for (name, value) in config {
                let (name, value) = (c_string(name)?, c_string(value)?);
                check(sys::rd_kafka_NewTopic_set_config(new.ptr(), name.as_ptr(), value.as_ptr()))?;
            }
            let send = |options: *mut _, queue| {
                sys::rd_kafka_CreateTopics(self.ptr(), &mut new.ptr(), 1, options, queue)
            };
            let reply = self.request(Op::RD_KAFKA_ADMIN_OP_CREATETOPICS, None, limit, send).await?;
            let result = sys::rd_kafka_event_CreateTopics_result(reply.ptr());
            let topic = only(array(|len| sys::rd_kafka_CreateTopics_result_topics(result, len)))?;
            check_with(
                sys::rd_kafka_topic_result_error(topic),
                sys::rd_kafka_topic_result_error_string(topic),
            )
        }
    }

    /// Sets `config` on a topic, and leaves the rest of its configuration alone.
    pub(crate) async fn alter_topic(
        &self,
        topic: &str,
        config: &[(&str, String)],
        limit: Duration,
    ) -> Outcome {
        let name = c_string(topic)?;
        // SAFETY: the calls copy their arguments, and all that is read belongs to `reply`.
        unsafe {
            let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            let resource = sys::rd_kafka_ConfigResource_new(kind, name.as_ptr());
            let resource = Owned::new(resource, sys::rd_kafka_ConfigResource_destroy)?;
            for (name, value) in config {
                let (name, value) = (c_string(name)?, c_string(value)?);
                take_error(sys::rd_kafka_ConfigResource_add_incremental_config(
                    resource.ptr(),
                    name.as_ptr(),
                    sys::rd_kafka_AlterConfigOpType_t::RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET,
                    value.as_ptr(),
                ))?;
            }
            let send = |options: *mut _, queue| {
                sys::rd_kafka_IncrementalAlterConfigs(self.ptr(), &mut resource.ptr(), 1, options, queue)
            };
            let reply =
                self.request(Op::RD_KAFKA_ADMIN_OP_INCREMENTALALTERCONFIGS, None, limit, send).await?;
            let result = sys::rd_kafka_event_IncrementalAlterConfigs_result(reply.ptr());
            let altered =
                only(array(|len| sys::rd_kafka_IncrementalAlterConfigs_result_resources(result, len)))?;
            check_with(
                sys::rd_kafka_ConfigResource_error(altered),
                sys::rd_kafka_ConfigResource_error_string(altered),
            )
        }
    }

    pub(crate) async fn delete_topic(&self, topic: &str, limit: Duration) -> Outcome {
        let name = c_string(topic)?;
        // SAFETY: the request copies its arguments, and all that is read belongs to `reply`.
        unsafe {
            let old =
                Owned::new(sys::rd_kafka_DeleteTopic_new(name.as_ptr()), sys::rd_kafka_DeleteTopic_destroy)?;
            let send = |options: *mut _, queue| {
                sys::rd_kafka_DeleteTopics(self.ptr(), &mut old.ptr(), 1, options, queue)
            };
            let reply = self.request(Op::RD_KAFKA_ADMIN_OP_DELETETOPICS, None, limit, send).await?;
            let result = sys::rd_kafka_event_DeleteTopics_result(reply.ptr());
            let topic = only(array(|len| sys::rd_kafka_DeleteTopics_result_topics(result, len)))?;
            check_with(
                sys::rd_kafka_topic_result_error(topic),
                sys::rd_kafka_topic_result_error_string(topic),
            )
        }
    }

    /// Has `send` make one request, of `broker` or else of whichever it concerns, and waits for the reply.
    async fn request(
        &self,
        op: Op,
        broker: Option<i32>,
        limit: Duration,
        send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Outcome<Owned<sys::rd_kafka_event_t>> {
        let limit = limit.clamp(Duration::from_millis(1), Duration::from_secs(3600));
        let (queue, started) = (EventQueue::new(self, Arc::default())?, Instant::now());
        // SAFETY: the client and the queue are live, and the options and the event are our own.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(self.ptr(), op);
            let options = Owned::new(options, sys::rd_kafka_AdminOptions_destroy)?;
            check(sys::rd_kafka_AdminOptions_set_request_timeout(
                options.ptr(),
                millis(limit),
                null_mut(),
                0,
            ))?;
            if let Some(broker) = broker {
                check(sys::rd_kafka_AdminOptions_set_broker(options.ptr(), broker, null_mut(), 0))?;
            }
            send(options.ptr(), queue.ptr());
            let reply = poll_fn(|context| {
                queue.waker.set(context.waker());
                match Owned::new(sys::rd_kafka_queue_poll(queue.ptr(), 0), sys::rd_kafka_event_destroy) {
                    Err(_) if started.elapsed() < limit + GRACE => Poll::Pending,
                    reply => Poll::Ready(reply.map_err(|_| Code::OperationTimedOut)),
                }
            });
            let reply = reply.await?;
            check_with(
                sys::rd_kafka_event_error(reply.ptr()),
                sys::rd_kafka_event_error_string(reply.ptr()),
            )?;
            Ok(reply)
        }
    }
}
