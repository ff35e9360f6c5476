//! Books payments to accounts: each account's in order, and never more than two at once.
//!
//! Run it with `cargo run -p rust-handler`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate::{Attempt, Failure, Node, Sources, Submission};

const DEFINITIONS: &str = r#"
    [job.book]
    worker = true
    key = "{{ input.account }}"
    ordered = true
    on_failure = "continue"
    concurrency = 2
    backoff = "100ms"
"#;

#[derive(Serialize, Deserialize)]
struct Payment {
    account: String,
    cents: i64,
}

async fn book(attempt: Attempt, Payment { account, cents }: Payment) -> Result<String, Failure> {
    if cents <= 0 {
        return Err(Failure::Fatal(format!("{cents} is not an amount")));
    }
    if cents > 1000 && attempt.number == 1 {
        return Err("the bank is busy".into());
    }
    Ok(format!("booked {cents} to {account}"))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let node = Node::builder(".tidegate/payments")
        .definitions(Sources::text(DEFINITIONS))
        .handler("book", book)
        .start()
        .await?;

    let mut payments = Vec::new();
    for (account, cents) in [("rent", 90_000), ("food", 0), ("rent", 250)] {
        payments.push(Submission::new("book", &Payment { account: account.into(), cents })?);
    }
    for id in node.submit_batch(payments).await? {
        let run = node.wait(id, Duration::from_secs(30)).await?;
        let result = run.output.map(|output| output.to_value()).transpose()?.or(run.error);
        println!("{} on attempt {}: {}", run.state, run.attempts.len(), result.unwrap_or_default());
    }
    node.shutdown().await;
    Ok(())
}
