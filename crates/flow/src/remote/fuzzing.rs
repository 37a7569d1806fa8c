//! The fuzzer's way in to what an engine, a service and a worker send each other.

use std::fs;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::{Hello, Order, Report, WorkerInvitation};
use super::wire::{Inbox, Received};

/// Receives `stream` as a host would and as a client would, and decodes it as each first message.
/// Files arrive in a new directory in `folder`. No order is carried out.
///
/// # Panics
///
/// If a message does not survive being passed on, or a transfer leaves anything astray.
pub fn exercise(stream: &[u8], folder: &Path) {
    if let Ok(hello) = postcard::from_bytes::<Hello>(stream) {
        pass_on(&hello);
    }
    if let Ok(invitation) = postcard::from_bytes::<WorkerInvitation>(stream) {
        pass_on(&invitation);
    }
    receive::<Order>(stream, folder);
    receive::<Report>(stream, folder);
    let left = fs::read_dir(folder).expect("the folder").count();
    assert_eq!(left, 0, "a transfer left files behind");
}

fn receive<T: Serialize + DeserializeOwned>(stream: &[u8], folder: &Path) {
    let deliver = |received: Received<T>| {
        let Received::Message(message, transfer) = received else { return };
        pass_on(&message);
        if let Some(Ok(files)) = transfer {
            assert_eq!(files.directory.parent(), Some(folder));
            fs::remove_dir_all(files.directory).expect("removable files");
        }
    };
    Inbox::new(folder.to_owned(), deliver).read_from(stream);
}

fn pass_on<T: Serialize + DeserializeOwned>(message: &T) {
    let sent = postcard::to_stdvec(message).expect("an encodable message");
    let received: T = postcard::from_bytes(&sent).expect("a decodable message");
    assert_eq!(postcard::to_stdvec(&received).map(|again| again.len()), Ok(sent.len()));
}
