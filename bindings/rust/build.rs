// Finds the library as tensorflow-sys does: it asks pkg-config, and only -L and -l reach the program.
use std::process::Command;

fn main() {
    let answer = Command::new("pkg-config").args(["--libs", "tensorflow"]).output().expect("pkg-config is missing");
    assert!(answer.status.success(), "pkg-config does not know tensorflow");
    for flag in String::from_utf8_lossy(&answer.stdout).split_whitespace() {
        if let Some(folder) = flag.strip_prefix("-L") {
            println!("cargo:rustc-link-search=native={folder}");
        } else if let Some(library) = flag.strip_prefix("-l") {
            println!("cargo:rustc-link-lib={library}");
        }
    }
}
