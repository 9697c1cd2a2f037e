use cukiln_engine::{Cancelled, Step, in_step_dir};
use tonic::Status;

use crate::Client;
use crate::mock::{Mock, Worker};

fn client(mock: &Mock, options: &[(&str, &str)]) -> Client {
    let address = format!("grpc://127.0.0.1:{}", mock.port);
    Client::new(mock, &[&[("remote_executor", &*address)], options].concat())
}

/// Says where the step ran.
fn run(client: &Client, name: &str) -> anyhow::Result<String> {
    let args = ["-c", "printf here > $0", &in_step_dir("out"), name].map(str::to_owned).into();
    let step = Step { kind: "tool", program: "/bin/sh".into(), args, outputs: vec!["out".into()], ..Step::default() };
    let outcome = client.engine.run_anywhere(&step, || Ok(Some(step.clone())))?;
    Ok(String::from_utf8(outcome.outputs["out"].read()?)?)
}

#[test]
fn a_tool_is_uploaded_once_and_the_platform_is_sent_in_order() {
    let mock = Mock::start(None);
    let properties =
        [("remote_default_exec_properties", "pool=cuda"), ("remote_default_exec_properties", "OSFamily=linux")];
    let clients = [client(&mock, &properties), client(&mock, &properties)];
    std::thread::scope(|scope| {
        for (client, name) in clients.iter().flat_map(|client| ["a", "b", "c"].map(|name| (client, name))) {
            scope.spawn(move || assert_eq!(run(client, name).unwrap(), "worker"));
        }
    });
    assert_eq!(mock.calls("Write"), 1);
    let platform = mock.state().executed.clone().unwrap().0.platform.unwrap();
    assert!(platform.properties.iter().map(|it| &it.name).eq(["OSFamily", "pool"]));
}

#[test]
fn an_execution_outlives_a_broken_stream_a_forgotten_operation_and_evicted_inputs() {
    for (worker, is_forgotten, calls) in
        [(Worker::HangsUp, false, [1, 1]), (Worker::HangsUp, true, [2, 2]), (Worker::LosesAllBlobsOnce, false, [2, 0])]
    {
        let mock = Mock::start(None);
        mock.state().worker = worker;
        mock.fail("WaitExecution", is_forgotten.then(|| Status::not_found("")));
        let client = client(&mock, &[]);
        assert_eq!(run(&client, "step").unwrap(), "worker");
        assert_eq!([mock.calls("Execute"), mock.calls("WaitExecution")], calls);
        client.assert_quiet();
    }
}

#[test]
fn useless_workers_are_given_up_and_the_cache_is_kept() {
    for (worker, tries, phrase) in [
        (Worker::Fails, 3, "works here, but not on a worker"),
        (Worker::WritesNothing, 3, "not the one asked for"),
        (Worker::NeverStarts, 1, "no worker has taken up a step"),
    ] {
        let mock = Mock::start(None);
        mock.state().worker = worker;
        let client = client(&mock, &[("remote_timeout", "1")]);
        assert!((0..5).all(|name| run(&client, &name.to_string()).unwrap() == "here"));
        client.assert_warned_once(phrase);
        assert_eq!([mock.calls("Execute"), mock.calls("UpdateActionResult")], [tries, 5]);
    }
}

#[test]
fn cancelling_ends_the_wait_for_a_worker() {
    let mock = Mock::start(None);
    mock.state().worker = Worker::NeverStarts;
    let client = client(&mock, &[("remote_timeout", "1d")]);
    std::thread::scope(|scope| {
        let step = scope.spawn(|| run(&client, "step"));
        while mock.calls("Execute") == 0 && !step.is_finished() {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        client.engine.cancel();
        assert!(step.join().unwrap().unwrap_err().is::<Cancelled>());
    });
    client.assert_quiet();
}
