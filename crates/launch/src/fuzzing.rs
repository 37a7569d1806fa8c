//! The fuzzer's way in to the messages, which are private to this crate.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::message::{Message, TreeSettings};
use crate::session::{Notice, Request};

/// Decodes `bytes` as each kind of message.
///
/// # Panics
///
/// If a message that was accepted does not survive being passed on.
pub fn exercise(bytes: &[u8]) {
    pass_on::<Message>(bytes);
    pass_on::<TreeSettings>(bytes);
    pass_on::<Request>(bytes);
    pass_on::<Notice>(bytes);
}

fn pass_on<T: Serialize + DeserializeOwned>(bytes: &[u8]) {
    let Ok(message) = postcard::from_bytes::<T>(bytes) else { return };
    let sent = postcard::to_stdvec(&message).expect("an encodable message");
    let received: T = postcard::from_bytes(&sent).expect("a decodable message");
    assert_eq!(postcard::to_stdvec(&received).map(|again| again.len()), Ok(sent.len()));
}
