//! How a union grows, folds, splits and shrinks.

use listenmux_core::supervisor::{Failure, MAX_LISTEN_BYTES, Policy};
use listenmux_wire::MAX_URI_BYTES;

use crate::sim::{DEFAULTS, Mood, Step, World, millis, secs, uri};

#[test]
fn a_covered_client_costs_the_server_nothing() {
    let (mut world, _) = World::with_stream(1);
    let second = world.join(["a"]);
    world.wait(secs(60));
    assert!(world.is_open(second) && world.log.opens.len() == 1);
}

#[test]
fn the_listen_is_released_five_seconds_after_its_last_client() {
    let (mut world, first) = World::with_stream(1);
    let second = world.join(["a"]);
    world.apply(Step::Leave(first));
    world.wait(secs(3));
    world.apply(Step::Leave(second));
    assert_eq!(
        world.time_until(|world| world.server.listens() == 0),
        secs(5)
    );
}

#[test]
fn many_keys_whose_client_left_before_their_ack_do_not_linger() {
    for (count, listens) in [(10, 1), (1_500, 0)] {
        let mut world = World::nearby(1);
        let client = world.join((0..count).map(|number| format!("u{number}")));
        world.apply(Step::Leave(client));
        world.wait(secs(1));
        assert_eq!(
            (world.log.opens.len(), world.server.listens()),
            (1, listens)
        );
    }
}

#[test]
fn keys_that_nobody_wants_leave_the_filter() {
    let (mut world, _) = World::with_stream(1);
    let second = world.join(["b", "c"]);
    world.wait(secs(10));
    world.apply(Step::Leave(second));
    world.wait(secs(22));
    assert_eq!(
        (
            world.server.listens(),
            world.log.opens.last().map(|(_, keys)| *keys)
        ),
        (1, Some(1))
    );
}

#[test]
fn a_merge_window_passes_the_first_change_at_once_and_the_last_at_its_end() {
    let (mut world, client) = World::with_stream(1);
    world.apply(Step::SetPolicy(Policy {
        merge_window: secs(1),
        ..DEFAULTS
    }));
    (0..10).for_each(|_| world.apply(Step::Change(uri("a"))));
    world.time_until(|world| world.heard(client) == 1);
    assert_eq!(world.time_until(|world| world.heard(client) == 2), secs(1));
    world.finish();
    assert_eq!(world.heard(client), 2);
}

#[test]
fn five_thousand_clients_each_add_a_uri() {
    const CLIENTS: usize = 5_000;
    for pace in [millis(1), millis(100)] {
        // The world itself checks the number of listens, and that no change is lost.
        let mut world = World::new(DEFAULTS, 1);
        for client in 0..CLIENTS {
            world.join([format!("u{client}")]);
            world.wait(pace);
            if client % 100 == 0 {
                world.apply(Step::Change(uri(&format!("u{}", client / 2))));
            }
        }
        world.time_until(|world| world.is_open(CLIENTS - 1));
        world.wait(secs(20));
        assert_eq!(world.server.listens(), 1);
        assert!((0..CLIENTS).all(|client| world.is_open(client)));
        let namings: usize = world.log.opens.iter().map(|(_, keys)| keys).sum();
        println!(
            "one every {pace:?}: {:.1} namings of each",
            namings as f64 / CLIENTS as f64
        );
        assert!(namings <= 20 * CLIENTS);
        world.finish();
    }
}

#[test]
fn rejected_uris_in_a_crowd_hold_nobody_else_up() {
    let mut world = World::nearby(1);
    for client in 0..2_000 {
        if client % 50 == 7 {
            world.apply(Step::Reject(uri(&format!("u{client}")), Failure::Rejected));
        }
        world.join([format!("u{client}")]);
        world.wait(millis(u64::from(client % 10 == 0)));
    }
    world.wait(secs(25));
    assert!((0..2_000).all(|client| world.is_open(client) == (client % 50 != 7)));
    assert_eq!(world.server.listens(), 1);
}

#[test]
fn a_union_that_outgrows_a_request_is_split() {
    let mut world = World::nearby(1);
    world.apply(Step::LimitWeight(MAX_LISTEN_BYTES));
    for client in 0..10 {
        world
            .join((0..50).map(|index| format!("{:x<MAX_URI_BYTES$}", format!("{client}-{index}"))));
    }
    world.wait(secs(25));
    assert!((0..10).all(|client| world.is_open(client)));
    assert_eq!(world.server.listens(), 2);
    assert!(
        world.log.opens.iter().all(|(_, keys)| *keys > 0),
        "a probe means that a listen was rejected"
    );
}

#[test]
fn a_size_that_the_server_rejected_is_tried_again_after_a_minute() {
    let mut world = World::nearby(1);
    world.apply(Step::LimitWeight(30));
    (0..10).for_each(|client| _ = world.join([format!("u{client}")]));
    world.wait(secs(10));
    assert!((0..10).all(|client| world.is_open(client)) && world.server.listens() > 1);
    world.apply(Step::Relent);
    assert!(world.time_until(|world| world.server.listens() == 1) <= secs(62 + 15));
}

#[test]
fn one_passing_rejection_is_not_taken_for_a_size_limit() {
    let (mut world, _) = World::with_stream(1);
    world.join(["b"]);
    world.wait(secs(1));
    world.apply(Step::Mood(Mood::Failing(Failure::Rejected)));
    world.time_until_next_open();
    world.apply(Step::Mood(Mood::Well));
    for client in 0..100 {
        world.wait(millis(100));
        world.join([format!("u{client}")]);
    }
    world.wait(secs(20));
    assert!(
        world.log.opens.iter().any(|(_, keys)| *keys == 0),
        "no search took place"
    );
    assert!((0..102).all(|client| world.is_open(client)) && world.server.listens() == 1);
}
