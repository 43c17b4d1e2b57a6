//! What a refresh token is worth, and how many logins a user may have. Its times are since 1970, since replicas share them.

use std::cmp::Reverse;
use std::time::Duration;

/// How long the refresh token that was replaced last still gives its successor, for clients that refresh in parallel.
pub const GRACE: Duration = Duration::from_secs(30);
/// How long a login goes on while its provider cannot be asked.
pub const LONGEST_OUTAGE: Duration = Duration::from_secs(86_400);
/// A login that is not refreshed for this long is forgotten.
pub const LONGEST_IDLE: Duration = Duration::from_secs(30 * 86_400);
/// How many logins one user may have. Each takes a row of the state.
pub const MAX_LOGINS: usize = 500;
/// How many stay when a user needs room. The gap is how many new logins share the cost of reading them all.
pub const KEPT_LOGINS: usize = 400;
/// An ended login is remembered while its tokens last, so only a rate bounds how many of those one user leaves.
pub const MAX_LOGINS_PER_HOUR: u32 = 1000;

/// Which of one user's logins end to make room: all but the [`KEPT_LOGINS`] that were used last.
pub fn least_recently_used<T>(mut logins: Vec<T>, used_at: impl Fn(&T) -> Duration) -> Vec<T> {
    logins.sort_by_key(|login| Reverse(used_at(login)));
    logins.into_iter().skip(KEPT_LOGINS).collect()
}

/// Adds a login to a user's count of an hour since 1970. `None` if this hour has had its share.
pub fn count_login((hour, count): (u64, u32), now: Duration) -> Option<(u64, u32)> {
    let this_hour = now.as_secs() / 3600;
    let so_far = if hour == this_hour { count } else { 0 };
    (so_far < MAX_LOGINS_PER_HOUR).then(|| (this_hour, so_far + 1))
}

/// Where one login's line of refresh tokens stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lineage {
    /// The number of the newest token.
    pub generation: u64,
    pub rotated_at: Duration,
    /// No answer with the newest token is known to have left, so its client may well have only the one before.
    pub is_undelivered: bool,
    /// When the provider last vouched for the user.
    pub confirmed_at: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Ask the provider, and give out the next token.
    Rotate,
    /// Give out the newest token again.
    Repeat,
    /// Two parties hold the line, and nobody knows which is the thief. It must end.
    Reused,
}

impl Lineage {
    pub fn judge(&self, presented: u64, now: Duration) -> Verdict {
        match self.generation.checked_sub(presented) {
            // A later one is genuine too, and shows that the state has lost a write.
            None | Some(0) => Verdict::Rotate,
            Some(1) if now <= self.rotated_at + GRACE => Verdict::Repeat,
            Some(1) if self.is_undelivered => Verdict::Rotate,
            Some(_) => Verdict::Reused,
        }
    }

    /// The line after a rotation. `None` if the provider has been silent for too long.
    pub fn rotated(&self, presented: u64, is_confirmed: bool, now: Duration) -> Option<Self> {
        let confirmed_at = if is_confirmed { now } else { self.confirmed_at };
        (now <= confirmed_at + LONGEST_OUTAGE).then_some(Self {
            generation: presented.saturating_add(1),
            rotated_at: now,
            is_undelivered: true,
            confirmed_at,
        })
    }

    /// The line once its newest token has been given out. The grace begins at the first time.
    pub fn delivered(self, now: Duration) -> Self {
        Self {
            rotated_at: if self.is_undelivered {
                now
            } else {
                self.rotated_at
            },
            is_undelivered: false,
            ..self
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const FIRST: Lineage = Lineage {
        generation: 1,
        rotated_at: Duration::ZERO,
        is_undelivered: false,
        confirmed_at: Duration::ZERO,
    };

    #[test]
    fn only_the_last_replaced_token_has_a_grace() {
        let now = 100 * SECOND;
        let third = FIRST
            .rotated(1, true, SECOND)
            .unwrap()
            .rotated(2, true, now)
            .unwrap()
            .delivered(now);
        let verdicts = |now| [1, 2, 3, 4].map(|presented| third.judge(presented, now));
        use Verdict::*;
        assert_eq!(verdicts(now + GRACE), [Reused, Repeat, Rotate, Rotate]);
        assert_eq!(
            verdicts(now + GRACE + SECOND),
            [Reused, Reused, Rotate, Rotate]
        );
    }

    #[test]
    fn a_token_is_replaced_only_once_its_successor_has_been_given_out() {
        let undelivered = FIRST.rotated(1, true, SECOND).unwrap();
        let later = 3600 * SECOND;
        assert_eq!(undelivered.judge(1, 2 * SECOND), Verdict::Repeat);
        assert_eq!(undelivered.judge(1, later), Verdict::Rotate);
        assert_eq!(undelivered.judge(0, later), Verdict::Reused);
        assert_eq!(undelivered.rotated(1, true, later).unwrap().generation, 2);

        let twice = undelivered.delivered(later).delivered(later + GRACE);
        assert_eq!(twice.judge(1, later + GRACE), Verdict::Repeat);
        assert_eq!(twice.judge(1, later + GRACE + SECOND), Verdict::Reused);
    }

    #[test]
    fn the_logins_that_were_used_longest_ago_make_room() {
        let ending = |count: usize| {
            let shuffled = (0..count).map(|index| index * 7 % count).collect();
            let mut ending = least_recently_used(shuffled, |&at| at as u32 * SECOND);
            ending.sort();
            ending
        };
        assert_eq!(ending(MAX_LOGINS), Vec::from_iter(0..100));
        assert_eq!(ending(KEPT_LOGINS + 1), [0]);
        assert!(ending(KEPT_LOGINS).is_empty());
    }

    #[test]
    fn each_hour_has_its_own_share_of_logins() {
        let (first, last) = (3600 * SECOND, 7199 * SECOND);
        let spent = (0..MAX_LOGINS_PER_HOUR).try_fold((0, 0), |count, _| count_login(count, first));
        assert_eq!(count_login(spent.unwrap(), last), None);
        assert_eq!(count_login(spent.unwrap(), last + SECOND), Some((2, 1)));
    }

    #[test]
    fn refreshes_do_not_prolong_an_outage() {
        let unconfirmed = FIRST.rotated(1, false, LONGEST_OUTAGE).unwrap();
        let later = LONGEST_OUTAGE + SECOND;
        assert_eq!(unconfirmed.rotated(2, false, later), None);
        assert_eq!(
            unconfirmed.rotated(2, true, later).unwrap().confirmed_at,
            later
        );
    }
}
