//! The budget's rules, one at a time. `sim/tenants.rs` runs them together.

use std::time::Duration;

use listenmux_core::budget::{
    Account, Budget, Charge, Descriptors, HeldDescriptor, Kind, MemoryPolicy, Reading, Restraint,
    Sockets, choose_idle, has_place,
};

const MIB: usize = 1 << 20;

/// Takes charges of one size until one is refused.
fn fill(account: &Account, kind: Kind, bytes: usize) -> Vec<Charge> {
    std::iter::from_fn(|| account.charge(kind, bytes).ok()).collect()
}

#[test]
fn an_account_is_refused_large_things_first_and_small_calls_last() {
    let budget = Budget::new(184 << 20);
    let account = budget.account(1);
    let mut held = Vec::new();
    let steps = [
        (Kind::Store, 1024),
        (Kind::Requests, MIB),
        (Kind::Streams, 1024),
        (Kind::Requests, 1024),
    ];
    let filled = steps.map(|(kind, bytes)| {
        held.extend(fill(&account, kind, bytes));
        account.held() / MIB
    });
    assert_eq!((budget.size() / MIB, filled), (120, [60, 80, 90, 100]));
    assert!(budget.account(2).charge(Kind::Requests, 12 * MIB).is_ok());
    assert_eq!(budget.refusals_of(Kind::Requests), 2);
}

#[test]
fn making_up_identities_does_not_use_up_the_budget() {
    let budget = Budget::new(184 << 20);
    let address = budget.account(0);
    let fill_as = |name| fill(&address.unproven(name), Kind::Requests, 64 << 10);
    let held: Vec<_> = (10..1_000).map(fill_as).collect();
    assert!(budget.account(1).charge(Kind::Requests, 4 * MIB).is_ok());
    drop((held, address));
    assert_eq!(
        (budget.used(), std::sync::Arc::strong_count(&budget)),
        (0, 1),
        "an account is still open"
    );
}

#[test]
fn the_last_tenth_of_a_limit_is_for_those_who_have_few() {
    assert!(has_place(17_999, 17_999, 20_000));
    assert!(!has_place(18_000, 18_000, 20_000));
    assert!(has_place(5, 19_999, 20_000));
    assert!(!has_place(5, 20_000, 20_000));
    assert!(has_place(49, 49, 50), "a small limit is exact");
}

#[test]
fn streams_do_not_pay_for_a_child_that_fills_the_cgroup() {
    let budget = Budget::new(1 << 30);
    let _streams = budget.account(1).charge(Kind::Streams, 200 << 10);
    let evictions_at = |resident| {
        let reading = Reading {
            used: 1_000 << 20,
            limit: 1 << 30,
            resident,
        };
        let mut memory_policy = MemoryPolicy::default();
        let measures = [(); 20].map(|()| memory_policy.decide(&budget, reading, 200));
        assert_eq!(measures[0].restraint, Restraint::NoNewcomers);
        measures.iter().map(|step| step.evictions).sum::<usize>()
    };
    assert_eq!(evictions_at(30 << 20), 0);
    assert!(evictions_at(990 << 20) > 0);
}

#[test]
fn clients_never_get_the_reserved_descriptors() {
    for limit in [64, 100, 256, 1_024, 20_000] {
        let (descriptors, fixed) = (Descriptors::new(limit, 20), 20);
        let mut sockets = Sockets::default();
        while descriptors.may_accept(sockets, usize::MAX) {
            sockets.connections += 1;
        }
        assert!(descriptors.surplus(sockets, usize::MAX) > 0);
        while descriptors.admits_call(sockets, 0) {
            sockets.calls += 1;
        }
        let left = limit - fixed - sockets.connections - sockets.calls;
        assert!(sockets.calls > 0 && left >= 8, "{limit}: {sockets:?}");
    }
}

#[test]
fn one_accounts_calls_leave_descriptors_for_another() {
    let descriptors = Descriptors::new(1_024, 20);
    let mut sockets = Sockets::default();
    while descriptors.admits_call(sockets, sockets.calls) {
        sockets.calls += 1;
        sockets.connections += 1;
    }
    assert!(sockets.calls > 400, "{sockets:?}");
    assert!(descriptors.may_accept(sockets, usize::MAX) && descriptors.admits_call(sockets, 100));
}

/// Takes descriptors until one is refused, each for the account that `next` gives.
fn exhaust(free: usize, next: impl Fn(usize) -> Account) -> Vec<HeldDescriptor> {
    let accounts = (1..=free).rev().map(|free| (next(free), free));
    let admitted = accounts.take_while(|(account, free)| account.may_hold_descriptor(*free));
    admitted
        .map(|(account, _)| account.hold_descriptor())
        .collect()
}

#[test]
fn each_account_leaves_descriptors_for_the_streams_of_the_next() {
    let budget = Budget::new(1 << 30);
    let accounts = [1, 2, 3].map(|owner| budget.account(owner));
    let mut free = 16_000;
    let held = accounts.each_ref().map(|account| {
        let held = exhaust(free, |_| account.clone());
        free -= held.len();
        held
    });
    assert_eq!(held.each_ref().map(Vec::len), [15_000, 938, 59]);
    assert!(!budget.account(4).may_hold_descriptor(0));

    assert!(!accounts[0].may_hold_descriptor(free));
    drop(held);
    assert!(accounts[0].may_hold_descriptor(free));
}

#[test]
fn made_up_identities_leave_descriptors_for_another_address() {
    let budget = Budget::new(1 << 30);
    let address = budget.account(0);
    let held = exhaust(16_000, |number| address.unproven(number as u64));
    assert_eq!(held.len(), 15_500);
    assert!(budget.account(u64::MAX).may_hold_descriptor(500));
}

#[test]
fn the_address_with_the_most_idle_connections_loses_its_oldest() {
    let at = Duration::from_secs;
    let idle = [
        (1, at(0), "a"),
        (2, at(3), "x"),
        (2, at(1), "y"),
        (2, at(2), "z"),
    ];
    assert_eq!(choose_idle(at(9), idle, 3), ["y", "z", "a"]);
    assert!(choose_idle(at(1), idle, 3).is_empty(), "theirs are young");
}

#[test]
fn pressure_that_answers_cause_stops_their_owner_and_no_newcomer() {
    use listenmux_core::budget::{MemoryPolicy, Reading};
    let limit = 256 << 20;
    let budget = Budget::new(limit);
    let (noisy, polite) = (budget.account(1), budget.account(2));
    let _unread = noisy.charge(Kind::Answers, 100 << 20).unwrap();
    let used = limit / 100 * 93;
    MemoryPolicy::default().decide(
        &budget,
        Reading {
            used,
            limit,
            resident: used,
        },
        10,
    );
    assert!(noisy.charge(Kind::Requests, 1 << 10).is_err());
    assert!(polite.charge(Kind::Streams, 1 << 10).is_ok());
}

#[test]
fn newcomers_are_spared_for_a_moment_while_what_sessions_freed_is_still_resident() {
    use listenmux_core::budget::{MemoryPolicy, Reading, Restraint};
    let limit = 256 << 20;
    let (budget, mut memory_policy) = (Budget::new(limit), MemoryPolicy::default());
    let used = limit / 100 * 93;
    let mut restraint = || {
        memory_policy
            .decide(
                &budget,
                Reading {
                    used,
                    limit,
                    resident: used,
                },
                10,
            )
            .restraint
    };
    let sessions = budget.account(1).charge(Kind::Sessions, 100 << 20).unwrap();
    assert_eq!(restraint(), Restraint::NothingLarge);
    drop(sessions);
    let after = [(); 6].map(|()| restraint());
    assert_eq!(after[..5], [Restraint::NothingLarge; 5]);
    assert_eq!(after[5], Restraint::NoNewcomers);
}
