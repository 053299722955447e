//! Admin requests whose refusals carry the broker's own words.
//!
//! The `rdkafka` crate drops those words, and reports success for a refused change of settings. So
//! these few requests use librdkafka directly.
#![allow(unsafe_code, reason = "rdkafka's wrappers drop the broker's error messages")]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::null_mut;
use std::time::Duration;

use rdkafka::admin::AdminClient;
use rdkafka::bindings::*;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::client::Quiet;

/// Topic settings by name.
pub(super) type Config = BTreeMap<String, String>;

/// A topic's settings as the broker has them.
#[derive(Clone, Default)]
pub(super) struct Described {
    pub(super) values: Config,
    /// The names that are set on the topic itself, and not taken from the broker's defaults.
    pub(super) own: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) code: Code,
    /// What the broker said, or the client if no answer came.
    pub(super) message: String,
}

impl Failure {
    /// Whether the broker said no, and would say so again.
    pub(super) fn is_refusal(&self) -> bool {
        // The client's own codes, such as its timeouts, are those below -1.
        let is_from_broker = self.code as i32 >= -1 || self.code == Code::UnsupportedFeature;
        is_from_broker
            && !matches!(
                self.code,
                Code::UnknownTopicOrPartition
                    | Code::LeaderNotAvailable
                    | Code::RequestTimedOut
                    | Code::BrokerNotAvailable
                    | Code::NetworkException
                    | Code::NotController
                    | Code::ThrottlingQuotaExceeded
                    | Code::InvalidReplicationFactor
            )
    }
}

/// Blocking requests about one topic.
pub(super) struct TopicAdmin<'a> {
    pub(super) client: &'a AdminClient<Quiet>,
    pub(super) topic: &'a str,
    pub(super) timeout: Duration,
}

impl TopicAdmin<'_> {
    /// With `dry_run`, only asks whether the broker would accept it.
    pub(super) fn create(
        &self,
        (partitions, replicas): (u32, usize),
        config: &Config,
        dry_run: bool,
    ) -> Result<(), Failure> {
        let (name, partitions) = (c_string(self.topic), partitions as c_int);
        // SAFETY: librdkafka copies its arguments, and the results live as long as their event.
        unsafe {
            let topic =
                rd_kafka_NewTopic_new(name.as_ptr(), partitions, replicas as c_int, null_mut(), 0);
            let mut topic = Owned::new(topic, rd_kafka_NewTopic_destroy)?;
            for (key, value) in config {
                let (key, value) = (c_string(key), c_string(value));
                rd_kafka_NewTopic_set_config(topic.0, key.as_ptr(), value.as_ptr());
            }
            let event = self.request(rd_kafka_CreateTopics, &mut topic, dry_run)?;
            let result = rd_kafka_event_CreateTopics_result(event.0);
            check_topic(first(|count| rd_kafka_CreateTopics_result_topics(result, count))?)
        }
    }

    pub(super) fn grow(&self, partitions: u32) -> Result<(), Failure> {
        let name = c_string(self.topic);
        // SAFETY: as in `create`.
        unsafe {
            let more =
                rd_kafka_NewPartitions_new(name.as_ptr(), partitions as usize, null_mut(), 0);
            let mut more = Owned::new(more, rd_kafka_NewPartitions_destroy)?;
            let event = self.request(rd_kafka_CreatePartitions, &mut more, false)?;
            let result = rd_kafka_event_CreatePartitions_result(event.0);
            check_topic(first(|count| rd_kafka_CreatePartitions_result_topics(result, count))?)
        }
    }

    pub(super) fn describe(&self) -> Result<Described, Failure> {
        // SAFETY: as in `create`. `entries` points at `count` entries.
        unsafe {
            let event = self.request(rd_kafka_DescribeConfigs, &mut self.resource()?, false)?;
            let result = rd_kafka_event_DescribeConfigs_result(event.0);
            let topic = first(|count| rd_kafka_DescribeConfigs_result_resources(result, count))?;
            check_resource(topic)?;
            let (mut described, mut count) = (Described::default(), 0);
            let entries = rd_kafka_ConfigResource_configs(topic, &mut count);
            for entry in (0..count).map(|index| *entries.add(index)) {
                let name = text(rd_kafka_ConfigEntry_name(entry));
                let own = rd_kafka_ConfigSource_t::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG;
                if rd_kafka_ConfigEntry_source(entry) == own {
                    described.own.push(name.clone());
                }
                described.values.insert(name, text(rd_kafka_ConfigEntry_value(entry)));
            }
            Ok(described)
        }
    }

    /// Changes one setting, and leaves the others as they are.
    pub(super) fn set(&self, key: &str, value: &str) -> Result<(), Failure> {
        let (key, value, mut topic) = (c_string(key), c_string(value), self.resource()?);
        let set = rd_kafka_AlterConfigOpType_t::RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET;
        // SAFETY: as in `create`. Adding fails only for an empty name or a null value.
        unsafe {
            rd_kafka_ConfigResource_add_incremental_config(
                topic.0,
                key.as_ptr(),
                set,
                value.as_ptr(),
            );
            let event = self.request(rd_kafka_IncrementalAlterConfigs, &mut topic, false)?;
            let result = rd_kafka_event_IncrementalAlterConfigs_result(event.0);
            check_resource(first(|n| rd_kafka_IncrementalAlterConfigs_result_resources(result, n))?)
        }
    }

    fn resource(&self) -> Result<Owned<rd_kafka_ConfigResource_t>, Failure> {
        let (kind, name) = (rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, c_string(self.topic));
        // SAFETY: librdkafka copies the name.
        let resource = unsafe { rd_kafka_ConfigResource_new(kind, name.as_ptr()) };
        Owned::new(resource, rd_kafka_ConfigResource_destroy)
    }

    /// Sends a request about one item, and waits for its answer.
    fn request<T>(
        &self,
        send: Request<T>,
        item: &mut Owned<T>,
        dry_run: bool,
    ) -> Result<Owned<rd_kafka_event_t>, Failure> {
        let (client, ms) = (self.client.inner().native_ptr(), self.timeout.as_millis() as c_int);
        // SAFETY: the client outlives the queue and the event. A null buffer of length 0 takes no
        // error text.
        unsafe {
            let queue = Owned::new(rd_kafka_queue_new(client), rd_kafka_queue_destroy)?;
            let any = rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
            let options = rd_kafka_AdminOptions_new(client, any);
            let options = Owned::new(options, rd_kafka_AdminOptions_destroy)?;
            rd_kafka_AdminOptions_set_request_timeout(options.0, ms, null_mut(), 0);
            rd_kafka_AdminOptions_set_operation_timeout(options.0, ms, null_mut(), 0);
            rd_kafka_AdminOptions_set_validate_only(options.0, dry_run.into(), null_mut(), 0);
            send(client, &mut item.0, 1, options.0, queue.0);
            // The request's own timeout ends this wait.
            let event = Owned::new(rd_kafka_queue_poll(queue.0, -1), rd_kafka_event_destroy)?;
            check(rd_kafka_event_error(event.0), rd_kafka_event_error_string(event.0))?;
            Ok(event)
        }
    }
}

type Request<T> = unsafe extern "C" fn(
    *mut rd_kafka_t,
    *mut *mut T,
    usize,
    *const rd_kafka_AdminOptions_t,
    *mut rd_kafka_queue_t,
);

/// An object of librdkafka's, and its destructor.
struct Owned<T>(*mut T, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Result<Self, Failure> {
        if object.is_null() { Err(no_answer()) } else { Ok(Self(object, destroy)) }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer is not null, and nothing else frees it.
        unsafe { (self.1)(self.0) }
    }
}

fn no_answer() -> Failure {
    Failure { code: Code::Fail, message: "the Kafka client gave no answer".into() }
}

fn c_string(text: &str) -> CString {
    CString::new(text).expect("checked topic names and Duely's own settings hold no NUL")
}

/// # Safety
/// `list` must return an array of as many items as it counts.
unsafe fn first<T>(list: impl FnOnce(&mut usize) -> *mut *const T) -> Result<*const T, Failure> {
    let mut count = 0;
    let items = list(&mut count);
    if count == 0 { Err(no_answer()) } else { Ok(unsafe { *items }) }
}

/// # Safety
/// `pointer` must be null or a C string.
unsafe fn text(pointer: *const c_char) -> String {
    let string = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    string.unwrap_or_default().to_string_lossy().into_owned()
}

/// # Safety
/// `message` must be null or a C string.
unsafe fn check(code: rd_kafka_resp_err_t, message: *const c_char) -> Result<(), Failure> {
    match (Code::from(code), unsafe { text(message) }.trim_end_matches('.')) {
        (Code::NoError, _) => Ok(()),
        (code, "") => Err(Failure { code, message: code.to_string() }),
        (code, message) => Err(Failure { code, message: message.into() }),
    }
}

/// # Safety
/// The event that holds `result` must be alive.
unsafe fn check_topic(result: *const rd_kafka_topic_result_t) -> Result<(), Failure> {
    unsafe {
        check(rd_kafka_topic_result_error(result), rd_kafka_topic_result_error_string(result))
    }
}

/// # Safety
/// The event that holds `result` must be alive.
unsafe fn check_resource(result: *const rd_kafka_ConfigResource_t) -> Result<(), Failure> {
    unsafe {
        check(rd_kafka_ConfigResource_error(result), rd_kafka_ConfigResource_error_string(result))
    }
}
