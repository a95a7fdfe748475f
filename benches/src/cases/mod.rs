//! Lists the cases. To add some, write a file with `pub fn cases() -> Vec<Case>` and name it here.

macro_rules! files {
    ($($(#[$condition:meta])? $file:ident,)*) => {
        $($(#[$condition])? mod $file;)*

        pub fn all() -> Vec<crate::case::Case> {
            [$($(#[$condition])? $file::cases()),*].into_iter().flatten().collect()
        }
    };
}

pub use forks::{SERVE_FLAG, serve};

files! {
    small,
    extras,
    pool,
    step,
    echo,
    shapes,
    shared,
    channel,
    stream,
    objects,
    passed,
    state,
    net,
    spawn,
    forks,
    sandbox,
    vec_env,
    python_envs,
    guard,
    scaling,
    build,
}
