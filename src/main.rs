fn main() -> std::process::ExitCode {
    autopilot::main()
}
