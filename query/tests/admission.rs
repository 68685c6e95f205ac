//! The gate on its own, and how a cluster shares out its limit.

use futures::FutureExt;
use lakewright::Config;
use lakewright_query::{Admission, Cluster, Gate, Limits, Load, QueryErrorKind, ServerOptions};
use lakewright_test_servers::eventually;

use crate::support::{Lake, Served, patient};

fn limits(total: usize, per_server: usize) -> Limits {
    Limits { max_queries: total.try_into().ok(), max_queries_per_server: per_server.try_into().ok() }
}

#[test]
fn the_smaller_total_is_shared_among_entry_points_with_one_each_at_least() {
    assert_eq!(limits(0, 0).share(3, 2), None);
    assert_eq!(limits(0, 6).share(3, 2), Some(9));
    assert_eq!(limits(10, 6).share(3, 2), Some(5));
    assert_eq!(limits(100, 6).share(3, 2), Some(9));
    assert_eq!(limits(2, 0).share(3, 3), Some(1));
}

#[test]
fn the_gate_admits_in_order_and_shrinks_without_interrupting() {
    let gate = Gate::new(3);
    gate.set_limit(Some(2));
    let running = [(); 2].map(|()| gate.admit().now_or_never().unwrap().unwrap());
    let [mut first, mut quitter, mut last] = [(); 3].map(|()| gate.admit().boxed());
    assert!([&mut first, &mut quitter, &mut last].into_iter().all(|waiter| waiter.now_or_never().is_none()));
    assert_eq!(gate.admit().now_or_never().unwrap().unwrap_err().kind(), QueryErrorKind::QueueFull);

    gate.set_limit(Some(1));
    drop(quitter);
    assert_eq!(gate.load(), Load { limit: Some(1), running: 2, queued: 2 });
    drop(running);
    assert!((&mut last).now_or_never().is_none());
    let _slot = first.now_or_never().unwrap().unwrap();

    gate.set_limit(None);
    assert!(last.now_or_never().unwrap().is_ok());
    assert_eq!(gate.load(), Load { limit: None, running: 1, queued: 0 });
}

#[test]
fn members_follow_the_limit_and_each_other_without_a_restart() {
    let lake = Lake::new();
    let cluster = Cluster::open(lake.path("cluster").to_str().unwrap(), &Config::new()).unwrap();
    let join = || lake.serve(ServerOptions { admission: Admission::Cluster(cluster.clone()), ..patient() });
    let settle_at = |members: &[Served], share: f64| {
        eventually(&format!("each has {share} slots"), || {
            members.iter().all(|member| member.http.metric("admission_limit") == share)
        });
    };
    let mut members = vec![join(), join()];
    settle_at(&members, f64::INFINITY);
    cluster.set_limits(limits(6, 0)).unwrap();
    settle_at(&members, 3.0);
    members.push(join());
    settle_at(&members, 2.0);
    members.truncate(1);
    settle_at(&members, 6.0);
    assert_eq!(cluster.members().unwrap().len(), 1);
    cluster.set_limits(Limits::default()).unwrap();
    settle_at(&members, f64::INFINITY);
}
