//! Charging for a buffer as it fills.

use listenmux_core::budget::{Account, Charge, Kind, NoRoom};

/// A call's or a listen's own charge covers this much, so that a full budget cannot break small messages.
const INCLUDED_BYTES: usize = 32 << 10;

/// Keeps a charge in step with the bytes that something holds. Without a payer, it only counts.
#[derive(Debug)]
pub struct Meter {
    payer: Option<Account>,
    kind: Kind,
    bytes: usize,
    charge: Option<Charge>,
}

impl Meter {
    pub fn new(payer: Option<Account>, kind: Kind) -> Self {
        Self {
            payer,
            kind,
            bytes: 0,
            charge: None,
        }
    }

    pub fn add(&mut self, bytes: usize) -> Result<(), NoRoom> {
        self.set(self.bytes.saturating_add(bytes))
    }

    /// On an error, the meter stays as it was.
    pub fn set(&mut self, bytes: usize) -> Result<(), NoRoom> {
        match (&mut self.charge, &self.payer) {
            _ if bytes <= INCLUDED_BYTES => self.charge = None,
            (Some(charge), _) => charge.resize(bytes)?,
            (None, Some(payer)) => self.charge = Some(payer.charge(self.kind, bytes)?),
            (None, None) => {}
        }
        self.bytes = bytes;
        Ok(())
    }

    pub fn clear(&mut self) {
        (self.bytes, self.charge) = (0, None);
    }
}
