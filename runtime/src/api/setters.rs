//! The setters that [`Spec`](super::Spec) shares with the builders which stand on it.
//!
//! They are a macro and not a trait, so that users call them with no import, and so that each builder
//! can document its own defaults.

/// Defines the listed setters inside an `impl` block. Each entry is `pub fn name;`, after its docs.
///
/// The type needs a method `with(self, change: impl FnOnce(&mut Options)) -> Self`.
macro_rules! shared_setters {
    ($($(#[$docs:meta])* pub fn $setter:ident;)*) => {
        $($crate::api::shared_setters!(@$setter $(#[$docs])*);)*
    };
    (@name $(#[$docs:meta])*) => {
        $(#[$docs])*
        pub fn name(self, name: impl Into<String>) -> Self {
            self.with(|options| options.launch.name = name.into().into())
        }
    };
    (@env $(#[$docs:meta])*) => {
        $(#[$docs])*
        pub fn env(
            self,
            key: impl Into<std::ffi::OsString>,
            value: impl Into<std::ffi::OsString>,
        ) -> Self {
            self.with(|options| options.launch.env.push((key.into(), value.into())))
        }
    };
    (@timeout $(#[$docs:meta])*) => {
        $(#[$docs])*
        pub fn timeout(self, limit: std::time::Duration) -> Self {
            self.with(|options| options.timeout = Some(limit))
        }
    };
    (@start_timeout $(#[$docs:meta])*) => {
        $(#[$docs])*
        pub fn start_timeout(self, limit: std::time::Duration) -> Self {
            self.with(|options| options.start_timeout = limit)
        }
    };
    (@restart $(#[$docs:meta])*) => {
        $(#[$docs])*
        pub fn restart(self, policy: $crate::Restart) -> Self {
            self.with(|options| options.restart = policy)
        }
    };
    (@memory_limit $(#[$docs:meta])*) => {
        $(#[$docs])*
        pub fn memory_limit(self, bytes: u64) -> Self {
            self.with(|options| options.launch.memory_limit = Some(bytes))
        }
    };
    (@output $(#[$docs:meta])*) => {
        $(#[$docs])*
        pub fn output(self, mode: $crate::Output) -> Self {
            self.with(|options| options.launch.output = mode)
        }
    };
    (@forward_logs $(#[$docs:meta])*) => {
        $(#[$docs])*
        pub fn forward_logs(self, forward: bool) -> Self {
            self.with(|options| options.forward_logs = forward)
        }
    };
}

pub(crate) use shared_setters;
