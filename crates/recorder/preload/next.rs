//! How a wrapper of a libc function finds the function that it wraps.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::objects;

/// The statics that the linker gathered in a section, as a slice.
macro_rules! gathered {
    ($section:literal, $type:ty) => {{
        unsafe extern "C" {
            #[link_name = concat!("__start_", $section)]
            static START: u8;
            #[link_name = concat!("__stop_", $section)]
            static STOP: u8;
        }
        let count = (&raw const STOP as usize - &raw const START as usize) / size_of::<$type>();
        // SAFETY: only statics of this type are put in this section.
        unsafe { std::slice::from_raw_parts((&raw const START).cast::<$type>(), count) }
    }};
}

/// A function of a library that comes after this one in the search order.
pub struct Next {
    name: &'static str,
    address: AtomicUsize,
}

impl Next {
    const UNKNOWN: usize = 0;
    const ABSENT: usize = 1;

    pub const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicUsize::new(Self::UNKNOWN) }
    }

    /// The function's address, unless this libc lacks it.
    #[inline]
    pub fn address(&self) -> Option<usize> {
        match self.address.load(Relaxed) {
            Self::UNKNOWN => self.find(),
            Self::ABSENT => None,
            address => Some(address),
        }
    }

    /// Looks for the function now. An older glibc keeps some in libraries that are loaded later.
    #[cold]
    pub fn find(&self) -> Option<usize> {
        find_each(std::slice::from_ref(self));
        self.address()
    }

    /// Finds every wrapped function, so that no wrapper has to take the loader's lock.
    pub fn find_all() {
        find_each(gathered!("regatta_next", Next));
    }

    fn is_found(&self) -> bool {
        self.address.load(Relaxed) > Self::ABSENT
    }
}

/// This does not use `dlsym`, which allocates, and would clear the error that the program is about
/// to ask for.
fn find_each(functions: &[Next]) {
    let mut is_after_recorder = false;
    objects::visit(|object| {
        if let Some(symbols) = object.symbols().filter(|_| is_after_recorder) {
            for next in functions.iter().filter(|next| !next.is_found()) {
                if let Some(address) = symbols.address_of(next.name.as_bytes()) {
                    next.address.store(address, Relaxed);
                }
            }
        }
        is_after_recorder |= object.is_recorder();
        if functions.iter().all(Next::is_found) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    for next in functions {
        next.address.fetch_max(Next::ABSENT, Relaxed);
    }
}

/// Exports libc functions, each list of names with one signature and one body. In the body, `$real()`
/// makes the call. Where libc lacks the function, it runs the `else` block or fails with `ENOSYS`.
macro_rules! interpose {
    ($real:ident; $([$($name:ident)+] $args:tt -> $returns:ty $body:block $(else $absent:block)?)*) => {
        $(interpose!(@names $real [$($name)+] $args $returns, $body ($($absent)?));)*
    };
    (@names $real:ident [$($name:ident)+] $args:tt $returns:ty, $body:block $absent:tt) => {
        $(interpose!(@one $real $name $args $returns, $body $absent);)+
    };
    (@one $real:ident $name:ident ($($arg:ident: $type:ty),*) $returns:ty, $body:block $absent:tt) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $returns {
            #[unsafe(link_section = "regatta_next")]
            static NEXT: $crate::next::Next = $crate::next::Next::new(stringify!($name));
            type Function = unsafe extern "C" fn($($type),*) -> $returns;
            let next = interpose!(@address NEXT, $absent);
            let $real = move || match next {
                Some(address) => std::mem::transmute::<usize, Function>(address)($($arg),*),
                None => interpose!(@absent $returns, $absent),
            };
            $body
        }
    };
    (@address $next:ident, ($absent:block)) => { $next.address() };
    (@address $next:ident, ()) => { $next.address().or_else(|| $next.find()) };
    (@absent $returns:ty, ($absent:block)) => { $absent };
    (@absent $returns:ty, ()) => {{
        $crate::sys::set_errno($crate::sys::ENOSYS);
        -1 as $returns
    }};
}
