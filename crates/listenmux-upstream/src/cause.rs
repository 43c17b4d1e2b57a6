//! Why a server is down, in words for its operator.

use std::error::Error;
use std::io;

use tokio_rustls::rustls::{self, CertificateError};

/// The kinds of trouble that call for different remedies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Dns,
    Refused,
    Timeout,
    Certificate,
    /// Any other failure of the connection.
    Unreachable,
    Credential,
    WrongPath,
    OtherEra,
    ServerError,
    CannotStart,
    Exited,
}

impl Cause {
    /// For programs.
    pub fn name(self) -> &'static str {
        self.texts().0
    }

    fn texts(self) -> (&'static str, &'static str) {
        match self {
            Self::Dns => ("dns", "DNS does not resolve the host's name"),
            Self::Refused => ("refused", "connection refused"),
            Self::Timeout => ("timeout", "timeout"),
            Self::Certificate => ("certificate", "TLS or its certificate failed"),
            Self::Unreachable => ("unreachable", "the connection failed"),
            Self::Credential => ("credential", "credential rejected or unavailable"),
            Self::WrongPath => ("wrong_path", "wrong path"),
            Self::OtherEra => ("other_era", "a server of the other era"),
            Self::ServerError => ("server_error", "server error"),
            Self::CannotStart => ("cannot_start", "the child cannot start"),
            Self::Exited => ("exited", "the child exited"),
        }
    }

    /// What its operator should do next.
    pub fn advice(self) -> &'static str {
        match self {
            Self::Dns => "check the host's name in `url`",
            Self::Refused | Self::Unreachable => {
                "check that the server runs, and the host and port in `url`"
            }
            Self::Timeout => {
                "check that the server runs and can be reached. A `command` gets only PATH, HOME and its `env`, \
                 so pass on any proxy, CA or registry setting that it needs"
            }
            Self::Certificate => {
                "check the server's certificate, or name its authority in `tls.ca`"
            }
            Self::Credential => "check the server's `headers` or `credential`",
            Self::WrongPath => "check the path in `url`, which usually ends in /mcp",
            Self::OtherEra => "correct or remove the server's `era`",
            Self::ServerError => "read the server's own log",
            Self::CannotStart => {
                "check that the program in `command` is installed, and on the gateway's PATH"
            }
            Self::Exited => {
                "read the child's last lines, and check that `env` gives it what it needs"
            }
        }
    }

    pub(crate) fn takes_no_connection(self) -> bool {
        matches!(self, Self::Dns | Self::Refused | Self::Certificate)
    }

    /// Of a request that got no response.
    pub(crate) fn of_error(error: &(dyn Error + 'static)) -> Self {
        let mut chain = std::iter::successors(Some(error), |error| Error::source(*error));
        chain
            .find_map(Self::of_one_error)
            .unwrap_or(Self::Unreachable)
    }

    fn of_one_error(error: &(dyn Error + 'static)) -> Option<Self> {
        let Some(error) = error.downcast_ref::<io::Error>() else {
            // hyper-util has no type for it.
            return (error.to_string() == "dns error").then_some(Self::Dns);
        };
        let is_tls = (error.get_ref()).is_some_and(|inner| inner.is::<rustls::Error>());
        match error.kind() {
            io::ErrorKind::ConnectionRefused => Some(Self::Refused),
            io::ErrorKind::TimedOut => Some(Self::Timeout),
            _ => is_tls.then_some(Self::Certificate),
        }
    }
}

/// The root of an error, in words. rustls has only the names of its variants for these.
pub(crate) fn describe(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |error| Error::source(*error))
        .last()
        .unwrap_or(error);
    let inner = root
        .downcast_ref::<io::Error>()
        .and_then(io::Error::get_ref);
    match inner.and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            "the certificate's issuer is not trusted".to_owned()
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::Other(other)))
            if other.to_string() == "CaUsedAsEndEntity" =>
        {
            "the certificate is self-signed or a CA's own, and not trusted".to_owned()
        }
        _ => root.to_string(),
    }
}

/// One server's trouble. It has none of an HTTP server's own words, which may repeat a credential.
#[derive(Clone, Debug)]
pub struct Trouble {
    pub cause: Cause,
    pub words: String,
    /// A child's last lines of standard error, redacted.
    pub stderr: Vec<String>,
}

impl Trouble {
    pub(crate) fn new(cause: Cause, detail: &str) -> Self {
        let (_, summary) = cause.texts();
        let words = match cause {
            Cause::Refused | Cause::Dns => summary.to_owned(),
            _ => format!("{summary}: {detail}"),
        };
        Self {
            cause,
            words,
            stderr: Vec::new(),
        }
    }
}

/// Troubles of one kind are one spell in a server's history.
impl PartialEq for Trouble {
    fn eq(&self, other: &Self) -> bool {
        self.cause == other.cause
    }
}
