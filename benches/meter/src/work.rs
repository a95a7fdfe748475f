//! The messages that every contender sends, and the checks on what comes back.

use serde::{Deserialize, Serialize};

use crate::{Result, Turn, check, repeat};

/// A small message: 16 bytes in every encoding, as floats are never packed.
pub type Small = [f32; 4];

/// A large vector inside a struct.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame<T> {
    pub number: u32,
    pub camera: String,
    pub pixels: Vec<T>,
}

/// One of many small structs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub id: u64,
    pub name: String,
    pub score: f64,
    pub is_active: bool,
}

/// An operation that has `echo` return a small message, never the same one twice running.
pub fn small(mut echo: impl FnMut(Small) -> Result<Small>) -> impl FnMut() -> Result {
    let mut number = 0u16;
    move || {
        number = number.wrapping_add(1);
        let message = [f32::from(number); 4];
        check(echo(message)? == message)
    }
}

/// Measures `echo`. Each reply is the next request, so the measurement holds no copy of its own.
pub fn large<T>(message: T, mut echo: impl FnMut(T) -> Result<T>) -> Result<Turn>
where
    T: Clone + Default + PartialEq,
{
    let mut latest = message.clone();
    let turn = repeat(|| {
        latest = echo(std::mem::take(&mut latest))?;
        Ok(())
    })?;
    check(latest == message)?;
    Ok(turn)
}

/// `size` bytes.
pub fn bytes(size: usize) -> Vec<u8> {
    (0..size).map(|index| index as u8).collect()
}

/// `size` bytes of floats.
pub fn floats(size: usize) -> Vec<f32> {
    (0..size / size_of::<f32>()).map(|index| index as f32).collect()
}

/// 10,000 records, whose names have 6 to 9 bytes.
pub fn records() -> Vec<Record> {
    let record = |id| Record {
        id,
        name: format!("user {id}"),
        score: id as f64 / 7.0,
        is_active: id % 3 == 0,
    };
    (0..10_000).map(record).collect()
}

/// `pixels`, inside a struct.
pub fn frame<T>(pixels: Vec<T>) -> Frame<T> {
    Frame { number: 7, camera: "front".to_owned(), pixels }
}

/// How many numbers a sender sends for each order.
const RUN: u64 = 10_000;

/// Sends one run of numbers.
pub fn send_run<E>(
    send: impl FnMut(u64) -> std::result::Result<(), E>,
) -> std::result::Result<(), E> {
    (0..RUN).try_for_each(send)
}

/// Measures one number's way through a channel. `order` has a sender call [`send_run`].
pub fn stream(
    mut order: impl FnMut() -> Result,
    mut receive: impl FnMut() -> Result<u64>,
) -> Result<Turn> {
    let turn = repeat(|| {
        order()?;
        for expected in 0..RUN {
            check(receive()? == expected)?;
        }
        Ok(())
    })?;
    Ok(turn.per(RUN as usize))
}
