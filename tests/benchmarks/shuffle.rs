//! Reducers that fetch map output from the page cache over loopback, as Hadoop's fetcher asks for it.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use keddah_model::*;
use keddah_test_support::shell;
use keddah_wire::{tokens, writable};
use tokio::runtime::Runtime;

use crate::agent::Agent;
use crate::figures::Target::{AtLeast, AtMost};
use crate::figures::{Samples, compare};
use crate::usage::peak_resident_mb;

const KEY: &[u8] = b"shuffle!";
const REDUCERS: u64 = 16;
const FETCHERS: u64 = 5;

#[derive(Clone, Copy)]
struct Shape {
    name: &'static str,
    first_map: usize,
    /// All of them in each request. Hadoop's fetcher asks for up to 20.
    maps: usize,
    segment_bytes: u64,
}

const SHAPES: [Shape; 2] = [
    Shape { name: "4 MB", first_map: 0, maps: 4, segment_bytes: 4 << 20 },
    Shape { name: "32 KB", first_map: 100, maps: 20, segment_bytes: 32 << 10 },
];

impl Shape {
    fn maps(self, application: ApplicationId) -> Vec<String> {
        let job = application.to_string().replace("application", "attempt");
        (self.first_map..self.first_map + self.maps)
            .map(|map| format!("{job}_m_{map:06}_0"))
            .collect()
    }
}

fn prepare(runtime: &Runtime, agent: &Agent) {
    let application = agent.attempt.application;
    let mut identifier = Vec::new();
    writable::put_bytes(
        &mut identifier,
        application.to_string().replace("application", "job").as_bytes(),
    );
    let token = Token {
        identifier,
        password: KEY.to_vec(),
        kind: "mapreduce.job".into(),
        service: "".into(),
    };
    let (mut context, mut service_data) = (shell("true"), Vec::new());
    writable::put_token(&mut service_data, &token);
    context.service_data.insert("mapreduce_shuffle".into(), service_data);
    runtime.block_on(agent.run(context));
    let output = agent.application_dir().join("output");
    for shape in SHAPES {
        let size = shape.segment_bytes;
        let records = (0..REDUCERS).flat_map(|reduce| [reduce * size, size, size]);
        let mut index: Vec<u8> = records.flat_map(u64::to_be_bytes).collect();
        index.extend(u64::from(crc32fast::hash(&index)).to_be_bytes());
        for map in shape.maps(application) {
            fs::create_dir_all(output.join(&map)).unwrap();
            fs::write(output.join(&map).join("file.out.index"), &index).unwrap();
            fs::write(output.join(&map).join("file.out"), vec![7; (size * REDUCERS) as usize])
                .unwrap();
        }
    }
    assert!(Command::new("chown").args(["-R", "nobody"]).arg(output).status().unwrap().success());
    nix::unistd::sync();
}

/// Returns the bytes of map output that came.
fn fetch(
    port: u16,
    application: ApplicationId,
    shape: Shape,
    reduce: u64,
    buffer: &mut [u8],
) -> u64 {
    let job = application.to_string().replace("application", "job");
    let target =
        format!("/mapOutput?job={job}&reduce={reduce}&map={}", shape.maps(application).join(","));
    let key = MasterKey { id: 0, bytes: KEY.to_vec() };
    let hash = BASE64_STANDARD.encode(tokens::password(&key, format!("{port}{target}").as_bytes()));
    let request = format!(
        "GET {target} HTTP/1.1\r\nname: mapreduce\r\nversion: 1.0.0\r\nUrlHash: {hash}\r\n\r\n"
    );
    let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let reads = std::iter::repeat_with(|| stream.read(buffer).unwrap() as u64);
    let (received, wanted) = (
        reads.take_while(|count| *count > 0).sum::<u64>(),
        shape.segment_bytes * shape.maps as u64,
    );
    assert!(
        received > wanted,
        "only {received} bytes came: {}",
        String::from_utf8_lossy(&buffer[..300])
    );
    wanted
}

fn megabytes_a_second(agent: &Agent, shape: Shape, seconds: u64) -> f64 {
    let (began, port, application) =
        (Instant::now(), agent.shuffle_port(), agent.attempt.application);
    let fetcher = |first: u64| {
        let mut buffer = vec![0; 256 << 10];
        let rounds = (first..).take_while(|_| began.elapsed().as_secs() < seconds);
        rounds
            .map(|round| fetch(port, application, shape, round % REDUCERS, &mut buffer))
            .sum::<u64>()
    };
    let bytes: u64 = std::thread::scope(|scope| {
        let fetchers: Vec<_> =
            (0..FETCHERS).map(|first| scope.spawn(move || fetcher(first))).collect();
        fetchers.into_iter().map(|fetcher| fetcher.join().unwrap()).sum()
    });
    bytes as f64 / MIB as f64 / began.elapsed().as_secs_f64()
}

pub fn measure(runtime: &Runtime) {
    let agents = Agent::both(runtime);
    agents.iter().for_each(|agent| prepare(runtime, agent));
    for shape in SHAPES {
        let mut rates: [Samples; 2] = Default::default();
        agents.iter().for_each(|agent| _ = megabytes_a_second(agent, shape, 8));
        for _ in 0..5 {
            for (agent, rates) in agents.iter().zip(&mut rates) {
                rates.push(megabytes_a_second(agent, shape, 2));
            }
        }
        let what = format!("Shuffle of {} segments", shape.name);
        compare(&what, "MB/s", &rates[0], ("stock NM", &rates[1]), AtLeast(1.0));
    }
    let peak = |side| {
        agents.get(side).iter().map(|agent: &&Agent| peak_resident_mb(agent.pids()[0])).collect()
    };
    compare("Shuffle: the NM's peak memory", "MB", &peak(0), ("stock NM", &peak(1)), AtMost(0.1));
}
