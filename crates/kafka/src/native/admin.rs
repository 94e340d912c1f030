//! Admin requests, each of which blocks for at most its `limit`.

use std::collections::HashMap;
use std::ptr::null_mut;
use std::time::Duration;

use rdkafka::metadata::Metadata;
use rdkafka::{Offset, TopicPartitionList};
use sys::rd_kafka_admin_op_t as Op;

use super::{
    Client, Code, Outcome, Owned, c_string, check, check_error, check_with, millis, sys, take_error, text,
};

/// A topic, as the cluster's metadata has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Description {
    /// 0 on brokers that have no topic ids.
    pub(crate) id: u128,
    pub(crate) partitions: u32,
    pub(crate) replicas: u32,
    /// The broker listed this user's rights on the topic, and Write is not among them.
    pub(crate) denies_writes: bool,
}

/// Left alone, librdkafka sends each request to the broker that the last reply named, and waits for it for ever
/// if it has died. So one broker is asked for as long as it answers, which also keeps news in order.
#[derive(Clone, Copy, Default)]
pub(super) enum Contact {
    #[default]
    NotChosen,
    Broker(i32),
    Failed,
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

impl Client {
    pub(crate) fn topic_names(&self, limit: Duration) -> Outcome<Vec<String>> {
        Ok(self.metadata(None, limit)?.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// The ids of the live brokers, the one that answered first if it is known.
    pub(crate) fn brokers(&self, topic: &str, limit: Duration) -> Outcome<Vec<i32>> {
        let metadata = self.metadata(Some(topic), limit)?;
        let mut brokers: Vec<_> = metadata.brokers().iter().map(|broker| broker.id()).collect();
        brokers.sort_by_key(|&broker| broker != metadata.orig_broker_id());
        Ok(brokers)
    }

    fn metadata(&self, topic: Option<&str>, limit: Duration) -> Outcome<Metadata> {
        Ok(self
            .0
            .fetch_metadata(topic, limit)
            .map_err(|error| error.rdkafka_error_code().unwrap_or(Code::Fail))?)
    }

    fn contact(&self, topic: &str, limit: Duration) -> Outcome<Option<i32>> {
        let contact = &self.0.context().contact;
        let last = *contact.lock();
        let broker = match last {
            Contact::Broker(broker) => Some(broker),
            Contact::NotChosen => {
                // SAFETY: the client is live.
                let named = unsafe { sys::rd_kafka_controllerid(self.ptr(), 0) };
                (named >= 0).then_some(named)
            }
            Contact::Failed => self.brokers(topic, limit)?.first().copied(),
        };
        *contact.lock() = broker.map_or(last, Contact::Broker);
        Ok(broker)
    }

    /// Asks a broker afresh, which also refreshes this client's own metadata.
    pub(crate) fn describe(&self, topic: &str, limit: Duration) -> Outcome<Description> {
        self.describe_at(self.contact(topic, limit)?, topic, limit)
    }

    /// What one broker knows of the topic.
    pub(crate) fn describe_at(
        &self,
        broker: Option<i32>,
        topic: &str,
        limit: Duration,
    ) -> Outcome<Description> {
        let name = c_string(topic)?;
        // SAFETY: the request copies its arguments, and all that is read belongs to `reply`.
        unsafe {
            let names = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
            let names = Owned::new(names, sys::rd_kafka_TopicCollection_destroy)?;
            let reply =
                self.request(Op::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, broker, limit, |options, queue| {
                    let _ =
                        take_error(sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1));
                    sys::rd_kafka_DescribeTopics(self.ptr(), names.ptr(), options, queue);
                })?;
            let result = sys::rd_kafka_event_DescribeTopics_result(reply.ptr());
            let topic = only(array(|len| sys::rd_kafka_DescribeTopics_result_topics(result, len)))?;
            check_error(sys::rd_kafka_TopicDescription_error(topic))?;
            let id = sys::rd_kafka_TopicDescription_topic_id(topic);
            let partitions = array(|len| sys::rd_kafka_TopicDescription_partitions(topic, len));
            let first = only(partitions)?;
            let rights =
                array(|len| sys::rd_kafka_TopicDescription_authorized_operations(topic, len).cast_mut());
            Ok(Description {
                id: u128::from(sys::rd_kafka_Uuid_most_significant_bits(id) as u64) << 64
                    | u128::from(sys::rd_kafka_Uuid_least_significant_bits(id) as u64),
                partitions: partitions.len() as u32,
                replicas: array(|len| sys::rd_kafka_TopicPartitionInfo_replicas(first, len)).len() as u32,
                denies_writes: !rights.is_empty()
                    && !rights.contains(&sys::rd_kafka_AclOperation_t::RD_KAFKA_ACL_OPERATION_WRITE),
            })
        }
    }

    pub(crate) fn topic_config(&self, topic: &str, limit: Duration) -> Outcome<HashMap<String, String>> {
        let name = c_string(topic)?;
        // SAFETY: the request copies its arguments, and all that is read belongs to `reply`.
        unsafe {
            let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
            let resource = sys::rd_kafka_ConfigResource_new(kind, name.as_ptr());
            let resource = Owned::new(resource, sys::rd_kafka_ConfigResource_destroy)?;
            let reply = self.request(
                Op::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS,
                self.contact(topic, limit)?,
                limit,
                |options, queue| {
                    sys::rd_kafka_DescribeConfigs(self.ptr(), &mut resource.ptr(), 1, options, queue);
                },
            )?;
            let result = sys::rd_kafka_event_DescribeConfigs_result(reply.ptr());
            let config = only(array(|len| sys::rd_kafka_DescribeConfigs_result_resources(result, len)))?;
            check(sys::rd_kafka_ConfigResource_error(config))?;
            let entries = array(|len| sys::rd_kafka_ConfigResource_configs(config, len)).iter();
            Ok(entries
                .map(|&e| (text(sys::rd_kafka_ConfigEntry_name(e)), text(sys::rd_kafka_ConfigEntry_value(e))))
                .collect())
        }
    }

    /// The offset of `edge`, the beginning or the end, in each of `partitions`. An end is past open
    /// transactions.
    pub(crate) fn offsets(
        &self,
        topic: &str,
        partitions: &[u32],
        edge: Offset,
        limit: Duration,
    ) -> Outcome<Vec<u64>> {
        let mut list = TopicPartitionList::with_capacity(partitions.len());
        for &partition in partitions {
            list.add_partition(topic, partition as i32)
                .set_offset(edge)
                .map_err(|_| Code::InvalidArgument)?;
        }
        // SAFETY: the request copies its arguments, and all that is read belongs to `reply`.
        unsafe {
            let reply = self.request(Op::RD_KAFKA_ADMIN_OP_LISTOFFSETS, None, limit, |options, queue| {
                let level = sys::rd_kafka_IsolationLevel_t::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED;
                let _ = take_error(sys::rd_kafka_AdminOptions_set_isolation_level(options, level));
                sys::rd_kafka_ListOffsets(self.ptr(), list.ptr(), options, queue);
            })?;
            let result = sys::rd_kafka_event_ListOffsets_result(reply.ptr());
            let mut found = HashMap::new();
            for &info in array(|len| sys::rd_kafka_ListOffsets_result_infos(result, len)) {
                let answer = &*sys::rd_kafka_ListOffsetsResultInfo_topic_partition(info);
                check(answer.err)?;
                found.extend(u64::try_from(answer.offset).map(|offset| (answer.partition as u32, offset)));
            }
            // A partition without an answer is never taken for an empty one.
            partitions.iter().map(|p| found.get(p).copied().ok_or(Code::OffsetNotAvailable.into())).collect()
        }
    }

    /// -1 leaves `partitions` or `replicas` to the broker.
    pub(crate) fn create_topic(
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
            let reply = self.request(Op::RD_KAFKA_ADMIN_OP_CREATETOPICS, None, limit, |options, queue| {
                sys::rd_kafka_CreateTopics(self.ptr(), &mut new.ptr(), 1, options, queue);
            })?;
            let result = sys::rd_kafka_event_CreateTopics_result(reply.ptr());
            let topic = only(array(|len| sys::rd_kafka_CreateTopics_result_topics(result, len)))?;
            check_with(
                sys::rd_kafka_topic_result_error(topic),
                sys::rd_kafka_topic_result_error_string(topic),
            )
        }
    }

    pub(crate) fn delete_topic(&self, topic: &str, limit: Duration) -> Outcome {
        let name = c_string(topic)?;
        // SAFETY: the request copies its arguments, and all that is read belongs to `reply`.
        unsafe {
            let old =
                Owned::new(sys::rd_kafka_DeleteTopic_new(name.as_ptr()), sys::rd_kafka_DeleteTopic_destroy)?;
            let reply = self.request(Op::RD_KAFKA_ADMIN_OP_DELETETOPICS, None, limit, |options, queue| {
                sys::rd_kafka_DeleteTopics(self.ptr(), &mut old.ptr(), 1, options, queue);
            })?;
            let result = sys::rd_kafka_event_DeleteTopics_result(reply.ptr());
            let topic = only(array(|len| sys::rd_kafka_DeleteTopics_result_topics(result, len)))?;
            check_with(
                sys::rd_kafka_topic_result_error(topic),
                sys::rd_kafka_topic_result_error_string(topic),
            )
        }
    }

    /// Has `send` make one request, of `broker` or else of whichever it concerns, and waits for the reply.
    fn request(
        &self,
        op: Op,
        broker: Option<i32>,
        limit: Duration,
        send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Outcome<Owned<sys::rd_kafka_event_t>> {
        let limit = millis(limit).clamp(1, 3_600_000);
        let queue = self.new_queue()?;
        // SAFETY: the client and the queue are live, and the options and the event are our own.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(self.ptr(), op);
            let options = Owned::new(options, sys::rd_kafka_AdminOptions_destroy)?;
            check(sys::rd_kafka_AdminOptions_set_request_timeout(options.ptr(), limit, null_mut(), 0))?;
            if let Some(broker) = broker {
                check(sys::rd_kafka_AdminOptions_set_broker(options.ptr(), broker, null_mut(), 0))?;
            }
            send(options.ptr(), queue.ptr());
            let reply = sys::rd_kafka_queue_poll(queue.ptr(), limit + 1000);
            Owned::new(reply, sys::rd_kafka_event_destroy)
                .map_err(|_| Code::OperationTimedOut.into())
                .and_then(|reply| {
                    check_with(
                        sys::rd_kafka_event_error(reply.ptr()),
                        sys::rd_kafka_event_error_string(reply.ptr()),
                    )?;
                    Ok(reply)
                })
                .inspect_err(|_| *self.0.context().contact.lock() = Contact::Failed)
        }
    }
}
