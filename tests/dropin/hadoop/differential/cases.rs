//! The launch contexts that both NodeManagers get.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use keddah_model::ResourceKind::{Archive, File, Pattern};
use keddah_model::*;
use keddah_test_support::{RunToEnd, Scratch};

pub struct Case {
    pub name: &'static str,
    pub context: LaunchContext,
    /// What is done to the container once the probe has run.
    pub ending: Option<Ending>,
}

#[derive(Clone, Copy)]
pub enum Ending {
    Stop,
    Signal(SignalCommand),
}

/// `PROBE` stands for the probe's path.
const COMMANDS: &[(&str, &[&str])] = &[
    ("plain words", &["PROBE", "one", "two  three"]),
    ("single quotes", &["PROBE 'a  b' '' 'it'\\''s'"]),
    ("escaped double quotes", &[r#"PROBE \"a  b\" \"\""#]),
    ("bare double quotes", &[r#"PROBE first "a b" last"#]),
    ("variable in single quotes", &["PROBE '$USER'"]),
    ("escaped variable", &[r"PROBE \$USER '\$USER' \\\$USER"]),
    ("backslashes", &[r"PROBE a\\b 'a\\b' a\\\\b a\ b"]),
    ("command substitution", &["PROBE $(echo a b) `echo c` \\$(echo d)"]),
    ("globs", &["PROBE tm* 'tm*' none*"]),
    ("braces and tilde", &["PROBE {a,b}c ~"]),
    ("beyond ASCII", &["PROBE é 🐘"]),
    ("newline", &["PROBE 'a\nb'"]),
    ("Spark's quoting", &[r#"PROBE '-XX:OnOutOfMemoryError=kill %p' '-Dq=\"x y\"' '\$v'"#]),
    ("list and pipeline", &["false | true && PROBE yes || PROBE no"]),
    ("empty elements", &["", "PROBE", "", "x"]),
    ("log directory marker", &["PROBE <LOG_DIR>/x 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr"]),
    ("separator marker", &["PROBE a<CPS>b<CPS><CPS>"]),
    ("variable markers", &["PROBE {{USER}} {{USER}}_x {{USER}}/x"]),
    ("unpaired markers", &[r#"PROBE '{\"a\":{\"b\":1}}' {{USER"#]),
    ("add-opens marker", &["PROBE <ADD_OPENS> x"]),
    ("unredirected output", &["echo to out; echo to err >&2"]),
    ("no command", &[]),
    ("exit 1", &["echo the cause >&2; exit 1"]),
    ("exit with a stderr log", &["echo the cause ><LOG_DIR>/stderr; exit 3"]),
    ("exit 24", &["exit 24"]),
    ("exit 137", &["exit 137"]),
    ("exit 255", &["exit 255"]),
    ("missing command", &["no-such-command"]),
    ("not executable", &["/etc/passwd"]),
    ("syntax error", &["echo ("]),
    ("kills itself", &[r"kill -9 \$\$"]),
    ("terminates itself", &[r"kill \$\$"]),
    ("leaves a child", &["sleep 30 & exit 0"]),
    ("reads standard input", &["timeout 1 cat"]),
];

const ENVIRONMENTS: &[(&str, &[(&str, &str)])] = &[
    ("odd values", &[("EMPTY", ""), ("SPACED", " a  b "), ("LINES", "a\nb"), ("TICK", "it's")]),
    ("reference order", &[("A", "$B/a"), ("B", "${C}/b"), ("C", "{{D}}/c"), ("D", "d")]),
    (
        "reference forms",
        &[("A", "${Z:-no} ${#Y} ${UNSET:-$X}"), ("X", "x"), ("Y", "yy"), ("Z", "z")],
    ),
    ("escaped reference", &[("A", r"\$Z"), ("Z", "$A")]),
    ("quoted reference", &[("A", "'$Z'"), ("Z", "z")]),
    ("self reference", &[("SELF", "${UNSET:+$SELF}x")]),
    ("substitution in a value", &[("A", "$(echo x)`echo y`")]),
    ("quotes in a value", &[("A", r#"\"a b\""#), ("B", r#"a"b"c"#)]),
    ("markers in values", &[("CLASSPATH", "{{PWD}}<CPS>{{PWD}}/*<CPS><LOG_DIR>")]),
    (
        "the node's variables win",
        &[("CONTAINER_ID", "x"), ("USER", "x"), ("HOME", "/x"), ("PWD", "/")],
    ),
    ("references to the node's", &[("A", "$CONTAINER_ID $LOGNAME $LOCAL_DIRS $JAVA_HOME")]),
    ("whitelisted and set", &[("JAVA_HOME", "/opt/java"), ("LANG", "C"), ("TZ", "UTC")]),
    ("admin value is appended", &[("ADMIN", "mine"), ("MALLOC_ARENA_MAX", "2")]),
    ("invalid name", &[("a.b", "1")]),
    ("unbalanced quote", &[("A", "\"")]),
    ("failing substitution", &[("A", "${UNSET:?missing}")]),
];

/// Link name, source and kind.
type Link = (&'static str, &'static str, ResourceKind);

const RESOURCES: &[(&str, &[Link])] = &[
    ("file", &[("renamed", "data.txt", File)]),
    ("nested link name", &[("a/b/c.txt", "data.txt", File)]),
    ("link name with a space", &[("a b", "data.txt", File)]),
    ("two names for one file", &[("one", "data.txt", File), ("two", "data.txt", File)]),
    ("absolute link name", &[("/absolute", "data.txt", File)]),
    ("directory", &[("tree", "tree", File)]),
    ("wildcard link", &[("libs/*", "tree", File)]),
    ("archive as a file", &[("a.zip", "a.zip", File)]),
    ("zip", &[("a", "a.zip", Archive)]),
    ("jar", &[("a", "a.jar", Archive)]),
    ("tar with a link", &[("a", "a.tar", Archive)]),
    ("tar.gz", &[("a", "a.tar.gz", Archive)]),
    ("tar.xz", &[("a", "a.tar.xz", Archive)]),
    ("pattern", &[("a", "a.jar", Pattern)]),
    ("not an archive", &[("a", "data.txt", Archive)]),
    ("damaged archive", &[("a", "damaged.tar.gz", Archive)]),
    ("missing source", &[("a", "missing", File)]),
];

const ENDINGS: &[(&str, &str, Ending)] = &[
    ("stop", "", Ending::Stop),
    ("stop is trapped", "trap 'echo caught; exit 0' TERM;", Ending::Stop),
    ("stop is ignored", "trap '' TERM;", Ending::Stop),
    ("graceful signal", "", Ending::Signal(SignalCommand::GracefulShutdown)),
    ("forceful signal", "", Ending::Signal(SignalCommand::ForcefulShutdown)),
];

fn make_sources(sources: &Scratch) {
    sources.write("data.txt", "data\n");
    sources.write("tree/top.txt", "top\n");
    sources.write("tree/lib/inner.txt", "inner\n");
    sources.write("damaged.tar.gz", "not gzip");
    let script = "set -e; cd tree; /usr/bin/python3 -m zipfile -c ../a.zip top.txt lib; cp ../a.zip ../a.jar
        for suffix in tar.gz tar.xz; do /usr/bin/python3 -m tarfile -c ../a.$suffix top.txt lib; done
        mv ../alias .; tar -cf ../a.tar *; rm alias";
    symlink("top.txt", sources.join("alias")).unwrap();
    sources.command_as(&sources.user, "sh").args(["-c", script]).run().expect_code(0);
}

fn resource(sources: &Scratch, name: &str, kind: ResourceKind) -> LocalResource {
    let path = sources.join(name);
    let found = fs::metadata(&path).ok();
    LocalResource {
        url: ResourceUrl {
            scheme: "file".into(),
            path: path.display().to_string(),
            ..Default::default()
        },
        size: found.as_ref().map_or(0, |found| found.len() as i64),
        timestamp: found.map_or(0, |found| found.mtime() * 1000 + found.mtime_nsec() / 1_000_000),
        kind,
        visibility: Visibility::Public,
        pattern: (kind == Pattern).then(|| "lib/.*".to_owned()),
    }
}

pub fn all(sources: &Scratch, probe: &str) -> Vec<Case> {
    make_sources(sources);
    let case = |name, commands: &[&str]| {
        let commands = commands.iter().map(|text| text.replace("PROBE", probe)).collect();
        Case { name, context: LaunchContext { commands, ..LaunchContext::default() }, ending: None }
    };
    let mut cases: Vec<Case> =
        COMMANDS.iter().map(|(name, commands)| case(*name, commands)).collect();
    for (name, variables) in ENVIRONMENTS {
        let mut case = case(name, &["PROBE"]);
        let variables = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        case.context.environment = variables.collect();
        cases.push(case);
    }
    let data = resource(sources, "data.txt", File);
    let variations = [
        ("private file", LocalResource { visibility: Visibility::Private, ..data.clone() }),
        ("application file", LocalResource { visibility: Visibility::Application, ..data.clone() }),
        ("changed source", LocalResource { timestamp: 1000, ..data.clone() }),
        ("wrong size", LocalResource { size: 999, ..resource(sources, "tree/top.txt", File) }),
    ];
    for (name, resource) in variations {
        let mut case = case(name, &["PROBE"]);
        case.context.resources.insert("a".into(), resource);
        cases.push(case);
    }
    for (name, links) in RESOURCES {
        let mut case = case(name, &["PROBE"]);
        let links = links
            .iter()
            .map(|(link, source, kind)| (link.to_string(), resource(sources, source, *kind)));
        case.context.resources = links.collect();
        cases.push(case);
    }
    for (name, trap, ending) in ENDINGS {
        let commands = [*trap, "sleep 120 & PROBE; wait"];
        cases.push(Case { ending: Some(*ending), ..case(name, &commands) });
    }
    let mut unknown_service = case("unknown auxiliary service", &["PROBE"]);
    unknown_service.context.service_data.insert("other_shuffle".into(), Vec::new());
    cases.push(unknown_service);
    cases
}
