use std::ops::Range;
use std::panic::catch_unwind;

use crate::sim::schedule::{run_bytes, run_seed};
use crate::sim::{group, parts, tenants};

const QUICK: Range<u64> = 0..3_000;

/// `SEEDS` is a range such as `0..1000000`, or one seed, which is then traced.
fn seeds() -> Range<u64> {
    let Ok(seeds) = std::env::var("SEEDS") else {
        return QUICK;
    };
    let number = |text: &str| text.parse().expect("SEEDS is N or N..M");
    seeds.split_once("..").map_or_else(
        || number(&seeds)..number(&seeds) + 1,
        |(from, to)| number(from)..number(to),
    )
}

/// Runs each seed, and names the one that fails.
fn outcomes<T>(run: fn(u64, bool) -> T) -> impl Iterator<Item = T> {
    let seeds = seeds();
    let is_traced = seeds.end - seeds.start == 1;
    seeds.map(move |seed| {
        catch_unwind(|| run(seed, is_traced)).unwrap_or_else(|_| {
            panic!("seed {seed} failed; trace it with: SEEDS={seed} cargo test -p listenmux-core seeded")
        })
    })
}

#[test]
fn seeded_groups_swallow_no_visible_change() {
    let (seeds, mut wakes, mut spared, mut returns) = (seeds(), 0, 0, 0);
    for tally in outcomes(group::schedule::run_seed) {
        wakes += tally.wakes;
        spared += tally.spared;
        returns += tally.returns;
    }
    println!(
        "{seeds:?}: {wakes} views woken, {spared} spared a hidden change, {returns} returns of an absent member"
    );
    assert!(
        seeds != QUICK || wakes.min(spared).min(returns) > 300,
        "the schedules exercise too little"
    );
}

#[test]
fn seeded_replicas_and_members_fail_alone() {
    let (seeds, mut notifications, mut gaps, mut returns) = (seeds(), 0, 0, 0);
    for world in outcomes(parts::schedule::run_seed) {
        notifications += world.clients.notifications();
        gaps += world.gaps.len();
        returns += world.returns();
    }
    println!(
        "{seeds:?}: {notifications} notifications, {gaps} gaps, {returns} returns of an absent part"
    );
    assert!(
        seeds != QUICK || notifications.min(gaps).min(returns) > 300,
        "the schedules exercise too little"
    );
}

#[test]
fn seeded_tenants_cost_a_polite_one_nothing() {
    let (seeds, mut refusals, mut restrained, mut evictions) = (seeds(), 0, 0, 0);
    for tally in outcomes(tenants::run_seed) {
        refusals += tally.refusals;
        restrained += tally.restrained_periods;
        evictions += tally.evictions as u64;
    }
    println!(
        "{seeds:?}: {refusals} refusals, {restrained} periods of restraint, {evictions} evictions"
    );
    assert!(
        seeds != QUICK || refusals.min(restrained).min(evictions) > 20,
        "the schedules exercise too little"
    );
}

#[test]
fn seeded_schedules_keep_every_promise() {
    let seeds = seeds();
    let (mut clients, mut notifications, mut listens, mut gaps, mut hits) = (0, 0, 0, 0, 0);
    for world in outcomes(run_seed) {
        clients += world.clients().len();
        notifications += world
            .clients()
            .iter()
            .map(|client| client.notifications)
            .sum::<usize>();
        listens += world.log.opens.len();
        gaps += world.log.gaps.len();
        hits += world.store_hits();
    }
    println!(
        "{seeds:?}: {clients} clients, {notifications} notifications, {listens} listens, {gaps} gaps, {hits} hits"
    );
    assert!(
        seeds != QUICK || notifications.min(gaps).min(hits) > 300,
        "the schedules exercise too little"
    );
}

#[test]
fn any_bytes_are_a_schedule() {
    let mut rng = fastrand::Rng::with_seed(1);
    for length in 0..200 {
        run_bytes(
            &std::iter::repeat_with(|| rng.u8(..))
                .take(length)
                .collect::<Vec<_>>(),
            false,
        );
    }
}
