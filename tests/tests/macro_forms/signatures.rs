//! Arguments, results, getters, time limits and the two enums.

use procworker::{ErrorKind, Worker, worker};
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, CString, OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

/// Has no trait beyond those of a message.
#[derive(Serialize, Deserialize)]
struct Point(i32, i32);

#[worker]
struct Shelf {
    #[worker(get)]
    title: String,
    #[worker(get)]
    kind: &'static str,
    #[cfg(any())]
    #[worker(get)]
    absent: Absent,
    #[cfg(test)]
    #[worker(get)]
    sizes: Vec<u16>,
    home: PathBuf,
    corner: Point,
    local: Rc<u8>,
}

#[worker]
impl Shelf {
    const SLOTS: usize = { 1 + 1 };

    pub fn new(title: &str, sizes: &[u16], home: &Path) -> Self {
        let title = title.into();
        let sizes = sizes.into();
        let home = home.into();
        Self { title, kind: "oak", sizes, home, corner: Point(3, 4), local: Rc::new(9) }
    }
    pub fn label(&self) -> &str {
        &self.title
    }
    pub fn first<'a>(&'a self, count: &'_ usize, _unit: &'a str) -> &'a [u16] {
        &self.sizes[..*count]
    }
    pub fn home(&self) -> &Path {
        &self.home
    }
    pub fn corner(&self) -> &Point {
        &self.corner
    }
    pub fn strings(&self, os: &OsStr, c: &CStr) -> (OsString, CString) {
        (os.into(), c.into())
    }
    #[allow(clippy::duplicate_underscore_argument)]
    pub fn patterns(&self, Point(x, y): Point, _: u8, mut z: i32, _z: &Point) -> i32 {
        z += x * y;
        z + _z.0
    }
    #[expect(clippy::needless_arbitrary_self_type)]
    pub fn rename(self: &mut Self, title: String) {
        self.title = title;
    }
    pub fn slots(&self) -> [u8; Self::SLOTS] {
        [self.private(); Self::SLOTS]
    }
    #[rustfmt::skip]
    #[expect(clippy::too_many_arguments)]
    pub fn many(
        &self, a: u8, b: u8, c: u8, d: u8, e: u8, f: u8, g: u8, h: u8, i: u8,
        j: u8, k: u8, l: u8, m: u8, n: u8, o: u8, p: u8, q: &str,
    ) -> ([u8; 16], String) {
        ([a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p], q.into())
    }
    pub fn exit(&self) -> ! {
        std::process::exit(7)
    }
    #[worker(timeout = "50ms")]
    pub fn nap(&self, length: Duration) {
        std::thread::sleep(length);
    }
    #[deprecated = "use `label`"]
    pub fn old_label(&self) -> &str {
        &self.title
    }
    #[cfg(any())]
    pub fn platform(&self, absent: Absent) -> Absent {}
    #[cfg(not(any()))]
    pub fn platform(&self) -> bool {
        true
    }
    #[cfg(any())]
    pub fn absent(absent: Absent) -> Self {}
    #[worker(skip)]
    pub fn local<T: From<u8>>(&self) -> T {
        T::from(*self.local)
    }
    fn private(&self) -> u8 {
        self.local()
    }
}

fn shelf() -> ShelfProxy {
    ShelfProxy::new("poetry", &[5, 6, 7], Path::new("/attic")).spawn().unwrap()
}

#[test]
fn borrowed_arguments_and_results_arrive_owned() {
    let shelf = shelf();
    assert_eq!(shelf.label().unwrap(), String::from("poetry"));
    assert_eq!(shelf.first(&2, "cm").unwrap(), vec![5, 6]);
    assert_eq!(shelf.home().unwrap(), PathBuf::from("/attic"));
    assert!(matches!(shelf.corner(), Ok(Point(3, 4))));
    assert_eq!(shelf.strings("os".as_ref(), c"c").unwrap(), ("os".into(), c"c".into()));
}

#[test]
fn arguments_can_be_patterns() {
    let shelf = shelf();
    assert_eq!(shelf.patterns(Point(2, 3), 0, 10, &Point(100, 0)).unwrap(), 116);
    let request = ShelfRequest::Patterns { arg0: Point(1, 1), arg1: 0, z: 1, z_: Point(1, 0) };
    assert!(matches!(shelf.handle().request(request).recv(), Ok(ShelfResponse::Patterns(3))));
}

#[test]
fn there_can_be_more_arguments_than_serde_has_tuples() {
    let echo = shelf().many(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, "end").unwrap();
    assert_eq!(echo, (std::array::from_fn(|index| index as u8), "end".into()));
}

#[test]
fn getters_read_the_present_value_blocking_or_not() {
    let shelf = shelf();
    let before = shelf.send().title();
    shelf.rename("prose".into()).unwrap();
    assert_eq!([before.recv().unwrap(), shelf.title().unwrap()], ["poetry", "prose"]);
    assert_eq!(shelf.kind().unwrap(), "oak");
}

#[test]
fn a_type_can_name_the_workers_constants() {
    assert_eq!(shelf().slots().unwrap(), [9, 9]);
}

#[test]
fn cfg_chooses_methods_and_getters() {
    let shelf = shelf();
    assert!(shelf.platform().unwrap());
    assert_eq!(shelf.sizes().unwrap(), [5, 6, 7]);
    let names: Vec<_> = Shelf::methods().iter().map(|method| method.name).collect();
    assert_eq!(names[names.len() - 5..], ["old_label", "platform", "title", "kind", "sizes"]);
    assert_eq!(Shelf::constructors().len(), 1);
}

#[test]
fn a_method_can_diverge() {
    assert_eq!(shelf().exit().unwrap_err().exit_code(), Some(7));
}

#[test]
fn a_deprecated_method_is_deprecated_on_the_proxy() {
    #[expect(deprecated)]
    let label = shelf().old_label();
    assert_eq!(label.unwrap(), "poetry");
}

#[test]
fn the_attributes_limit_kills_unless_with_timeout_outranks_it() {
    let shelf = shelf();
    shelf.with_timeout(Duration::from_secs(600)).nap(Duration::from_millis(150)).unwrap();
    let error = shelf.nap(Duration::from_secs(600)).unwrap_err();
    assert_eq!((error.kind(), error.state_lost()), (ErrorKind::Timeout, true));
}

#[test]
fn the_enums_print_what_they_can() {
    let request = ShelfRequest::First { count: 1, unit: "cm".into() };
    assert_eq!(format!("{request:?}"), r#"First { count: 1, unit: "cm" }"#);
    assert_eq!(format!("{:?}", ShelfRequest::Label), "Label");
    assert_eq!(format!("{:?}", ShelfResponse::Corner(Point(0, 0))), "Corner(_)");
}

#[worker]
struct Adder;

#[worker]
impl Adder {
    pub fn new() -> Adder {
        Adder
    }
    pub fn add(&self, left: u8, right: u8) -> u8 {
        left + right
    }
    pub fn zero(&self) -> u8 {
        0
    }
}

#[test]
fn the_enums_clone_and_compare_when_their_fields_do() {
    let request = AdderRequest::Add { left: 1, right: 2 };
    assert_eq!(request.clone(), request);
    assert_ne!(request, AdderRequest::Add { left: 1, right: 3 });
    assert_ne!(AdderResponse::Add(0), AdderResponse::Zero(0));
    let adder = AdderProxy::new().spawn().unwrap();
    assert_eq!(adder.handle().request(request).recv().unwrap(), AdderResponse::Add(3));
}

#[test]
fn a_worker_can_have_getters_alone() {
    #[worker]
    struct Gauge {
        #[worker(get)]
        level: u8,
    }

    #[worker]
    impl Gauge {
        pub fn new() -> Self {
            Self { level: 3 }
        }
    }

    assert_eq!(GaugeProxy::new().spawn().unwrap().level().unwrap(), 3);
}

#[test]
fn a_cfg_inside_cfg_attr_chooses_methods_too() {
    #[worker]
    struct Device;

    #[worker]
    impl Device {
        pub fn new() -> Self {
            Self
        }
        #[cfg_attr(true, inline, cfg_attr(all(), cfg(false)))]
        pub fn id(&self) -> NoSuchType {}
        #[cfg_attr(false, cfg(false))]
        pub fn id(&self) -> u32 {
            2
        }
    }
    assert_eq!(DeviceProxy::new().spawn().unwrap().id().unwrap(), 2);
}
