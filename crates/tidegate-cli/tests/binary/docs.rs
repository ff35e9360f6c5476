//! The docs and examples do what they say.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::{ROOT, Server};

/// The fenced blocks of a page, each with its language.
fn blocks(page: &Path) -> Vec<(String, String)> {
    let text = fs::read_to_string(page).unwrap();
    let fenced = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    fenced.map(|(language, body)| (language.into(), body.into())).collect()
}

fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { files(&path, extension) } else { vec![path] });
    all.filter(|path| {
        path.extension().is_some_and(|found| found == extension) && !path.ends_with("Cargo.toml")
    })
    .collect()
}

/// `...` stands for any text, and runs of white space are alike.
fn matches(expected: &str, found: &str) -> bool {
    let [expected, found] =
        [expected, found].map(|text| format!("^{}$", text.split_whitespace().collect::<Vec<_>>().join(" ")));
    expected.split("...").try_fold(&*found, |rest, part| Some(rest.split_once(part)?.1)).is_some()
}

/// Does what a reader would: saves each TOML block that names its file, starts the server, and
/// types each command of each console block.
fn follow(page: &str) -> usize {
    let (mut server, mut typed) = (Server::new(""), 0);
    fs::create_dir(server.path("examples")).unwrap();
    for file in ["examples/quickstart.toml", "LICENSE-APACHE"] {
        fs::copy(Path::new(ROOT).join(file), server.path(file)).unwrap();
    }
    for (language, body) in blocks(&Path::new(ROOT).join(page)) {
        let serve = body
            .lines()
            .find_map(|line| line.split_once(" serve "))
            .filter(|_| language == "sh" && server.process.is_none());
        if let Some((_, arguments)) = serve {
            server.arguments =
                arguments.split('#').next().unwrap().split_whitespace().map(Into::into).collect();
            server.up();
        } else if let Some(name) = body
            .strip_prefix("# ")
            .and_then(|rest| rest.lines().next())
            .filter(|name| name.ends_with(".toml"))
        {
            server.write(name, &body);
        } else if language == "console" {
            for step in format!("\n{body}").split("\n$ ").skip(1) {
                let (command, expected) = step.split_once('\n').unwrap_or((step, ""));
                let output =
                    server.program("sh").args(["-c", &format!("exec 2>&1\n{command}")]).output().unwrap();
                let found = String::from_utf8_lossy(&output.stdout);
                assert!(matches(expected, &found), "$ {command}\nexpected:\n{expected}\nfound:\n{found}");
                typed += 1;
            }
        }
    }
    typed
}

#[test]
fn the_readme_works() {
    assert!(follow("README.md") >= 4);
}

#[test]
fn the_tutorial_works() {
    assert!(follow("docs/tutorial.md") >= 10);
}

#[test]
fn every_definition_in_the_docs_and_examples_is_valid() {
    let (server, root) = (Server::new(""), Path::new(ROOT));
    let pages = files(&root.join("docs"), "md").into_iter().chain([root.join("README.md")]);
    let in_pages =
        pages.flat_map(|page| blocks(&page)).filter(|(language, _)| language == "toml").map(|(_, body)| body);
    let in_files = files(&root.join("examples"), "toml")
        .into_iter()
        .map(|file| (file.display().to_string(), String::new()));
    let all: Vec<_> = in_pages.map(|body| ("tidegate.toml".into(), body)).chain(in_files).collect();
    assert!(all.len() > 8);
    for (path, definitions) in all {
        server.write("tidegate.toml", &definitions);
        let output = server.output(&["check", &path]);
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{definitions}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}
