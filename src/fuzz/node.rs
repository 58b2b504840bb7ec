use std::fs;
use std::io::{self, Cursor};

use super::{DIRECTORY, Target, texts};
use crate::config::keys::services::LogCompression;
use crate::node::aggregation::format::{LogWriter, read_logs};
use crate::node::shuffle::Job;
use crate::node::shuffle::output::Outputs;
use crate::node::shuffle::request::Request;

pub const SHUFFLE_REQUESTS: Target = Target {
    name: "shuffle-requests",
    samples: || {
        texts(&[
            "GET /mapOutput?job=job_17_0001&reduce=0&keepAlive=true&map=attempt_1,attempt_2 HTTP/1.1\r\n\
                 name: mapreduce\r\nversion: 1.0.0\r\nUrlHash: AAAA\r\n\r\n",
        ])
    },
    run: |input| {
        if let Ok(Some((request, length))) = Request::parse(input) {
            assert!(length <= input.len() && request.authenticate(b"key", 1).is_err());
            assert!(
                request.maps.iter().all(|map| !map.is_empty() && !map.contains(['/', '.', '\0']))
            );
        }
    },
};

pub const SHUFFLE_INDEXES: Target = Target {
    name: "shuffle-indexes",
    samples: || vec![[0_u64, 60, 60, 60, 40, 40, 0].map(u64::to_be_bytes).concat()],
    run: |input| {
        const DATA: [u8; 100] = [0; 100];
        let disk = DIRECTORY.with(|directory| directory.path().to_owned());
        let output = disk.join("usercache/ann/appcache/application_17_0001/output/attempt_1");
        if !output.exists() {
            fs::create_dir_all(&output).unwrap();
            fs::write(output.join("file.out"), DATA).unwrap();
        }
        fs::write(output.join("file.out.index"), input).unwrap();
        let application = "application_17_0001".parse().unwrap();
        let outputs =
            Outputs::of(&Job { application, user: "ann".into(), key: Vec::new() }, &[disk]);
        for segment in
            [0, 1, u32::MAX].into_iter().flat_map(|reduce| outputs.locate("attempt_1", reduce))
        {
            assert!(segment.offset + segment.length <= DATA.len() as u64);
        }
    },
};

pub const AGGREGATED_LOGS: Target = Target {
    name: "aggregated-logs",
    samples: || {
        let write = |compression| {
            let mut file = LogWriter::new(Vec::new(), compression, "ann", &[("VIEW_APP", "*")])?;
            let container = "container_17_0001_01_000002".parse().unwrap();
            file.add_container(container, |logs| logs.add_file("stdout", 5, &b"hello"[..]))?;
            file.finish()
        };
        [LogCompression::None, LogCompression::Gz]
            .map(|compression| write(compression).unwrap())
            .into()
    },
    run: |input| {
        let _ = read_logs(Cursor::new(input), &mut |_, _, length, bytes| {
            io::copy(bytes, &mut io::sink()).map(|copied| assert!(copied <= length))
        });
    },
};
