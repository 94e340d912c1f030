//! A client, whose events librdkafka's own background thread serves.

use std::ffi::c_void;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use keyfold_runtime::{Pool, Queue, blocking};
use parking_lot::Mutex;
use rdkafka::types::RDKafkaType;
use rdkafka::{ClientConfig, ClientContext};

use super::reports::Reports;
use super::{Code, Failure, Outcome, Owned, c_string, check_with, millis, sys, text};

/// What went wrong with a client's connections. librdkafka retries, and calls see only a time-out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Trouble {
    pub(crate) cause: Option<Failure>,
    /// Every broker has been tried, and has failed.
    pub(crate) all_down: bool,
}

/// The broker that a client asks about topics.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Contact {
    #[default]
    NotChosen,
    Broker(i32),
    /// It stopped answering, and a thread is looking for another.
    Lost {
        since: Instant,
    },
}

#[derive(Default)]
pub(super) struct Events {
    trouble: Mutex<Trouble>,
    pub(super) contact: Mutex<Contact>,
    pub(super) reports: Reports,
}

impl ClientContext for Events {}

/// One set of connections to a cluster, with a few threads and one more for each broker. Clones share it.
#[derive(Clone)]
pub(crate) struct Client(Arc<ClosedInBackground>);

/// Closing a client joins its threads, which may be waiting for the network. It is `None` only while it is dropped.
struct ClosedInBackground(Option<rdkafka::client::Client<Events>>);

impl Drop for ClosedInBackground {
    fn drop(&mut self) {
        static CLOSING: LazyLock<Queue> = LazyLock::new(|| Queue::new(Pool::calls()));
        let client = self.0.take();
        CLOSING.push(move || blocking(|| drop(client)));
    }
}

impl Client {
    /// A client for admin requests, or for sending records.
    pub(crate) fn new(config: &ClientConfig) -> Outcome<Self> {
        Self::of_kind(config, RDKafkaType::RD_KAFKA_PRODUCER)
    }

    pub(crate) fn consumer(config: &ClientConfig) -> Outcome<Self> {
        Self::of_kind(config, RDKafkaType::RD_KAFKA_CONSUMER)
    }

    fn of_kind(config: &ClientConfig, kind: RDKafkaType) -> Outcome<Self> {
        // A client may still be closing when the process exits. This keeps OpenSSL from freeing its state then.
        openssl_sys::init();
        let refused = |error| {
            let text = match error {
                // librdkafka quotes the value, which may be a secret put under the wrong name.
                rdkafka::error::KafkaError::ClientConfig(_, cause, name, value) => {
                    let quotes_it =
                        cause.split('"').skip(1).step_by(2).any(|q| q != name && value.contains(q));
                    format!("{name}: {}", if quotes_it { "it cannot have that value" } else { &cause })
                }
                other => other.to_string(),
            };
            Failure { code: Code::InvalidArgument, text }
        };
        let native = config.create_native_config().map_err(refused)?;
        let events = sys::RD_KAFKA_EVENT_DR | sys::RD_KAFKA_EVENT_ERROR | sys::RD_KAFKA_EVENT_STATS;
        // SAFETY: the configuration is live.
        unsafe {
            // Nothing is logged, so no log line can carry a secret.
            sys::rd_kafka_conf_set_log_cb(native.ptr(), None);
            sys::rd_kafka_conf_set_events(native.ptr(), events);
            sys::rd_kafka_conf_set_background_event_cb(native.ptr(), Some(serve));
        }
        let client =
            rdkafka::client::Client::new(config, native, kind, Events::default()).map_err(refused)?;
        // SAFETY: the client is live, and each call gives a handle of our own.
        unsafe {
            let queue = |handle| Owned::new(handle, sys::rd_kafka_queue_destroy);
            let main = queue(sys::rd_kafka_queue_get_main(client.native_ptr()))?;
            let background = queue(sys::rd_kafka_queue_get_background(client.native_ptr()))?;
            sys::rd_kafka_queue_forward(main.ptr(), background.ptr());
        }
        Ok(Self(Arc::new(ClosedInBackground(Some(client)))))
    }

    pub(crate) fn trouble(&self) -> Trouble {
        self.events().trouble.lock().clone()
    }

    /// The cluster's id, once a broker has answered.
    pub(crate) fn cluster_id(&self, limit: Duration) -> Option<String> {
        // SAFETY: the client is live, and the string is ours to free.
        unsafe {
            let id = sys::rd_kafka_clusterid(self.ptr(), millis(limit));
            let owned = (!id.is_null()).then(|| text(id));
            sys::rd_kafka_mem_free(self.ptr(), id.cast());
            owned
        }
    }

    pub(super) fn rdkafka(&self) -> &rdkafka::client::Client<Events> {
        self.0.0.as_ref().expect("a client is open until it is dropped")
    }

    pub(super) fn events(&self) -> &Events {
        self.rdkafka().context()
    }

    pub(super) fn ptr(&self) -> *mut sys::rd_kafka_t {
        self.rdkafka().native_ptr()
    }

    /// Gives the client for as long as anyone else keeps it.
    pub(super) fn downgrade(&self) -> impl Fn() -> Option<Self> + Send + use<> {
        let weak = Arc::downgrade(&self.0);
        move || weak.upgrade().map(Self)
    }

    pub(super) fn topic(&self, name: &str) -> Outcome<Owned<sys::rd_kafka_topic_t>> {
        let name = c_string(name)?;
        // SAFETY: the client and the name are live, and the handle is our own.
        unsafe {
            let topic = sys::rd_kafka_topic_new(self.ptr(), name.as_ptr(), std::ptr::null_mut());
            Owned::new(topic, sys::rd_kafka_topic_destroy)
        }
    }
}

unsafe extern "C" fn serve(_: *mut sys::rd_kafka_t, event: *mut sys::rd_kafka_event_t, events: *mut c_void) {
    // SAFETY: the event is ours to destroy. `rdkafka` makes the context the opaque pointer, and drops it
    // after the client, whose threads have ended by then.
    unsafe {
        let events = &*events.cast::<Events>();
        match sys::rd_kafka_event_type(event) {
            sys::RD_KAFKA_EVENT_DR => events.reports.note_deliveries(event),
            sys::RD_KAFKA_EVENT_STATS => {
                events.reports.note_statistics(|| text(sys::rd_kafka_event_stats(event)))
            }
            sys::RD_KAFKA_EVENT_ERROR => {
                let mut trouble = events.trouble.lock();
                match check_with(sys::rd_kafka_event_error(event), sys::rd_kafka_event_error_string(event)) {
                    Err(Failure { code: Code::AllBrokersDown, .. }) => trouble.all_down = true,
                    Err(Failure { code: Code::Fatal | Code::Fenced, .. }) | Ok(()) => {}
                    Err(failure) => trouble.cause = Some(failure),
                }
            }
            _ => {}
        }
        sys::rd_kafka_event_destroy(event);
    }
}
