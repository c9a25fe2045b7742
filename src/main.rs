fn main() {
    mica::exit::now(mica::cli::main())
}
