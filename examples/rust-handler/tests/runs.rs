#[test]
fn the_example_books_retries_and_fails() {
    let folder = tempfile::tempdir().unwrap();
    let output =
        std::process::Command::new(env!("CARGO_BIN_EXE_rust-handler")).current_dir(&folder).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "succeeded on attempt 2: booked 90000 to rent\n\
         failed on attempt 1: 0 is not an amount\n\
         succeeded on attempt 1: booked 250 to rent\n"
    );
}
