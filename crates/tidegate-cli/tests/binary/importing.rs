//! `import`. The formats have their own tests, in `tidegate-import`.

use serde_json::json;

use crate::support::{Server, has};

#[test]
fn an_imported_crontab_passes_check_and_runs_as_cron_would() {
    let mut server = Server::new("");
    server.write(
        "mine",
        "\u{feff}MAILTO=ops\r\nWHO = \"a {{ b }}\"\r\n\r\n30 2 1 1 * echo \"$WHO\" 5\\%; cat%from stdin\r\n",
    );
    let output = server.output(&["import", "--zone", "Europe/Berlin", "mine"]);
    has(String::from_utf8_lossy(&output.stderr), "needs a person: mine: ");
    server.write("tidegate.toml", output.stdout);
    server.cli(&["check"]);
    server.up();
    let job = server.get("/v1/jobs")["jobs"][0]["name"].as_str().unwrap().to_owned();
    has(
        server.cli(&["next", &job, "--after", "2030-01-02T00:00:00Z", "-n", "1"]),
        "2031-01-01T02:30:00+01:00",
    );
    let run = server.finished(server.submit(&job, json!({})));
    assert_eq!(run["output"].as_str().map(str::trim_end), Some("a {{ b }} 5%\nfrom stdin"));
    has(server.cli_error(&["import", "absent"]), "can't read absent");
}
