//! Blocking calls from inside tokio.

use std::sync::mpsc;

use keyfold_net::{Client, ClientOptions};
use keyfold_rows::Filter;
use keyfold_table::Event;
use tokio::runtime::Builder;

use crate::harness::{PATIENCE, Scene};

/// Runs `task` as a task, with a client that was connected on the same runtime. A deadlock fails the test.
fn in_task<F>(mut runtime: Builder, task: fn(Client) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let (scene, (report, done)) = (Scene::new(), mpsc::channel());
    let url = scene.server.url();
    std::thread::spawn(move || {
        runtime.enable_all().build().unwrap().block_on(async {
            let client = Client::connect(&url, &ClientOptions::default()).await.unwrap();
            report.send(tokio::spawn(task(client)).await.is_ok())
        })
    });
    assert_eq!(done.recv_timeout(PATIENCE), Ok(true));
}

#[test]
fn a_task_on_a_runtime_of_several_threads_may_block() {
    for workers in [1, 4] {
        let mut runtime = Builder::new_multi_thread();
        runtime.worker_threads(workers);
        in_task(runtime, |client| async move {
            let table = client.store().table("t").unwrap();
            let mut events = table.watch(Filter::all()).unwrap();
            // More than tokio lets a task receive from its channels without yielding.
            for number in 0..200 {
                let written = table.put(number.to_string(), "1").unwrap();
                let cache = client.table("t").unwrap().cache(Filter::all()).wait().unwrap();
                assert_eq!(cache.reaching(&written).wait().unwrap().len(), number + 1);
            }
            assert!(matches!(events.recv(), Ok(Event::Ready(_))));
            assert_eq!(table.scan(Filter::all()).unwrap().count(), 200);
        });
    }
}

#[test]
fn every_way_to_block_the_only_thread_of_a_runtime_is_refused() {
    in_task(Builder::new_current_thread(), |client| async move {
        let table = client.table("t").unwrap();
        let mut events = table.watch(Filter::all()).await.unwrap();
        assert!(matches!(events.recv_async().await, Ok(Event::Ready(_))));
        let mut rows = table.scan(Filter::all()).await.unwrap().into_blocking();
        for refusal in [events.recv().err(), rows.next_row().err(), table.get("a").wait().err()] {
            assert!(refusal.unwrap().to_string().contains("await the reply"));
        }
    });
}
