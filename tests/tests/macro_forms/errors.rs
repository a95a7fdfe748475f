//! Constructors that fail, and `flatten`.

use anyhow::Context;
use procworker::{ErrorKind, Result, worker};
use std::error::Error;
use std::{fmt, io};

#[derive(Debug)]
struct Layer(&'static str, Option<Box<Layer>>);

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Error for Layer {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.1.as_deref().map(|layer| layer as _)
    }
}

fn layers() -> Layer {
    Layer("no level", Some(Box::new(Layer("no disk", None))))
}

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;
type Attempt<T> = Result<T, &'static str>;
type CountResult = io::Result<u8>;

#[worker]
struct Loader(String);

#[worker]
impl Loader {
    pub fn new(works: bool) -> Result<Self, Layer> {
        if works { Ok(Self("level".into())) } else { Err(layers()) }
    }
    #[worker(flatten)]
    pub fn attempt() -> Attempt<Self> {
        Err("not today")
    }
    #[worker(flatten)]
    pub fn boxed(&self) -> Fallible<u8> {
        Err(layers().into())
    }
    #[worker(flatten)]
    pub fn report(&self) -> anyhow::Result<u8> {
        Err(layers()).context("cannot load")
    }
    #[worker(flatten)]
    pub fn name(&self, known: bool) -> Result<&str, String> {
        if known { Ok(&self.0) } else { Err("nameless".into()) }
    }
    #[worker(flatten)]
    pub fn count(&self) -> CountResult {
        Ok(3)
    }
    pub fn whole(&self) -> Result<u8, String> {
        Err("mine".into())
    }
}

fn failure<T: fmt::Debug>(outcome: Result<T>) -> String {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Failed);
    error.to_string()
}

#[test]
fn a_constructors_error_comes_with_its_causes() {
    let refused = LoaderProxy::new(false).spawn();
    assert_eq!(failure(refused), "Loader failed in `new`: no level: no disk");
    assert_eq!(failure(LoaderProxy::attempt().spawn()), "Loader failed in `attempt`: not today");
}

#[test]
fn each_kind_of_flattened_error_comes_with_its_causes() {
    let loader = LoaderProxy::new(true).spawn().unwrap();
    assert_eq!(failure(loader.boxed()), "Loader failed in `boxed`: no level: no disk");
    assert_eq!(
        failure(loader.report()),
        "Loader failed in `report`: cannot load: no level: no disk"
    );
    assert_eq!(failure(loader.name(false)), "Loader failed in `name`: nameless");
}

#[test]
fn flatten_gives_the_value_in_ok() {
    let loader = LoaderProxy::new(true).spawn().unwrap();
    assert_eq!(loader.name(true).unwrap(), "level");
    assert_eq!(loader.count().unwrap(), 3);
    let response = loader.handle().request(LoaderRequest::Count).recv();
    assert_eq!(response.unwrap(), LoaderResponse::Count(3));
}

#[test]
fn without_flatten_a_result_arrives_whole() {
    let loader = LoaderProxy::new(true).spawn().unwrap();
    assert_eq!(loader.whole().unwrap(), Err("mine".into()));
}

mod typed {
    use procworker::{ErrorKind, worker};
    use procworker_tests::in_every_way;
    use serde::{Deserialize, Serialize};

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum OpenError {
        NeedsPassword,
        TooLong(String),
    }

    impl std::fmt::Display for OpenError {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("it stays shut")
        }
    }

    #[worker]
    struct Safe;

    #[worker]
    impl Safe {
        pub fn open(password: Option<&str>) -> Result<Self, OpenError> {
            password.map(|_| Self).ok_or(OpenError::NeedsPassword)
        }

        #[worker(flatten)]
        pub fn store(&self, len: usize) -> Result<(), OpenError> {
            Err(OpenError::TooLong("x".repeat(len)))
        }

        #[worker(flatten)]
        pub fn read(&self) -> std::io::Result<()> {
            Err(std::io::Error::other("no message"))
        }
    }

    #[test]
    fn an_error_that_is_a_message_can_be_had_again() {
        let error = SafeProxy::open(None).spawn().unwrap_err();
        assert_eq!(
            (error.kind(), error.downcast_ref()),
            (ErrorKind::Failed, Some(&OpenError::NeedsPassword))
        );
        in_every_way(SafeProxy::open(Some("sesame")), |safe| {
            let error = safe.store(2).unwrap_err();
            assert_eq!(error.downcast_ref::<String>(), None);
            assert_eq!(error.clone().downcast_ref(), Some(&OpenError::TooLong("xx".into())));
        });
    }

    #[test]
    fn any_other_still_arrives_as_text() {
        let safe = SafeProxy::open(Some("sesame")).spawn().unwrap();
        for (error, text) in [(safe.store(1 << 20), "it stays shut"), (safe.read(), "no message")] {
            let error = error.unwrap_err();
            assert!(
                error.to_string().contains(text) && error.downcast_ref::<OpenError>().is_none(),
                "{error}"
            );
        }
    }
}
