//! What librdkafka's background thread tells a producer: delivery reports, and the producer's id.

use std::collections::HashMap;

use keyfold_log::{FenceToken, Position};
use parking_lot::{Condvar, Mutex};

use super::{Code, Failure, check, sys};

/// What has become of the records of one shipment so far.
#[derive(Default)]
pub(super) struct Deliveries {
    pub(super) reported: usize,
    /// Past the last record that each partition acknowledged.
    pub(super) end: Position,
    pub(super) failure: Option<Failure>,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub(super) next_id: usize,
    /// By the id of each shipment that is still waited for.
    pub(super) shipments: HashMap<usize, Deliveries>,
    pub(super) token: Option<FenceToken>,
}

#[derive(Default)]
pub(super) struct Reports {
    pub(super) ledger: Mutex<Ledger>,
    pub(super) changed: Condvar,
}

impl Reports {
    /// # Safety
    /// `event` is a live delivery report.
    pub(super) unsafe fn note_deliveries(&self, event: *mut sys::rd_kafka_event_t) {
        // SAFETY: the messages belong to the event.
        let messages = std::iter::from_fn(|| unsafe { sys::rd_kafka_event_message_next(event).as_ref() });
        let mut messages = messages.peekable();
        while let Some(id) = messages.peek().map(|message| message._private) {
            let mut ledger = self.ledger.lock();
            let mut abandoned = Deliveries::default();
            let so_far = ledger.shipments.get_mut(&id.addr()).unwrap_or(&mut abandoned);
            while let Some(message) = messages.next_if(|message| message._private == id) {
                so_far.reported += 1;
                let partition = message.partition as u32;
                match (check(message.err), u64::try_from(message.offset)) {
                    (Err(failure), _) => drop(so_far.failure.get_or_insert(failure)),
                    (_, Ok(at)) => so_far.end.set_offset(partition, so_far.end.offset(partition).max(at + 1)),
                    // A broker that drops a retry as a duplicate need not say where the first try landed.
                    (_, Err(_)) => drop(so_far.failure.get_or_insert(Code::OffsetNotAvailable.into())),
                }
            }
        }
        self.changed.notify_all();
    }

    /// The statistics are the only place where librdkafka shows a producer's id and epoch.
    pub(super) fn note_statistics(&self, json: impl FnOnce() -> String) {
        let parse = || {
            let statistics: serde_json::Value = serde_json::from_str(&json()).ok()?;
            let eos = statistics.get("eos").filter(|eos| eos["idemp_state"] == "Assigned")?;
            let epoch = eos["producer_epoch"].as_i64()?.try_into().ok()?;
            Some(FenceToken { producer_id: eos["producer_id"].as_i64()?, epoch })
        };
        let mut ledger = self.ledger.lock();
        if ledger.token.is_none() {
            ledger.token = parse();
            self.changed.notify_all();
        }
    }
}
