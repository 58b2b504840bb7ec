/// Packagers stamp their own version here, which takes only a relink.
const VERSION: Option<&str> = option_env!("KEDDAH_VERSION");

fn main() -> std::process::ExitCode {
    keddah::main(VERSION.unwrap_or(env!("CARGO_PKG_VERSION")))
}
