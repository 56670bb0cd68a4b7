fn main() -> std::process::ExitCode {
    podvisa::commands::main()
}
