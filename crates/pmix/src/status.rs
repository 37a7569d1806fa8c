//! The outcomes of requests, and the codes of events.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A PMIx status: the outcome of a request, or the code of an event.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Status(pub i32);

macro_rules! statuses {
    ($($name:ident = $code:literal, $meaning:literal;)*) => {
        impl Status {
            $(#[doc = $meaning] pub const $name: Self = Self($code);)*

            fn meaning(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some($meaning),)*
                    _ => None,
                }
            }
        }
    };
}

statuses! {
    SUCCESS = 0, "success";
    ERROR = -1, "an unspecified error";
    DEBUGGER_RELEASE = -3, "a debugger released the process";
    PROC_ABORTED = -7, "a process ended abnormally";
    EXISTS = -11, "already exists";
    INVALID_CREDENTIAL = -12, "the credential was refused";
    UNPACK_FAILURE = -20, "the message is malformed";
    NO_PERMISSION = -23, "not permitted";
    TIMEOUT = -24, "timed out";
    UNREACHABLE = -25, "the server cannot be reached";
    BAD_PARAMETER = -27, "a parameter is wrong";
    BUSY = -28, "the resource is in use";
    OUT_OF_RESOURCE = -29, "not enough resources";
    NOT_FOUND = -46, "not found";
    NOT_SUPPORTED = -47, "not supported";
    PARTIAL_SUCCESS = -52, "partly done";
    DUPLICATE_KEY = -53, "the key is already published";
    PROCESS_SET_DEFINED = -55, "a process set was defined";
    READY_FOR_DEBUG = -58, "the process waits for a debugger";
    LOST_CONNECTION = -61, "the connection to the server was lost";
    ALLOCATION_COMPLETE = -105, "an allocation request was granted";
    CHECKPOINT = -106, "a checkpoint is requested";
    CHECKPOINT_COMPLETE = -107, "the checkpoint is written";
    PREEMPT_ALERT = -108, "the job is about to be preempted";
    HEARTBEAT_ALERT = -109, "a process missed its heartbeats";
    JOB_END = -145, "a job ended";
    GROUP_CONSTRUCT_COMPLETE = -166, "a group was formed";
    JOB_FAILED_TO_LAUNCH = -181, "the job could not be started";
    JOB_ABORTED = -182, "a rank aborted the job";
    JOB_ABORTED_BY_SIG = -184, "a rank was ended by a signal";
    JOB_TERM_WO_SYNC = -185, "a rank exited without initialising or finalising";
    JOB_SENSOR_BOUND_EXCEEDED = -186, "a rank missed its heartbeats";
    JOB_NON_ZERO_TERM = -187, "a rank exited with a status other than 0";
}

impl Status {
    /// Success as `Ok`, and anything else as the error.
    pub(crate) fn ok(self) -> Result<(), Self> {
        if self == Self::SUCCESS { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.meaning() {
            Some(meaning) => write!(f, "{meaning} (PMIx status {})", self.0),
            None => write!(f, "PMIx status {}", self.0),
        }
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Status {}
