//! Makes calls of a loaded library's functions go to wrappers instead.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicUsize, Ordering::Release};

use crate::objects::{self, Object, segment};
use crate::symbols::Symbol;
use crate::sys::{self, PROT_EXEC, PROT_READ, PROT_WRITE};

/// The system does not let this process change its libraries in memory.
pub struct Forbidden;

/// Writes words in a loaded object, opening its read-only pages as needed. Dropping it closes them.
pub struct Editor<'a> {
    object: &'a Object,
    /// The pages that are open, and what could be done with them before.
    opened: Option<(Range<usize>, usize)>,
}

impl<'a> Editor<'a> {
    pub fn new(object: &'a Object) -> Self {
        Self { object, opened: None }
    }

    /// What may be done with the page of an address, as the loader left it.
    fn access_at(&self, address: usize) -> Option<usize> {
        const EXECUTABLE: u32 = 1;
        const WRITABLE: u32 = 2;
        let flags = self.object.segment_of(address)?.flags;
        let page_of = |address: usize| address / sys::page_size();
        let sealed = self.object.addresses(segment::READ_ONLY_AFTER_LINKING).unwrap_or_default();
        let is_sealed = (page_of(sealed.start)..page_of(sealed.end)).contains(&page_of(address));
        let write = if flags & WRITABLE != 0 && !is_sealed { PROT_WRITE } else { 0 };
        let execute = if flags & EXECUTABLE != 0 { PROT_EXEC } else { 0 };
        Some(PROT_READ | write | execute)
    }

    /// Replaces the aligned word at an address.
    pub unsafe fn write(&mut self, address: usize, word: usize) -> Result<(), Forbidden> {
        if !self.opened.as_ref().is_some_and(|(pages, _)| pages.contains(&address)) {
            let access = self.access_at(address).ok_or(Forbidden)?;
            if access & PROT_WRITE == 0 {
                let start = address - address % sys::page_size();
                self.open(start..start + sys::page_size(), access)?;
            }
        }
        AtomicUsize::from_ptr(address as *mut usize).store(word, Release);
        Ok(())
    }

    unsafe fn open(&mut self, pages: Range<usize>, access: usize) -> Result<(), Forbidden> {
        self.close();
        if !sys::protect(&pages, access | PROT_WRITE) {
            return Err(Forbidden);
        }
        self.opened = Some((pages, access));
        Ok(())
    }

    fn close(&mut self) {
        if let Some((pages, access)) = self.opened.take() {
            // SAFETY: the pages go back to how the loader left them.
            unsafe { sys::protect(&pages, access) };
        }
    }
}

impl Drop for Editor<'_> {
    fn drop(&mut self) {
        self.close();
    }
}

/// A symbol of a library, and the function that is to answer to it.
pub struct Redirection {
    pub symbol: *const Symbol,
    pub wrapper: usize,
}

/// Redirects symbols of a library. Its symbol table is changed in memory, for all that is linked or
/// looked up from now on, and so is every link that the loader has already made.
pub unsafe fn redirect(
    library: &Object,
    mut redirections: Vec<Redirection>,
) -> Result<(), Forbidden> {
    redirections.sort_unstable_by_key(|redirection| redirection.symbol);
    let mut replaced = Vec::new();
    let mut editor = Editor::new(library);
    for Redirection { symbol, wrapper } in redirections {
        replaced.push((library.base.wrapping_add((*symbol).value), wrapper));
        editor.write(&raw const (*symbol).value as usize, wrapper.wrapping_sub(library.base))?;
    }
    drop(editor);
    replaced.sort_unstable();
    objects::visit::<()>(|object| {
        relink(object, &replaced);
        ControlFlow::Continue(())
    });
    Ok(())
}

/// `replaced` holds pairs of an old address and a new one, in order.
unsafe fn relink(object: &Object, replaced: &[(usize, usize)]) {
    let (Some(lowest), Some(highest)) = (replaced.first(), replaced.last()) else { return };
    let mut editor = Editor::new(object);
    for link in object.links().filter(|link| link.is_multiple_of(align_of::<usize>())) {
        let target = *(link as *const usize);
        if (lowest.0..=highest.0).contains(&target)
            && let Ok(index) = replaced.binary_search_by_key(&target, |pair| pair.0)
        {
            // Calls through a link that cannot be changed go unobserved.
            let _ = editor.write(link, replaced[index].1);
        }
    }
}
