//! How a wrapper of an MPI function is declared.

/// Declares the stand-in for a function. In the body, `$function` is its [`Function`] and `$real`
/// is the library's own.
macro_rules! stand_in {
    ($function:ident, $real:ident, $name:expr, ($($arg:ident: $type:ty),*) -> $returns:ty, $body:block) => {
        #[allow(unused_mut, unused_variables, clippy::unused_unit)]
        const _: () = {
            #[used]
            #[unsafe(link_section = "regatta_functions")]
            static $function: $crate::mpi::function::Function =
                $crate::mpi::function::Function::new($name, wrapper as *const ());

            unsafe extern "C" fn wrapper($(mut $arg: $type),*) -> $returns {
                type Real = unsafe extern "C" fn($($type),*) -> $returns;
                let $real = std::mem::transmute::<usize, Real>($function.real());
                $body
            }
        };
    };
}

/// Wraps a function, which has worked if `$succeeded` holds of its result.
///
/// Every call is counted, with its `$payload`. The two blocks run only in a trace, with `$tracer` as
/// the tracer. The first plans the call's operations and may replace arguments. The second sees the
/// first's variables, and runs if the call worked.
macro_rules! wrapper {
    ($tracer:ident, $name:expr, ($($arg:ident: $type:ty),*) -> $returns:ty, $succeeded:expr,
     [$($payload:expr)?] {$($before:tt)*} {$($after:tt)*}) => {
        stand_in!(FUNCTION, real, $name, ($($arg: $type),*) -> $returns, {
            let Some(call) = $crate::mpi::call::Call::enter(&FUNCTION) else { return real($($arg),*) };
            let payload = wrapper!(@payload $($payload)?);
            let result = 'made: {
                let Some(mut $tracer) = $crate::trace::enter() else { break 'made real($($arg),*) };
                $($before)*
                let suspended = $tracer.suspend(&FUNCTION.name);
                let result = real($($arg),*);
                if let Some(mut $tracer) = suspended.resume() {
                    if $succeeded(&result) { $($after)* } else { $tracer.ops.clear() }
                    $tracer.finish(&FUNCTION.name);
                }
                result
            };
            call.leave(payload, $succeeded(&result));
            result
        });
    };
    (@payload) => { $crate::mpi::call::Payload::Nothing };
    (@payload $payload:expr) => { $payload };
}

/// Whether an MPI function's result is `MPI_SUCCESS`.
#[inline]
pub fn is_success(code: &i32) -> bool {
    *code == 0
}

/// Wraps MPI functions, each given as `Name(arguments) [payload] {before} {after}`.
macro_rules! mpi {
    ($tracer:ident; $($name:ident $args:tt $payload:tt $before:tt $after:tt)*) => {
        $(mpi!(@ $tracer, stringify!($name), $args $payload $before $after);)*
    };
    (@ $tracer:ident, $name:expr, $args:tt $payload:tt $before:tt $after:tt) => {
        wrapper!($tracer, concat!("MPI_", $name), $args -> i32, $crate::mpi::macros::is_success,
                 $payload $before $after);
    };
}

/// Wraps MPI functions that take a `Count`, and their `_c` forms, in which it has 64 bits.
macro_rules! counted {
    ($tracer:ident; $($name:ident $args:tt $payload:tt $before:tt $after:tt)*) => {
        const _: () = {
            type Count = i32;
            $(mpi!(@ $tracer, stringify!($name), $args $payload $before $after);)*
        };
        const _: () = {
            type Count = i64;
            $(mpi!(@ $tracer, concat!(stringify!($name), "_c"), $args $payload $before $after);)*
        };
    };
}
