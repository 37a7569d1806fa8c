//! The fuzzer's way in to reading and editing.

use std::ffi::OsString;

use crate::elf::{Elf, Image, edit, journal, symbols};

/// Runs every ELF parser and the editor on `bytes`, for fuzzing. Returns whether it was editable.
///
/// # Panics
///
/// If an edit was accepted and then reads back or undoes wrongly.
pub fn exercise(bytes: &[u8]) -> bool {
    let image = Image::of_bytes(bytes.to_vec());
    let _ = journal::open(&image);
    let _ = crate::system::Cache::parse(bytes);
    let Ok(elf) = Elf::parse(image) else { return false };
    let _ = (elf.interpreter(), symbols::Symbols::read(&elf));
    let Ok(mut names) = elf.names() else { return false };
    for name in &mut names.needed {
        name.push(".1");
    }
    names.needed.extend((0..bytes.len() % 61).map(|n| format!("/store/{n:0>80}/lib.so").into()));
    names.search_path = names.search_path.map(|_| OsString::new());
    let Ok(edited) = edit(elf, &names, &journal::Choices::default()) else { return false };
    let (original, _) = journal::open(&edited.image).expect("a sound journal").expect("a journal");
    assert_eq!(original.read(0, original.len()).expect("a readable image"), bytes);
    true
}
