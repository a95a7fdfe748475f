//! Uses `#[worker]` where the only dependency is `procworker` under another name.
#![cfg(test)]

use isolate::worker;

/// As a library would that passes the attribute on to its own users.
mod facade {
    pub(crate) use isolate as inner;
}

#[worker(crate = isolate)]
struct Counter {
    #[worker(get)]
    count: u32,
}

#[isolate::worker(crate = ::isolate)]
impl Counter {
    pub fn new() -> Self {
        Self { count: 0 }
    }

    #[isolate::worker(flatten)]
    pub fn add(&mut self, text: &str) -> Result<(), std::num::ParseIntError> {
        self.count += text.parse::<u32>()?;
        Ok(())
    }
}

macro_rules! named_trait {
    ($name:ident) => {
        #[worker(crate = $crate::facade::inner)]
        trait $name {
            fn name(&self) -> &str;
        }
    };
}

named_trait!(Named);

impl Named for Counter {
    fn name(&self) -> &str {
        "counter"
    }
}

#[test]
fn a_struct_finds_the_runtime_under_its_new_name() -> isolate::Result<()> {
    let counter = CounterProxy::new().spawn()?;
    counter.add("12")?;
    assert_eq!(counter.count()?, 12);
    Ok(())
}

#[test]
fn a_trait_finds_the_runtime_through_a_re_export() -> isolate::Result<()> {
    assert_eq!(NamedProxy::from_fn((), |()| Counter::new()).spawn()?.name()?, "counter");
    Ok(())
}
