//! Paths that are not UTF-8, and addresses with a scope, in each place that can hold one.

use procworker::{ErrorKind, Message, worker};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fmt::Debug;
use std::net::{SocketAddr, SocketAddrV6};
use std::path::{Path, PathBuf};

/// A name that the system allows, and that is no Unicode.
fn odd() -> PathBuf {
    #[cfg(unix)]
    let name: OsString = std::os::unix::ffi::OsStringExt::from_vec(b"caf\xe9.jpg".into());
    #[cfg(windows)]
    let name: OsString = std::os::windows::ffi::OsStringExt::from_wide(&[0x63, 0xd800, 0x2e]);
    assert_eq!(name.to_str(), None);
    name.into()
}

#[worker]
struct Folder {
    #[worker(get)]
    root: PathBuf,
}

#[worker]
impl Folder {
    pub fn new(root: &Path) -> Self {
        Self { root: root.into() }
    }
    pub fn lend(&self) -> &Path {
        &self.root
    }
    pub fn join(&self, path: &Path, name: &OsStr) -> PathBuf {
        self.root.join(path).join(name)
    }
    pub fn last(&self, paths: &[PathBuf]) -> Option<PathBuf> {
        paths.last().cloned()
    }
}

#[worker]
struct Echo<T>(std::marker::PhantomData<T>);

#[worker]
impl<T> Echo<T> {
    pub fn new() -> Self {
        Self(std::marker::PhantomData)
    }
    pub fn echo(&self, value: T) -> T {
        value
    }
}

fn compact<T: Message>(value: T) -> procworker::Result<T> {
    EchoProxy::new().spawn()?.echo(value)
}

/// A task's messages are self-describing.
fn described<T: Message>(value: T) -> procworker::Result<T> {
    procworker::spawn(value, |value| value)?.join()
}

#[track_caller]
fn assert_arrives<T: Message + Clone + PartialEq + Debug>(value: T) {
    assert_eq!(compact(value.clone()).unwrap(), value);
    assert_eq!(described(value.clone()).unwrap(), value);
}

#[test]
fn a_path_that_is_not_utf8_is_an_argument_a_result_and_a_field() {
    let path = odd();
    let folder = FolderProxy::new(&odd()).spawn().unwrap();
    assert_eq!([folder.root().unwrap(), folder.lend().unwrap()], [odd(), odd()]);
    assert_eq!(folder.join(&path, path.as_os_str()).unwrap(), path.join(&path).join(&path));
    assert_eq!(folder.last(&["a".into(), odd()]).unwrap(), Some(odd()));

    let request = FolderRequest::Join { path: odd(), name: "a".into() };
    let response = folder.handle().request(request).recv().unwrap();
    assert_eq!(response, FolderResponse::Join(path.join(&path).join("a")));
}

#[test]
fn it_arrives_inside_other_types() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Name(PathBuf);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Job {
        Read(Name),
        Copy { from: Box<Path>, to: Cow<'static, Path> },
    }
    assert_arrives(odd());
    assert_arrives((Some(odd()), [PathBuf::new(), odd()], Ok::<_, ()>(odd())));
    assert_arrives(BTreeMap::from([(odd(), vec![odd()]), ("plain".into(), vec![])]));
    assert_arrives([Job::Read(Name(odd())), Job::Copy { from: odd().into(), to: odd().into() }]);
    // Long enough to travel as a blob.
    assert_arrives(PathBuf::from_iter(vec![odd(); 2000]));
}

#[test]
fn where_serde_hides_it_the_call_fails() {
    #[derive(Debug, Serialize, Deserialize)]
    #[serde(transparent)]
    struct Bare(PathBuf);
    let error = compact(Bare(odd())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Codec);
    assert_eq!(error.to_string().matches("hold it as an `OsString`").count(), 1, "{error}");

    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Path { path: PathBuf },
        Name { name: OsString },
    }
    assert_eq!(described(Tagged::Path { path: odd() }).unwrap_err().kind(), ErrorKind::Codec);
    let name = Tagged::Name { name: odd().into() };
    assert_eq!(described(name.clone()).unwrap(), name);
}

#[test]
fn an_address_keeps_its_scope_wherever_it_is() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(transparent)]
    struct Peer(SocketAddr);

    let [scoped, plain, short]: [SocketAddr; 3] =
        ["[fe80::1%2]:80", "[fe80::1]:80", "10.0.0.2:2"].map(|text| text.parse().unwrap());
    let peers = (scoped, vec![Some(Peer(scoped)), Some(Peer(plain)), Some(Peer(short)), None]);
    assert_eq!(compact(peers.clone()).unwrap(), peers);
    assert_eq!(described(peers.clone()).unwrap(), peers);
}

#[test]
fn an_address_that_serde_would_change_is_refused() {
    let scoped: SocketAddrV6 = "[fe80::1%2]:80".parse().unwrap();
    let labelled = SocketAddrV6::new(*scoped.ip(), 80, 7, 2);
    assert_eq!(described(scoped).unwrap(), scoped);
    assert_eq!(compact(SocketAddr::V6(labelled)).unwrap(), labelled.into());
    for error in [
        compact(scoped).unwrap_err(),
        compact(vec![Some(scoped)]).unwrap_err(),
        described(vec![labelled]).unwrap_err(),
        described(SocketAddr::V6(labelled)).unwrap_err(),
    ] {
        assert!(error.kind() == ErrorKind::Codec && error.to_string().contains("scope id"));
    }
}
