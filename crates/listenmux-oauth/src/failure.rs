//! Why a step of a login or a link did not work.

use http::StatusCode;

/// The errors by which providers say that a grant is over. Any other may pass, or is the operator's to mend.
const ENDING_ERRORS: [&str; 7] = [
    "invalid_grant",
    "access_denied",
    "bad_refresh_token",
    "consent_required",
    "interaction_required",
    "login_required",
    "mfa_required",
];
/// Any text that is in neither list could repeat a token, so it is not passed on.
const OTHER_ERRORS: [&str; 12] = [
    "invalid_client",
    "invalid_client_metadata",
    "invalid_redirect_uri",
    "invalid_request",
    "invalid_scope",
    "invalid_target",
    "not_allowed",
    "server_error",
    "temporarily_unavailable",
    "unauthorized_client",
    "unsupported_grant_type",
    "unsupported_response_type",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outcome {
    Ok,
    /// The user said no.
    Denied,
    /// The request was wrong.
    Rejected,
    /// A code or a refresh token came again, which ended its grant.
    Reused,
    ProviderRefused,
    ProviderDown,
    /// A login was refreshed although the provider could not be asked.
    Unconfirmed,
    StateDown,
}

impl Outcome {
    pub(crate) const ALL: [Self; 8] = [
        Self::Ok,
        Self::Denied,
        Self::Rejected,
        Self::Reused,
        Self::ProviderRefused,
        Self::ProviderDown,
        Self::Unconfirmed,
        Self::StateDown,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Denied => "denied",
            Self::Rejected => "rejected",
            Self::Reused => "reused",
            Self::ProviderRefused => "provider_refused",
            Self::ProviderDown => "provider_down",
            Self::Unconfirmed => "unconfirmed",
            Self::StateDown => "state_down",
        }
    }
}

/// It holds nothing secret.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{cause}")]
pub(crate) struct Failure {
    pub(crate) outcome: Outcome,
    pub(crate) status: StatusCode,
    /// The `error` of OAuth that a client is given.
    pub(crate) code: &'static str,
    /// The `error` that a provider gave.
    pub(crate) providers_code: Option<&'static str>,
    pub(crate) cause: String,
}

impl Failure {
    pub(crate) fn rejected(code: &'static str, cause: impl Into<String>) -> Self {
        Self {
            outcome: Outcome::Rejected,
            status: StatusCode::BAD_REQUEST,
            code,
            providers_code: None,
            cause: cause.into(),
        }
    }

    pub(crate) fn invalid_request(cause: impl Into<String>) -> Self {
        Self::rejected("invalid_request", cause)
    }

    pub(crate) fn invalid_grant(cause: impl Into<String>) -> Self {
        Self::rejected("invalid_grant", cause)
    }

    pub(crate) fn forbidden(cause: impl Into<String>) -> Self {
        Self::rejected("access_denied", cause).with_status(StatusCode::FORBIDDEN)
    }

    pub(crate) fn denied(cause: &str) -> Self {
        Self::forbidden(cause).counted_as(Outcome::Denied)
    }

    pub(crate) fn too_many(what: &str) -> Self {
        let cause = format!("too many {what} from this address: try again in a second");
        Self::rejected("temporarily_unavailable", cause).with_status(StatusCode::TOO_MANY_REQUESTS)
    }

    pub(crate) fn too_many_logins(when: &str) -> Self {
        Self {
            cause: format!("this user has logged in too often {when}: try again later"),
            ..Self::too_many("logins")
        }
    }

    /// A provider gave no answer, or none that can be used.
    pub(crate) fn provider_down(cause: impl Into<String>) -> Self {
        let failure =
            Self::rejected("temporarily_unavailable", cause).counted_as(Outcome::ProviderDown);
        failure.with_status(StatusCode::BAD_GATEWAY)
    }

    /// A provider has said that a grant is over.
    pub(crate) fn provider_refused(cause: impl Into<String>) -> Self {
        Self::invalid_grant(cause).counted_as(Outcome::ProviderRefused)
    }

    /// `what` has answered with a status, and perhaps with an `error`.
    pub(crate) fn of_provider(what: &str, status: StatusCode, error: Option<&str>) -> Self {
        let known =
            (ENDING_ERRORS.into_iter().chain(OTHER_ERRORS)).find(|known| Some(*known) == error);
        let cause = match known {
            Some(known) => format!("{what} answered {known}"),
            None => format!("{what} answered {status}"),
        };
        let may_pass = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        let failure = match known.is_some_and(|known| ENDING_ERRORS.contains(&known)) && !may_pass {
            true => Self::provider_refused(cause),
            false => Self::provider_down(cause),
        };
        Self {
            providers_code: known,
            ..failure
        }
    }

    pub(crate) fn state_down(cause: impl Into<String>) -> Self {
        let failure =
            Self::rejected("temporarily_unavailable", cause).counted_as(Outcome::StateDown);
        failure.with_status(StatusCode::SERVICE_UNAVAILABLE)
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn counted_as(self, outcome: Outcome) -> Self {
        Self { outcome, ..self }
    }

    /// What a user is told. Where the state is concerns only the operator.
    pub(crate) fn public_cause(&self) -> &str {
        match self.outcome {
            Outcome::StateDown => "the gateway cannot use its state just now",
            _ => &self.cause,
        }
    }
}

impl From<listenmux_state::Error> for Failure {
    fn from(error: listenmux_state::Error) -> Self {
        Self::state_down(error.to_string())
    }
}
