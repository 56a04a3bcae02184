//! One generated world for each point, so that a component exports only the points that it names.
//!
//! It is public for `export!` alone, and may change in any release.

/// Exports functions as a hook's points.
///
/// ```no_run
/// use piton_hook::{Allocation, Result, Task};
///
/// fn prepare(_: &Task) -> Result { Ok(()) }
/// fn clean_up(_: &Allocation) -> Result { Ok(()) }
///
/// piton_hook::export!(prestart = prepare, postrun = clean_up);
/// ```
///
/// | The function takes | Points |
/// |---|---|
/// | [`&Validation`](crate::Validation) | `validate` |
/// | [`&Job`](crate::Job) | `mutate`, `admit` |
/// | [`&Allocation`](crate::Allocation) | `prerun`, `restore`, `alloc_tick`, `alloc_update`, `task_restart`, `alloc_pre_kill`, `postrun`, `destroy`, `shutdown` |
/// | [`&Task`](crate::Task) | `prestart`, `poststart`, `tick`, `task_update`, `task_pre_kill`, `exited`, `stop` |
/// | [`&VolumeCall`](crate::VolumeCall) | `credentials` |
/// | [`&StagedVolume`](crate::StagedVolume) | `post_stage`, `pre_unstage` |
/// | [`&Node`](crate::Node) | `node_tick` |
/// | [`&Debt`](crate::Debt) | `settle` |
/// | [`&Question`](crate::Question) | `query` |
///
/// `wit/points.wit` says when each is called.
#[macro_export]
macro_rules! export {
    ($($point:ident = $function:expr),+ $(,)?) => {$(
        const _: () = {
            const RUN: fn(&$crate::points::$point::Subject) -> $crate::Result = $function;

            // A native linker cannot spell the names of a component's exports.
            #[cfg(target_arch = "wasm32")]
            const _: () = {
                struct Point;

                impl $crate::points::$point::Guest for Point {
                    fn run(subject: &$crate::points::$point::Subject) -> $crate::Result {
                        $crate::points::report_panics();
                        RUN(subject)
                    }
                }

                $crate::points::$point::export!(Point with_types_in $crate::points::$point);
            };
            let _ = RUN;
        };
    )+};
}

/// The agent shows the last line that a hook prints before it aborts.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let message = panic.payload_as_str().unwrap_or("panic").replace('\n', " ");
        let place = panic.location().map(|it| format!(" ({}:{})", it.file(), it.line()));
        eprintln!("{message}{}", place.unwrap_or_default());
    }));
}

macro_rules! point {
    ($point:ident, Job, $world:literal) => {
        point!($point, Job, $world, { "piton:hook/spec@1.0.0": crate::spec });
    };
    ($point:ident, Validation, $world:literal) => {
        point!($point, Validation, $world, {
            "piton:hook/documents@1.0.0": crate::documents::json,
            "piton:hook/validations@1.0.0": crate::bindings::piton::hook::validations,
        });
    };
    ($point:ident, Question, $world:literal) => {
        point!($point, Question, $world, {
            "piton:hook/spec@1.0.0": crate::spec,
            "piton:hook/context@1.0.0": crate::context,
            "piton:hook/questions@1.0.0": crate::questions,
        });
    };
    ($point:ident, Debt, $world:literal) => {
        point!($point, Debt, $world, {
            "piton:hook/spec@1.0.0": crate::spec,
            "piton:hook/context@1.0.0": crate::context,
            "piton:hook/debts@1.0.0": crate::debts,
        });
    };
    ($point:ident, $subject:ident, $world:literal) => {
        point!($point, $subject, $world, {
            "piton:hook/spec@1.0.0": crate::spec,
            "piton:hook/context@1.0.0": crate::context,
        });
    };
    ($point:ident, $subject:ident, $world:literal, { $($with:tt)* }) => {
        // The generated macros come with doctests that test nothing.
        #[cfg(not(doctest))]
        pub mod $point {
            pub use self::exports::piton::hook::$point::Guest;
            pub use crate::$subject as Subject;

            wit_bindgen::generate!({
                path: "wit",
                inline: $world,
                pub_export_macro: true,
                with: {
                    "piton:hook/types@1.0.0": crate::points::types,
                    $($with)*
                },
            });
        }
    };
}

/// Where the generated exports look for the types that all interfaces share.
pub mod types {
    pub use crate::{Error, Retry};
}

// The generator takes each world only as one literal.
point! { validate, Validation, "package piton:sdk; world validate { export piton:hook/validate@1.0.0; }" }
point! { mutate, Job, "package piton:sdk; world mutate { export piton:hook/mutate@1.0.0; }" }
point! { admit, Job, "package piton:sdk; world admit { export piton:hook/admit@1.0.0; }" }
point! { prerun, Allocation, "package piton:sdk; world prerun { export piton:hook/prerun@1.0.0; }" }
point! { restore, Allocation, "package piton:sdk; world restore { export piton:hook/restore@1.0.0; }" }
point! { alloc_tick, Allocation, "package piton:sdk; world alloc-tick { export piton:hook/alloc-tick@1.0.0; }" }
point! { alloc_update, Allocation, "package piton:sdk; world alloc-update { export piton:hook/alloc-update@1.0.0; }" }
point! { task_restart, Allocation, "package piton:sdk; world task-restart { export piton:hook/task-restart@1.0.0; }" }
point! { alloc_pre_kill, Allocation, "package piton:sdk; world alloc-pre-kill { export piton:hook/alloc-pre-kill@1.0.0; }" }
point! { postrun, Allocation, "package piton:sdk; world postrun { export piton:hook/postrun@1.0.0; }" }
point! { destroy, Allocation, "package piton:sdk; world destroy { export piton:hook/destroy@1.0.0; }" }
point! { shutdown, Allocation, "package piton:sdk; world shutdown { export piton:hook/shutdown@1.0.0; }" }
point! { prestart, Task, "package piton:sdk; world prestart { export piton:hook/prestart@1.0.0; }" }
point! { poststart, Task, "package piton:sdk; world poststart { export piton:hook/poststart@1.0.0; }" }
point! { tick, Task, "package piton:sdk; world tick { export piton:hook/tick@1.0.0; }" }
point! { task_update, Task, "package piton:sdk; world task-update { export piton:hook/task-update@1.0.0; }" }
point! { task_pre_kill, Task, "package piton:sdk; world task-pre-kill { export piton:hook/task-pre-kill@1.0.0; }" }
point! { exited, Task, "package piton:sdk; world exited { export piton:hook/exited@1.0.0; }" }
point! { stop, Task, "package piton:sdk; world stop { export piton:hook/stop@1.0.0; }" }
point! { credentials, VolumeCall, "package piton:sdk; world credentials { export piton:hook/credentials@1.0.0; }" }
point! { post_stage, StagedVolume, "package piton:sdk; world post-stage { export piton:hook/post-stage@1.0.0; }" }
point! { pre_unstage, StagedVolume, "package piton:sdk; world pre-unstage { export piton:hook/pre-unstage@1.0.0; }" }
point! { node_tick, Node, "package piton:sdk; world node-tick { export piton:hook/node-tick@1.0.0; }" }
point! { settle, Debt, "package piton:sdk; world settle { export piton:hook/settle@1.0.0; }" }

point! { query, Question, "package piton:sdk; world query { export piton:hook/query@1.0.0; }" }
