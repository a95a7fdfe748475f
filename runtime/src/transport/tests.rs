//! Seeded properties of the ring, and of frames cut up for it.

use super::Region;
use super::attachments::between_threads;
use super::frames::{DATA, HEADER, RingReceiver, RingSender};
use super::region::{BULK, CELLS, INLINE, Layout};
use super::ring::{Direction, MAX_CHUNK, Reader, Tag, Writer};
use super::route::Route;
use crate::wait::Step;
use crate::wire::{self, Codec, Corruption, Frame, Kind};
use fastrand::Rng;
use std::collections::VecDeque;

fn ring() -> (Region, Writer, Reader) {
    let region = Region::private().unwrap();
    let writer = Writer::new(region.clone(), Direction::Requests);
    (region.clone(), writer, Reader::new(region, Direction::Requests))
}

fn ends(limit: usize) -> (Region, RingSender, RingReceiver) {
    let region = Region::private().unwrap();
    let (outgoing, incoming) = between_threads();
    let sender = RingSender::new(region.clone(), Direction::Requests, outgoing);
    (region.clone(), sender, RingReceiver::new(region, Direction::Requests, incoming, limit))
}

/// A size within two of one of `boundaries`.
fn near(random: &mut Rng, boundaries: &[usize]) -> usize {
    (random.choice(boundaries).unwrap() + random.usize(..5)).saturating_sub(2)
}

fn noise(random: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    random.fill(&mut bytes);
    bytes
}

fn pop(reader: &mut Reader) -> Result<Option<(Tag, Vec<u8>)>, Corruption> {
    reader.pop(|chunk| {
        let mut bytes = vec![9; chunk.tag.0.into()];
        chunk.copy_to(&mut bytes);
        (chunk.tag, bytes)
    })
}

fn read(receiver: &mut RingReceiver) -> Result<Step<Frame>, Corruption> {
    let mut frame = Frame::default();
    Ok(receiver.read(&mut frame)?.map(|()| frame))
}

#[test]
fn chunks_of_every_size_come_out_as_they_went_in() {
    for seed in 0..8 {
        let mut random = Rng::with_seed(seed);
        let (_, mut writer, mut reader) = ring();
        let boundaries = [0, INLINE, 64, 128, 4096, MAX_CHUNK / 2, MAX_CHUNK];
        let boundaries = &boundaries[..=seed as usize % 7];
        let mut model = VecDeque::new();
        // Long runs each way reach both a full ring and an empty one.
        for _ in 0..12 {
            for _ in 0..random.usize(..2 * CELLS) {
                let len = near(&mut random, boundaries).min(MAX_CHUNK);
                let chunk = ((random.u8(..), random.u16(..)), noise(&mut random, len));
                let route = if random.bool() { Route::Caches } else { Route::Memory };
                if !writer.push_by(route, chunk.0, &chunk.1).unwrap() {
                    assert!(!model.is_empty(), "seed {seed}: an empty ring was full");
                    break;
                }
                model.push_back(chunk);
            }
            for _ in 0..random.usize(..2 * CELLS) {
                assert!(pop(&mut reader).unwrap() == model.pop_front(), "seed {seed}");
            }
            assert_eq!((reader.audit(), writer.is_drained()), (Ok(()), Ok(model.is_empty())));
        }
    }
}

#[test]
fn a_ring_holds_exactly_its_cells_and_its_bulk() {
    for (len, capacity) in [(0, CELLS), (INLINE + 1, CELLS), (MAX_CHUNK, BULK / MAX_CHUNK)] {
        let (_, mut writer, mut reader) = ring();
        let chunk = vec![0; len];
        let mut fill = || (0..).take_while(|_| writer.push((0, 0), &chunk).unwrap()).count();
        assert_eq!(fill(), capacity);
        pop(&mut reader).unwrap().unwrap();
        assert_eq!(fill(), 1);
    }
}

#[test]
fn frames_of_every_size_stream_between_two_threads() {
    type Value = (Vec<bool>, Vec<u8>, Vec<u64>);
    fn value(seed: u64) -> Value {
        let random = &mut Rng::with_seed(seed);
        let boundaries = [0, 0, INLINE - 3, 4096, MAX_CHUNK, 2 * MAX_CHUNK, BULK, 2 * BULK];
        let [flags, bytes, words] = [6, 8, 8].map(|count| near(random, &boundaries[..count]));
        (vec![true; flags], noise(random, bytes), vec![seed; words / 8])
    }
    let (_, mut sender, mut receiver) = ends(usize::MAX);
    let writer = std::thread::spawn(move || {
        for seed in 0..100 {
            let packet = wire::encode(Codec::Compact, &value(seed), usize::MAX).unwrap();
            let mut frame = Frame::call(seed as u16, packet);
            while !matches!(sender.write(&mut frame).unwrap(), Step::Done(())) {
                std::thread::yield_now();
            }
        }
    });
    for seed in 0..100 {
        let frame = loop {
            match read(&mut receiver).unwrap() {
                Step::Done(frame) => break frame,
                _ => std::thread::yield_now(),
            }
        };
        assert_eq!((frame.kind, frame.method), (Kind::Call, seed as u16));
        assert!(wire::decode::<Value>(Codec::Compact, frame.packet).unwrap() == value(seed));
    }
    writer.join().unwrap();
}

/// Overwrites part of the memory, as a stray pointer in the worker would.
#[allow(unsafe_code)]
fn scribble(region: &Region, at: usize, bytes: &[u8]) {
    assert!(at + bytes.len() <= size_of::<Layout>());
    // SAFETY: the range is within the layout, which any bytes are valid for and may change under.
    unsafe {
        std::ptr::from_ref::<Layout>(region)
            .cast::<u8>()
            .cast_mut()
            .add(at)
            .copy_from(bytes.as_ptr(), bytes.len())
    };
}

#[test]
fn an_erased_chunk_is_found_by_an_audit() {
    let (region, mut writer, mut reader) = ring();
    writer.push((1, 1), b"lost").unwrap();
    scribble(&region, std::mem::offset_of!(Layout, rings) + 256, &[0; 64]);
    assert_eq!(pop(&mut reader), Ok(None));
    assert_eq!(reader.audit(), Err(Corruption("a message was erased")));
}

#[test]
fn noise_gives_damage_or_frames_but_no_panic_and_no_endless_read() {
    let mut damaged = 0;
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let (region, mut sender, mut receiver) = ends(1 << 20);
        for _ in 0..8 {
            let value = vec![1u8; near(&mut random, &[0, INLINE, 4096])];
            let mut frame =
                Frame::call(0, wire::encode(Codec::Compact, &value, usize::MAX).unwrap());
            while !matches!(sender.write(&mut frame).unwrap(), Step::Done(())) {}
        }
        let at = std::mem::offset_of!(Layout, rings) + random.usize(..1024);
        let len = random.usize(1..64);
        scribble(&region, at, &noise(&mut random, len));
        let end = (0..=CELLS)
            .map(|_| read(&mut receiver))
            .find(|step| matches!(step, Ok(Step::Idle) | Err(_)));
        damaged += usize::from(end.expect("the read ends").is_err());
        let _ = sender.ring.is_drained();
    }
    assert!(damaged > 100, "only {damaged} of the scribbles were noticed");
}

#[test]
fn any_sequence_of_pieces_gives_damage_or_frames_within_the_limit() {
    const LIMIT: usize = 1 << 16;
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let (_, mut sender, mut receiver) = ends(LIMIT);
        for _ in 0..40 {
            let tag = (random.choice([0, 2, 3, 4, HEADER, HEADER, DATA, DATA, DATA]).unwrap(), 0);
            let any = random.u64(..) >> 40;
            let len = random.choice([0, 8, 16, any]).unwrap();
            let number = (len << 9 | random.u64(..12)).to_le_bytes();
            assert!(
                sender.ring.push(tag, &number[..random.choice([8, 8, 8, 3]).unwrap()]).unwrap()
            );
            match read(&mut receiver) {
                Ok(Step::Done(frame)) => assert!(frame.packet.size() <= LIMIT + (1 << 20)),
                Ok(step) => assert!(matches!(step, Step::Moved)),
                Err(_) => break,
            }
        }
    }
}

#[test]
fn an_impossible_blob_is_damage_and_no_lack_of_memory() {
    const U32: u64 = 5;
    for (number, len) in [(15, 8u64), (16 + U32, 8), (U32, 7)] {
        let (_, mut sender, mut receiver) = ends(100);
        sender.ring.push((HEADER, 0), &(len << 9 | number).to_le_bytes()).unwrap();
        assert!(read(&mut receiver).is_err(), "{len} bytes of type {number}");
    }
}
