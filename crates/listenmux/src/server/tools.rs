//! A server's tools, as a policy needs to know them.

use listenmux_call::{Credential, Fault};
use listenmux_config::ServerConfig;
use listenmux_policy::{Known, Pins, Tool};
use listenmux_wire::json::Object;
use listenmux_wire::{Catalog, Key, List, Method, Request};

use super::Server;

/// What decides how a route shows a list of tools that is itself the same, apart from its globs.
fn presentation(config: &ServerConfig) -> impl PartialEq {
    let conditions = Vec::from_iter(config.rules().filter(|rule| rule.shapes_lists()));
    // Beside a conditional grant, any other can change what is shown.
    let rules = (!conditions.is_empty()).then_some(&config.access);
    let has_search = config.group().is_some_and(|group| group.search.0.is_some());
    (config.is_pinned, &config.overrides, rules, has_search)
}

impl Server {
    /// Whether it is a group with `search`, and the request calls this one of its two tools.
    pub fn is_own_tool(&self, request: &Request, tool: &str) -> bool {
        self.search.is_some()
            && request.is(&Method::CallTool)
            && request.name().is_some_and(|name| name == tool)
    }

    /// Whether it is the gateway's own tool for linking an account, which no operator need approve.
    pub fn is_stand_in(&self, tool: &Tool) -> bool {
        let links = self
            .links
            .as_ref()
            .filter(|_| tool.name == listenmux_oauth::CONNECT);
        let own =
            links.and_then(|links| Object::parse(links.stand_in_tool().to_string().as_bytes()));
        own.as_ref()
            .and_then(Tool::of)
            .is_some_and(|own| own.is(tool))
    }

    /// Reads its whole list, and shows that to its pins.
    pub async fn fetch_tools(
        &self,
        credential: &Credential,
        pins: Option<&Pins>,
    ) -> Result<Vec<Tool>, Fault> {
        let listing = self
            .catalog
            .fetch(&*self.upstream, credential, Catalog::Tools)
            .await?;
        let mut tools = Vec::from_iter(listing.objects().filter_map(|item| Tool::of(&item)));
        tools.retain(|tool| !self.is_stand_in(tool));
        if let Some(pins) = pins {
            pins.see(&self.name, &tools).await?;
        }
        Ok(tools)
    }

    /// `None` if the server does not list the tool.
    pub async fn definition_of(
        &self,
        credential: &Credential,
        tool: &str,
        pins: Option<&Pins>,
    ) -> Result<Option<Known>, Fault> {
        let version = self
            .audience
            .scopes_of(credential)
            .find_map(|scope| scope.version(&Key::List(List::Tools)));
        self.definitions
            .of(
                credential,
                tool,
                version,
                self.fetch_tools(credential, pins),
            )
            .await
    }

    /// The gateway shows its tools differently, although the server has not changed them.
    pub fn announce_tools(&self) {
        for scope in self.audience.scopes() {
            scope.announce_to_all(List::Tools);
        }
    }

    pub(super) fn shows_tools_like(&self, before: &Self) -> bool {
        let shows_alike = |member: &std::sync::Arc<Self>| {
            let mut earlier = before
                .members
                .iter()
                .filter(|earlier| earlier.name == member.name);
            earlier.all(|earlier| member.shows_tools_like(earlier))
        };
        presentation(&self.config) == presentation(&before.config)
            && (!self.judges_calls && !before.judges_calls || self.members.iter().all(shows_alike))
    }
}
