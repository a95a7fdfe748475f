//! Names and places that could trip generated code.

use procworker::{Proxy, worker};
use std::time::Duration;

#[worker]
struct Clash {
    #[worker(get)]
    handle: u8,
    #[worker(get)]
    r#ref: u8,
}

#[worker]
impl Clash {
    pub fn construct(call: u8, id: u8) -> Self {
        Self { handle: call, r#ref: id }
    }
    pub fn r#type(&self, r#fn: u8, _match: u8) -> u8 {
        r#fn + _match
    }
    pub fn send(&self, handle: u8, request: u8, callee: u8, value: u8) -> [u8; 4] {
        [handle, request, callee, value]
    }
    pub fn with_timeout(&self) -> u8 {
        1
    }
    pub fn dispatch(&mut self) -> u8 {
        2
    }
    pub fn request(&self) -> u8 {
        3
    }
    #[allow(clippy::should_implement_trait)]
    pub fn clone(&self) -> u8 {
        4
    }
    pub fn kill(&self) -> u8 {
        5
    }
}

#[test]
fn raw_identifiers_name_methods_getters_and_fields() {
    let clash = ClashProxy::construct(1, 2).spawn().unwrap();
    assert_eq!((clash.r#type(1, 2).unwrap(), clash.r#ref().unwrap()), (3, 2));
    let response = Proxy::handle(&clash).request(ClashRequest::Type { r#fn: 2, r#match: 2 });
    assert_eq!(response.recv().unwrap(), ClashResponse::Type(4));
}

#[test]
fn the_users_names_win_and_ours_stay_reachable() {
    let clash = ClashProxy::construct(9, 0).spawn().unwrap();
    assert_eq!(clash.handle().unwrap(), 9);
    assert_eq!(clash.send(1, 2, 3, 4).unwrap(), [1, 2, 3, 4]);
    let own =
        [clash.with_timeout(), clash.dispatch(), clash.request(), clash.clone(), clash.kill()];
    assert_eq!(own.map(Result::unwrap), [1, 2, 3, 4, 5]);
    let limited = Proxy::with_timeout(&clash, Duration::from_secs(600));
    assert_eq!(Proxy::send(&limited).handle().recv().unwrap(), 9);
    assert_eq!(Proxy::handle(&limited).pid(), Proxy::handle(&clash).pid());
}

macro_rules! counter {
    (
        $(#[$outer:meta])* $vis:vis $name:ident($field:ident: $number:ty, $text:ty, $limit:literal)
        $start:block #[$marker:meta] $($item:item)*
    ) => {
        $(#[$outer])*
        #[worker]
        $vis struct $name {
            #[$marker]
            $field: $number,
        }

        #[worker]
        impl $name {
            $($item)*
            $vis fn new() -> Self {
                Self { $field: $start }
            }
            #[worker(timeout = $limit)]
            $vis fn add(&mut self, $field: $number, text: $text) -> $number {
                self.$field += $field + <$number>::try_from(text.len()).unwrap() + Self::BONUS;
                self.$field
            }
        }
    };
}

counter! {
    /// Counts.
    pub(crate) Tally(total: u32, &str, "10min") { 40 }
    #[worker(get)]
    const BONUS: u32 = 100;
    #[worker(flatten)]
    pub fn parse(&self, text: &str) -> Result<u32, std::num::ParseIntError> {
        text.parse()
    }
}

#[test]
fn the_attribute_works_inside_macro_rules() {
    let tally = TallyProxy::new().spawn().unwrap();
    assert_eq!([tally.add(1, "a").unwrap(), tally.total().unwrap()], [142, 142]);
    assert_eq!(tally.parse("7").unwrap(), 7);
}

macro_rules! grid {
    ($side:expr, $floor:expr) => {
        #[worker]
        struct Grid;

        #[worker]
        impl Grid {
            const CELLS: usize = $side * $side;

            const DEPTH: i32 = $floor.abs();

            pub fn cells(&self, _border: [u8; $side * 4], _: Floor<$floor>) -> (usize, i32) {
                (Self::CELLS, Self::DEPTH)
            }
        }
    };
}
grid!(2 + 1, -2i32);

#[derive(serde::Serialize, serde::Deserialize)]
struct Floor<const N: i32>;

#[test]
fn an_expression_from_macro_rules_stays_whole() {
    let grid = procworker::Spec::from_fn((), |()| Grid).spawn().unwrap();
    assert_eq!(grid.cells([0; 12], Floor).unwrap(), (9, 2));
}

#[test]
fn the_attribute_works_inside_a_function() {
    /// Not std's.
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Path(Vec<u8>);

    #[worker]
    struct Planner;

    #[worker]
    impl Planner {
        pub fn new() -> Self {
            Self
        }
        pub fn length(&self, path: &Path) -> usize {
            path.0.len()
        }
    }

    assert_eq!(PlannerProxy::new().spawn().unwrap().length(&Path(vec![1, 2])).unwrap(), 2);
}

#[no_implicit_prelude]
mod bare {
    #[::procworker::worker]
    pub struct Apart {
        #[::procworker::worker(get)]
        pub(super) mark: u8,
    }

    pub mod methods {
        #[::procworker::worker]
        impl super::Apart {
            pub fn new() -> ::std::io::Result<Self> {
                ::std::result::Result::Ok(Self { mark: 1 })
            }
            #[::procworker::worker(timeout = "1h")]
            pub(in super::super) fn twice(&self, text: &str, marks: &[u8]) -> usize {
                2 * (text.len() + marks.len())
            }
        }
    }
}

#[test]
fn the_impl_can_be_in_another_module_and_needs_no_prelude() {
    let apart = bare::ApartProxy::new().spawn().unwrap();
    assert_eq!((apart.twice("ab", &[0]).unwrap(), apart.mark().unwrap()), (6, 1));
}
