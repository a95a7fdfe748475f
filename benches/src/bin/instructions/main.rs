//! Counts the instructions of one small blocking call on each side, by single-stepping both.
//!
//! A counter or a simulator would also count the looks that find nothing, and their number depends on
//! the timing. Here the two sides take turns instead. Each runs until it pauses in a spin, by which
//! time it has done its half of one call and made one look in vain. It then runs to its next pause,
//! which gives the length of such a look, and that is taken off.
//!
//! So all that this assumes of the runtime is that a wait calls `spin_loop` once after each look.

#[cfg(target_arch = "x86_64")]
mod count;
#[cfg(target_arch = "x86_64")]
mod side;

#[cfg(target_arch = "x86_64")]
fn main() -> meter::Result {
    count::main()
}

#[cfg(not(target_arch = "x86_64"))]
fn main() -> meter::Result {
    Err("this knows only the instructions of x86-64".into())
}
