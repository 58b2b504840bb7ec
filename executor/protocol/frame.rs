//! A frame is a 4-byte big-endian length and that many bytes, usually JSON.

use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const MAX_FRAME_BYTES: usize = 16 << 20;

pub fn encode_bytes(bytes: &[u8]) -> Result<Vec<u8>> {
    ensure_fits(bytes.len())?;
    Ok([&(bytes.len() as u32).to_be_bytes(), bytes].concat())
}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    encode_bytes(&serde_json::to_vec(message)?)
}

pub fn send(mut stream: impl Write, message: &impl Serialize) -> Result<()> {
    Ok(stream.write_all(&encode(message)?)?)
}

pub fn receive_bytes(mut stream: impl Read) -> Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).context("no message arrived")?;
    let length = u32::from_be_bytes(length) as usize;
    ensure_fits(length)?;
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).context("the message was cut short")?;
    Ok(bytes)
}

pub fn receive<T: DeserializeOwned>(stream: impl Read) -> Result<T> {
    serde_json::from_slice(&receive_bytes(stream)?).context("malformed message")
}

fn ensure_fits(length: usize) -> Result<()> {
    ensure!(
        length <= MAX_FRAME_BYTES,
        "a message of {length} bytes is over the limit of {MAX_FRAME_BYTES}"
    );
    Ok(())
}

/// A path to `name` in `directory` that fits a socket address, however deep the directory is.
pub fn descriptor_path(directory: impl AsFd, name: impl AsRef<Path>) -> PathBuf {
    Path::new("/proc/self/fd").join(directory.as_fd().as_raw_fd().to_string()).join(name)
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;
    use crate::{LinkName, Removal, Request};

    fn parse(message: &serde_json::Value) -> Result<Request> {
        receive(encode(message)?.as_slice())
    }

    fn is_one_component(name: &str) -> bool {
        let parts: Vec<_> = Path::new(name).components().collect();
        matches!(parts[..], [Component::Normal(part)] if part == name) && !name.contains('\0')
    }

    const HOSTILE: &str = r"(container_|application_|e1_|12|_|\.\.|\.|/|\x00|root|\n|-|\$){0,9}";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn accepted_names_are_single_path_components(
            user in prop_oneof![HOSTILE, "[a-z.]{1,3}"],
            tail in prop_oneof![HOSTILE, Just(String::new())],
        ) {
            let container = format!("container_1_2_3_4{tail}");
            let accepted = parse(&json!({"remove": {"container": [user, container]}}));
            if let Ok(Request::Remove(Removal::Container(user, container))) = accepted {
                prop_assert!(is_one_component(&user) && is_one_component(&container));
                prop_assert!(is_one_component(&container.application()));
            } else {
                prop_assert!(!tail.is_empty() || !user.bytes().all(|byte| byte.is_ascii_lowercase()) || user.is_empty());
            }
        }

        #[test]
        fn accepted_links_stay_in_the_work_directory(name in HOSTILE) {
            if let Ok(link) = LinkName::try_from(name) {
                prop_assert!(link.split('/').all(is_one_component));
            }
        }

        #[test]
        fn a_damaged_frame_is_refused_or_still_a_whole_request(index in 0..60usize, byte: u8, keep in 0..90usize) {
            let whole = encode(&json!({"worker": {"task": "logs", "scope": {"application": ["ann", "application_1_2"]}}})).unwrap();
            let mut frame = whole.clone();
            frame[index] = byte;
            if let Ok(request) = receive::<Request>(frame.as_slice()) {
                prop_assert_eq!(receive::<Request>(encode(&request).unwrap().as_slice()).unwrap(), request);
            }
            prop_assert_eq!(receive::<Request>(&whole[..keep.min(whole.len())]).is_ok(), keep >= whole.len());
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_before_it_is_read() {
        let error = receive::<Request>([0xff; 4].as_slice()).unwrap_err();
        assert!(error.to_string().contains("over the limit"), "{error}");
    }

    #[test]
    fn a_request_cannot_carry_fields_that_it_does_not_have() {
        assert!(parse(&json!({"cap": {"memory_bytes": 1, "millicores": null}})).is_ok());
        assert!(
            parse(&json!({"cap": {"memory_bytes": 1, "millicores": null, "cgroup": "/"}})).is_err()
        );
    }
}
