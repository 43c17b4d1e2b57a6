//! Showing links to an operator, and ending one.

use std::sync::Arc;

use serde::Serialize;

use super::link::{Link, TABLE};
use super::server::LinkedServer;
use crate::failure::Failure;
use crate::shared::Shared;

/// A link without its tokens.
#[derive(Serialize)]
pub struct LinkReport {
    pub id: String,
    pub server: String,
    pub subject: Option<String>,
    pub name: Option<String>,
    issuer: String,
    scopes: Vec<String>,
    /// In seconds since 1970.
    linked_at: u64,
}

impl LinkReport {
    fn of(row: &str, link: &Link) -> Self {
        let holder = &link.holder;
        Self {
            id: row.to_owned(),
            server: holder.server.clone(),
            subject: holder.person.subject.clone(),
            name: holder.person.name.clone(),
            issuer: link.terms.issuer.clone(),
            scopes: link.terms.scopes.clone(),
            linked_at: holder.linked_at.as_secs(),
        }
    }
}

pub(crate) async fn page_of_links(
    Shared { vault, .. }: &Shared,
    cursor: Option<String>,
) -> Result<(Vec<LinkReport>, Option<String>), Failure> {
    let page = vault.state()?.page(TABLE, cursor).await?;
    let mut reports = Vec::new();
    for (row, stored) in &page.entries {
        let link = vault.open::<Link>(TABLE, row, stored).await?;
        reports.extend(link.map(|link| LinkReport::of(row, &link)));
    }
    Ok((reports, page.next))
}

pub(crate) async fn end_link(
    Shared { vault, .. }: &Shared,
    servers: &[Arc<LinkedServer>],
    row: &str,
) -> Result<Option<LinkReport>, Failure> {
    let Some(link) = vault.get::<Link>(TABLE, row).await? else {
        return Ok(None);
    };
    let holder = &link.holder;
    let is_its = |server: &&Arc<LinkedServer>| {
        *server.name == holder.server && server.account(holder.user.as_str().into()).row == row
    };
    match servers.iter().find(is_its) {
        Some(server) => server.unlink(&holder.user).await?,
        // Revoking needs its server's client secret, which must not go to another's authorization server.
        None => {
            vault.remove(TABLE, row).await?;
            for server in servers {
                server.announce_change(row).await?;
            }
        }
    }
    Ok(Some(LinkReport::of(row, &link)))
}
