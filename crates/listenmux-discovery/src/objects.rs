//! The little that is kept of a Service and of an EndpointSlice. Whoever wrote them is not trusted.

use std::net::{IpAddr, SocketAddr};

use http::Uri;
use k8s_openapi::api::core::v1::{Service, ServicePort};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::ResourceExt;

pub(crate) const SERVICE_LABEL: &str = "kubernetes.io/service-name";
const MCP_PROTOCOLS: [&str; 2] = ["mcp", "agentgateway.dev/mcp"];
const PATH_ANNOTATIONS: [&str; 3] = [
    "listenmux.io/path",
    "agentgateway.dev/mcp-path",
    "kagent.dev/mcp-service-path",
];
const LONGEST_PATH: usize = 256;

/// An object's namespace and name.
pub(crate) type Key = (String, String);

pub(crate) fn key_of(object: &impl ResourceExt) -> Key {
    (object.namespace().unwrap_or_default(), object.name_any())
}

#[derive(PartialEq)]
pub(crate) struct Offer {
    /// Of two that want one name, the older gets it.
    pub(crate) created: i64,
    pub(crate) target: Result<Target, String>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Target {
    pub(crate) url: Uri,
    /// Slices give the pods' own port under this name.
    pub(crate) port_name: String,
}

impl From<Service> for Offer {
    fn from(service: Service) -> Self {
        Self {
            created: service
                .creation_timestamp()
                .map_or(0, |time| time.0.as_second()),
            target: target_of(&service),
        }
    }
}

fn target_of(service: &Service) -> Result<Target, String> {
    let spec = service.spec.clone().unwrap_or_default();
    if spec.type_.as_deref() == Some("ExternalName") {
        return Err("an ExternalName Service is not followed".to_owned());
    }
    let ports = spec.ports.unwrap_or_default();
    let usable = ports.iter().filter(|port| {
        port.protocol
            .as_deref()
            .is_none_or(|protocol| protocol == "TCP")
    });
    let port = usable
        .min_by_key(|port| rank(port))
        .ok_or("it has no TCP port")?;
    let scheme = if port.app_protocol.as_deref() == Some("https") {
        "https"
    } else {
        "http"
    };
    let (namespace, name) = key_of(service);
    let url = format!(
        "{scheme}://{name}.{namespace}.svc:{}{}",
        port.port,
        path_of(service)?
    );
    Ok(Target {
        url: url.parse().map_err(|_| "its name and port make no URL")?,
        port_name: port.name.clone().unwrap_or_default(),
    })
}

/// The lowest is taken, and of equals the first.
fn rank(port: &ServicePort) -> u8 {
    match (port.app_protocol.as_deref(), port.name.as_deref()) {
        (Some(protocol), _) if MCP_PROTOCOLS.contains(&protocol) => 0,
        (_, Some("mcp")) => 1,
        (_, Some("http")) => 2,
        _ => 3,
    }
}

fn path_of(service: &Service) -> Result<&str, String> {
    let annotated = |key: &'static str| Some((key, service.annotations().get(key)?));
    let Some((key, path)) = PATH_ANNOTATIONS.into_iter().find_map(annotated) else {
        return Ok("/mcp");
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
    let is_path = path.starts_with('/')
        && path.len() <= LONGEST_PATH
        && path.bytes().all(is_plain)
        && !path.contains("//")
        && !path.split('/').any(|segment| matches!(segment, "." | ".."));
    is_path.then_some(path.as_str()).ok_or_else(|| {
        format!("the annotation {key}: expected a path such as /v1/mcp, of at most {LONGEST_PATH} letters, digits and -._~, without `..`")
    })
}

#[derive(PartialEq)]
pub(crate) struct Slice {
    pub(crate) service: Key,
    ports: Vec<(String, u16)>,
    ready: Vec<IpAddr>,
}

impl From<EndpointSlice> for Slice {
    fn from(slice: EndpointSlice) -> Self {
        let name = slice
            .labels()
            .get(SERVICE_LABEL)
            .cloned()
            .unwrap_or_default();
        let ports = slice.ports.iter().flatten().filter_map(|port| {
            let number = u16::try_from(port.port?)
                .ok()
                .filter(|number| *number != 0)?;
            Some((port.name.clone().unwrap_or_default(), number))
        });
        Self {
            service: (slice.namespace().unwrap_or_default(), name),
            ports: ports.collect(),
            ready: slice
                .endpoints
                .iter()
                .filter_map(address_if_ready)
                .collect(),
        }
    }
}

impl Slice {
    pub(crate) fn addresses(&self, port_name: &str) -> impl Iterator<Item = SocketAddr> {
        let port = self
            .ports
            .iter()
            .find(|(name, _)| name == port_name)
            .map(|(_, number)| *number);
        (self.ready.iter()).filter_map(move |address| Some(SocketAddr::new(*address, port?)))
    }
}

fn address_if_ready(endpoint: &Endpoint) -> Option<IpAddr> {
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    // With `publishNotReadyAddresses`, a pod is called ready whatever its state.
    let is_ready = conditions.ready != Some(false)
        && conditions.serving != Some(false)
        && conditions.terminating != Some(true);
    let address = endpoint
        .addresses
        .first()?
        .parse::<IpAddr>()
        .ok()?
        .to_canonical();
    // No pod has such an address, but the gateway's admin port and a cloud's metadata service do.
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    (is_ready && !is_link_local && !address.is_loopback() && !address.is_unspecified())
        .then_some(address)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn url_of(annotations: Value, spec: Value) -> Result<String, String> {
        let metadata = json!({"namespace": "team", "name": "docs", "annotations": annotations});
        let service = from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        target_of(&service).map(|target| target.url.to_string())
    }

    #[test]
    fn a_port_that_is_marked_is_preferred() {
        let (udp, first) = (
            json!({"port": 1, "protocol": "UDP", "appProtocol": "mcp"}),
            json!({"port": 2}),
        );
        let marked = |protocol| json!({"port": 4, "appProtocol": protocol});
        let named = json!({"port": 3, "name": "mcp"});
        for (ports, number) in [
            (json!([udp, first, {"port": 9}]), 2),
            (json!([first, named]), 3),
            (json!([named, marked("mcp")]), 4),
            (json!([named, marked("agentgateway.dev/mcp")]), 4),
        ] {
            let url = url_of(json!({}), json!({"ports": ports}));
            assert_eq!(url, Ok(format!("http://docs.team.svc:{number}/mcp")));
        }
        assert_eq!(
            url_of(json!({}), json!({"ports": [udp]})),
            Err("it has no TCP port".to_owned())
        );
    }

    #[test]
    fn an_annotation_chooses_only_a_path() {
        let spec = json!({"ports": [{"port": 80}]});
        for key in PATH_ANNOTATIONS {
            assert_eq!(
                url_of(json!({key: "/v1/"}), spec.clone()).unwrap(),
                "http://docs.team.svc:80/v1/"
            );
        }
        let long = "/a".repeat(200);
        for path in [
            "",
            "mcp",
            "@example.test/",
            "//x",
            "/a/../b",
            "/%2e%2e",
            "/a?b",
            "/a#b",
            "/${HOME}",
            "/a\r\nb",
            &long,
        ] {
            let refusal = url_of(json!({"listenmux.io/path": path}), spec.clone()).unwrap_err();
            assert!(refusal.contains("listenmux.io/path"), "{path}");
        }
    }

    #[test]
    fn only_ready_pods_are_replicas() {
        let pod = |address, conditions| json!({"addresses": [address], "conditions": conditions});
        let endpoints = [
            pod("10.0.0.1", json!({})),
            pod("10.0.0.2", json!({"ready": false})),
            pod("10.0.0.3", json!({"ready": true, "terminating": true})),
            pod("10.0.0.4", json!({"ready": true, "serving": false})),
            pod("::ffff:127.0.0.1", json!({})),
            pod("169.254.1.1", json!({})),
            pod("example.test", json!({})),
        ];
        let ports = json!([{"name": "metrics", "port": 1}, {"name": "mcp", "port": 2}]);
        let slice =
            json!({"metadata": {}, "addressType": "IPv4", "endpoints": endpoints, "ports": ports});
        let slice = Slice::from(from_value::<EndpointSlice>(slice).unwrap());
        assert_eq!(
            Vec::from_iter(slice.addresses("mcp")),
            [SocketAddr::from(([10, 0, 0, 1], 2))]
        );
        assert_eq!(slice.addresses("other").count(), 0);
    }
}
