//! Any text is a cluster with members, or else a `Config` error.
#![no_main]

use procworker::{Cluster, ErrorKind};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Cluster::from_json(text) {
        Ok(cluster) => {
            let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap();
            let roles = json["cluster"].as_object().or(json.as_object()).unwrap();
            let shown = format!("{cluster:?}");
            let mut members = 0;
            for (role, addresses) in roles {
                let count = addresses.as_array().unwrap().len();
                assert!(shown.contains(&format!("{:?}", (role, count))), "{shown}");
                members += count;
            }
            assert!(members > 0);
        }
        Err(error) => assert_eq!(error.kind(), ErrorKind::Config),
    }
});
