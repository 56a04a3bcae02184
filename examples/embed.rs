//! Runs a job on an agent inside this program: `cargo run --example embed`.

const JOB: &str = r#"job "hello" {
  type = "batch"
  task "greet" {
    driver = "raw_exec"
    config {
      command = "/bin/echo"
      args    = ["Hello from ${NOMAD_ALLOC_NAME}"]
    }
  }
}"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let data_dir = tempfile::tempdir()?;
    let agent = piton::Agent::builder(data_dir.path()).start().await?;
    let mut events = agent.events();

    let submitted = agent.submit(JOB).await?;
    let job = agent.wait_for_job(&submitted.id).await?;
    let mut stdout = agent.stdout(&job.allocations[0].id, "greet")?;
    while let Some(chunk) = stdout.next().await {
        print!("{}", String::from_utf8_lossy(&chunk?));
    }

    agent.shutdown().await;
    while let Some(event) = events.next().await {
        println!("{}: {}", event.r#type, event.message);
    }
    Ok(())
}
