fn main() -> std::process::ExitCode {
    keddah::main()
}
