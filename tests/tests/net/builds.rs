//! A host and its caller whose worker types differ, as those of two builds may.

use procworker::net::{Host, HostHandle, Network, Remote};
use procworker::{ErrorKind, Worker};
use procworker_tests::expect;

mod old {
    #[derive(serde::Serialize, serde::Deserialize)]
    pub struct Order {
        pub amount: u32,
    }

    #[procworker::worker]
    pub struct Till {
        #[worker(get)]
        total: u64,
    }

    #[procworker::worker]
    impl Till {
        pub fn new(first: Order) -> Self {
            Self { total: first.amount.into() }
        }
        pub fn empty() -> Self {
            Self { total: 0 }
        }
        pub fn take(&mut self, order: Order) -> u64 {
            self.total += u64::from(order.amount);
            self.total
        }
        pub fn void(&self, _receipt: Vec<u8>) {}
        pub fn transfer(&self, from: u8, to: u8) -> (u8, u8) {
            (from, to)
        }
        pub fn coins(&self) -> Vec<u8> {
            vec![1]
        }
        pub fn audit(&self) {}
    }
}

mod new {
    #[derive(serde::Serialize, serde::Deserialize)]
    pub struct Order {
        pub amount: i64,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub discount: Option<i64>,
    }

    #[procworker::worker]
    pub struct Till {
        #[worker(get)]
        total: i64,
    }

    #[procworker::worker(codec = "self-describing")]
    impl Till {
        #[worker(read_only)]
        pub fn audit(&self) {}
        pub fn coins(&self) -> impl Iterator<Item = u8> {
            1..2
        }
        pub fn transfer(&self, to: u8, from: u8) -> (u8, u8) {
            (from, to)
        }
        pub fn refund(&mut self, amount: i64) {
            self.total -= amount;
        }
        pub fn take(&mut self, renamed: Order) -> i64 {
            self.total += renamed.amount - renamed.discount.unwrap_or(0);
            self.total
        }
        pub fn in_debt() -> Self {
            Self { total: -1 }
        }
        pub fn new(first: Order) -> Self {
            Self { total: first.amount }
        }
    }
}

mod saving {
    #[procworker::worker]
    pub struct Till;

    #[procworker::worker]
    impl Till {
        pub fn empty() -> Self {
            Self
        }
        #[worker(save)]
        fn save(&self) -> u8 {
            0
        }
        #[worker(restore)]
        fn restore(&mut self, _: u8) {}
    }
}

fn offer<W: Worker>() -> HostHandle {
    Host::new(Network::new().listen("tcp://127.0.0.1:0")).offer::<W>().start().unwrap()
}

fn connect<const N: usize>(hosts: [&HostHandle; N]) -> Remote {
    let network = hosts.iter().fold(Network::new(), |all, host| all.connect(&host.endpoints()[0]));
    Remote::connect(network).unwrap()
}

#[test]
fn methods_are_found_by_name_and_values_arrive_as_they_were_sent() {
    let host = offer::<new::Till>();
    let till = old::TillProxy::new(old::Order { amount: 101 }).on(&connect([&host]));
    let till = till.spawn().unwrap();
    assert_eq!(till.take(old::Order { amount: 101 }).unwrap(), 202);
    assert_eq!(till.total().unwrap(), 202);
}

#[test]
fn a_value_that_the_other_build_cannot_hold_fails_its_call() {
    let order = |amount, discount| new::Order { amount, discount };
    let host = offer::<old::Till>();
    let till = new::TillProxy::new(order(1, None)).on(&connect([&host])).spawn().unwrap();
    assert!(!expect(till.take(order(-5, None)), ErrorKind::Codec, "-5").may_have_run());
    assert!(!expect(till.take(order(5, Some(2))), ErrorKind::Codec, "`Order`").may_have_run());
    assert_eq!(till.take(order(5, None)).unwrap(), 6);
}

#[test]
fn a_method_that_is_missing_or_is_another_there_fails_only_its_own_call() {
    let host = offer::<new::Till>();
    let till = old::TillProxy::new(old::Order { amount: 1 }).on(&connect([&host])).spawn().unwrap();
    let missing = till.send().void(vec![0; 1 << 20]);
    let behind = till.send().take(old::Order { amount: 1 });
    for error in [
        expect(missing.recv(), ErrorKind::Protocol, "another build of `Till`: it has no `void`"),
        expect(till.transfer(1, 2), ErrorKind::Protocol, "takes `from` in another place"),
        expect(till.coins(), ErrorKind::Protocol, "`coins` streams in only one"),
        expect(till.audit(), ErrorKind::Protocol, "`read_only` in only one"),
    ] {
        assert!(!error.may_have_run() && !error.state_lost(), "{error:?}");
    }
    assert_eq!((behind.recv().unwrap(), till.total().unwrap()), (2, 2));
}

#[test]
fn a_start_needs_its_constructor_and_a_way_to_save() {
    let host = offer::<old::Till>();
    let remote = connect([&host]);
    expect(new::TillProxy::in_debt().on(&remote).spawn(), ErrorKind::Protocol, "no `in_debt`");
    expect(saving::TillProxy::empty().on(&remote).spawn(), ErrorKind::Protocol, "saves no state");
}

#[test]
fn a_host_that_has_every_method_goes_before_one_with_less_load() {
    let older = offer::<old::Till>();
    let newer = offer::<new::Till>();
    let spec = new::TillProxy::new(new::Order { amount: 0, discount: None });
    let pool = spec.on(&connect([&older, &newer])).pool(3).spawn().unwrap();
    pool.refund(1).unwrap();
    assert_eq!((older.workers(), newer.workers()), (0, 3));
}

mod handles {
    use procworker::{object, worker};

    pub mod old {
        use super::*;

        #[worker]
        pub struct Drawer;

        #[worker]
        impl Drawer {
            pub fn fill(&self, _coins: &mut [u8], _count: &mut u8) {}
            pub fn lock(&self) {}
            pub fn count(&self, each: impl Fn(u8) -> u8) -> u8 {
                each(0)
            }
        }

        #[worker]
        pub struct Shop;

        #[worker]
        impl Shop {
            pub fn new() -> Self {
                Self
            }
            pub fn drawer(&self) -> DrawerProxy {
                object(Drawer)
            }
            pub fn other(&self) -> DrawerProxy {
                object(Drawer)
            }
        }
    }

    pub mod new {
        use super::*;

        #[worker]
        pub struct Drawer;

        #[worker]
        impl Drawer {
            pub fn count(&self, each: impl Fn(u64) -> u64) -> u64 {
                each(20) + 1
            }
            pub fn fill(&self, coins: &mut Vec<u8>, count: &mut u8) {
                coins.push(1);
                *count += 1;
            }
        }

        #[worker]
        pub struct Shop;

        #[worker]
        impl Shop {
            pub fn new() -> Self {
                Self
            }
            pub fn drawer(&self) -> DrawerProxy {
                object(Drawer)
            }
            pub fn other(&self) -> ShopProxy {
                object(Self)
            }
        }
    }
}

#[test]
fn an_objects_type_and_methods_are_matched_by_name_too() {
    let host = offer::<handles::new::Shop>();
    let shop = handles::old::ShopProxy::new().on(&connect([&host])).spawn().unwrap();
    let drawer = shop.drawer().unwrap();
    assert_eq!(drawer.count(|coins| 2 * coins).unwrap(), 41);
    expect(drawer.lock(), ErrorKind::Protocol, "no `lock`");
    expect(shop.other(), ErrorKind::Codec, "another type");

    let mut coins = [7];
    let mut count = 0;
    expect(drawer.fill(&mut coins, &mut count), ErrorKind::Protocol, "another length");
    assert_eq!((coins, count), ([7], 0));
}
