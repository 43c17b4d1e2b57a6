//! What the state keeps of a subscription. It is a stored format, described in `docs/reference/formats.md`.

use listenmux_auth::Remembered;
use listenmux_wire::events::Subscription;
use serde::{Deserialize, Serialize};

use crate::secret::Secret;

pub(super) const VERSION: u32 = 1;

/// All that is needed to judge a client again, and to ask a server in its name.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subscriber {
    pub principal: Remembered,
    pub route: String,
    /// Whether the path was `/mcp`.
    pub is_via_default: bool,
    /// The request's headers that its server gets, or that are exchanged for a token.
    pub headers: Vec<(String, String)>,
    /// The names of all that its server would have got. Of any other, nobody knows whether the request had it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wanted_headers: Vec<String>,
    pub query: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) version: u32,
    pub(super) holder: String,
    /// In seconds since 1970.
    pub(super) expires_at: f64,
    /// Tells this subscription from an earlier one with the same id.
    pub(super) nonce: String,
    /// [`Terms`], encrypted.
    pub(super) terms: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) subscriber: Subscriber,
    pub(super) subscription: Subscription,
    pub(super) url: String,
    /// Whether the URL has answered the challenge.
    pub(super) is_verified: bool,
    pub(super) secret: Secret,
    /// It signs too, until that time.
    pub(super) former_secret: Option<(Secret, f64)>,
    /// The cursor to start from while there is no [`Progress`].
    pub(super) start: String,
    /// The limit that `maxAgeMs` has set, in seconds since 1970, if the replay had not reached it when the request was answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) not_before: Option<f64>,
    /// The client's cursor, if events after it were lost. The answer that said so may not have arrived.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) gap_after: Option<String>,
    /// An operator has ended it. Its holder has yet to remove it, and to send `terminated`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_ended: bool,
}

/// How far delivery has come. It is written apart from the record, and often.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub(super) nonce: String,
    /// All before it was accepted, declined, or told as a gap.
    pub(super) cursor: String,
    pub(super) status: Status,
}

/// The extension's `deliveryStatus`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) active: bool,
    pub(super) last_delivery_at: Option<String>,
    pub(super) last_error: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) failed_since: Option<String>,
}

/// A record that could be read and decrypted.
#[derive(Clone)]
pub(super) struct Webhook {
    pub(super) id: String,
    pub(super) record: Record,
    pub(super) terms: Terms,
}

impl Webhook {
    /// `stored` counts only if it is of this very subscription.
    pub(super) fn progress(&self, stored: Option<Progress>) -> Progress {
        let at_start = || Progress {
            nonce: self.record.nonce.clone(),
            cursor: self.terms.start.clone(),
            status: Status {
                active: true,
                last_delivery_at: None,
                last_error: None,
                failed_since: None,
            },
        };
        stored
            .filter(|stored| stored.nonce == self.record.nonce)
            .unwrap_or_else(at_start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keeps_its_form<T: Serialize + for<'a> Deserialize<'a>>(text: &str) {
        let value: T = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&value).unwrap(), text);
    }

    #[test]
    fn version_1_opens_whole() {
        keeps_its_form::<Record>(
            r#"{"version":1,"holder":"a","expires_at":1.5,"nonce":"b","terms":"c"}"#,
        );
        keeps_its_form::<Terms>(concat!(
            r#"{"subscriber":{"principal":{"token":{"checker":"a","claims":"{}"}},"route":"b","is_via_default":false,"#,
            r#""headers":[["c","d"]],"query":null},"subscription":{"name":"e","arguments":"{}"},"url":"https://f/","#,
            r#""is_verified":true,"secret":"whsec_g","former_secret":["whsec_h",2.5],"start":"le1.1.0."}"#
        ));
        keeps_its_form::<Progress>(
            r#"{"nonce":"a","cursor":"b","status":{"active":true,"lastDeliveryAt":null,"lastError":"timeout","failedSince":"c"}}"#,
        );
    }
}
