//! Async methods, under the default executor and under Tokio.

use futures_lite::{StreamExt, future};
use procworker::{ErrorKind, Receiver, Sender, channel, worker};
use procworker_tests::*;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[worker]
struct Plain(Rc<u32>);

#[worker]
impl Plain {
    pub async fn new(start: u32) -> Result<Self, &'static str> {
        future::yield_now().await;
        if start == 0 { Err("nothing to start from") } else { Ok(Self(start.into())) }
    }

    /// Its future is not `Send`, and is woken from another thread.
    pub async fn add(&mut self, mut from: Receiver<u32>) -> u32 {
        while let Some(number) = from.next().await {
            self.0 = (*self.0 + number.unwrap()).into();
        }
        *self.0
    }

    pub async fn digits(&self, text: &str) -> impl Iterator<Item = u32> {
        future::yield_now().await;
        text.chars().filter_map(|letter| letter.to_digit(10))
    }

    pub async fn trip(&self) {
        future::yield_now().await;
        panic!("tripped");
    }

    pub async fn hang(&self) {
        future::pending().await
    }

    pub async fn search(&self, begun: Sender<()>) -> bool {
        begun.send(()).unwrap();
        while !procworker::is_cancelled() {
            future::yield_now().await;
        }
        true
    }
}

/// A server whose task doubles each byte that it is sent.
#[worker]
struct Doubler {
    #[worker(get)]
    address: SocketAddr,
    farewell: Sender<bool>,
}

#[worker(runtime = "tokio")]
impl Doubler {
    pub fn new(farewell: Sender<bool>) -> Self {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let byte = client.read_u8().await.unwrap();
                client.write_u8(2 * byte).await.unwrap();
            }
        });
        Self { address, farewell }
    }

    #[worker(flatten)]
    pub async fn ask(&self, address: SocketAddr, byte: u8) -> std::io::Result<u8> {
        tokio::time::sleep(ms(1)).await;
        let mut server = tokio::net::TcpStream::connect(address).await?;
        server.write_u8(byte).await?;
        server.read_u8().await
    }

    pub async fn ask_through(&self, other: DoublerProxy, byte: u8) -> u8 {
        other.send().ask(self.address, byte).await.unwrap()
    }
}

impl Drop for Doubler {
    fn drop(&mut self) {
        _ = self.farewell.send(tokio::runtime::Handle::try_current().is_ok());
    }
}

#[test]
fn async_methods_run_one_at_a_time_with_no_runtime() {
    in_both_modes(|place| {
        expect(place(PlainProxy::new(0)).spawn(), ErrorKind::Failed, "nothing to start from");
        let plain = place(PlainProxy::new(1)).spawn().unwrap();
        let [(first, from_first), (second, from_second)] = [(); 2].map(|()| channel().unwrap());
        let calls = [plain.send().add(from_first), plain.send().add(from_second)];
        second.send(100).unwrap();
        drop(second);
        assert!(!calls[1].wait(ms(20)));
        first.send(10).unwrap();
        drop(first);
        assert_eq!(procworker::recv_all(calls).unwrap(), [11, 111]);
        assert!(plain.digits("a1b2").unwrap().map(Result::unwrap).eq([1, 2]));
    });
}

#[test]
fn a_panic_a_cancel_and_an_overrun_are_as_for_a_plain_method() {
    let plain = PlainProxy::new(1).spawn().unwrap();
    let (begun, has_begun) = channel().unwrap();
    expect(plain.trip(), ErrorKind::Panicked, "tripped");
    let search = plain.send().search(begun);
    has_begun.recv().unwrap();
    search.cancel();
    assert!(search.recv().unwrap());
    expect(plain.with_timeout(ms(50)).hang(), ErrorKind::Timeout, "`hang`");
}

#[test]
fn a_tokio_worker_has_its_runtime_from_its_constructor_to_its_drop_and_between_calls() {
    in_both_modes(|place| {
        let (farewell, had_runtime) = channel().unwrap();
        let doubler = place(DoublerProxy::new(farewell)).spawn().unwrap();
        let address = doubler.address().unwrap();
        let mut server = TcpStream::connect(address).unwrap();
        let mut answer = Vec::new();
        server.write_all(&[4]).unwrap();
        server.read_to_end(&mut answer).unwrap();
        assert_eq!((answer, doubler.ask(address, 21).unwrap()), (vec![8], 42));
        doubler.handle().shutdown(PATIENCE).unwrap();
        assert!(had_runtime.recv().unwrap());
        assert!(TcpStream::connect(address).is_err());
    });
}

#[tokio::test]
async fn a_tokio_worker_awaits_another_that_calls_back_to_its_task() {
    let start = || DoublerProxy::new(channel().unwrap().0).start();
    let one = start().await.unwrap();
    let two = start().await.unwrap();
    assert_eq!(one.send().ask_through(two, 5).await.unwrap(), 10);
}

#[test]
fn a_trait_has_async_methods_under_tokio() {
    #[worker(runtime = "tokio")]
    trait Clock {
        async fn tick(&mut self) -> u32;
    }

    impl Clock for u32 {
        async fn tick(&mut self) -> u32 {
            tokio::time::sleep(ms(1)).await;
            *self += 1;
            *self
        }
    }

    let clock = ClockProxy::from_fn(5u32, |start| start).spawn().unwrap();
    assert_eq!([clock.tick().unwrap(), clock.tick().unwrap()], [6, 7]);
}
