use listenmux_wire::{Catalog, Method, Request, VERSION, meta};
use serde_json::json;

#[test]
fn a_request_keeps_what_was_read_of_its_bytes() {
    let params = json!({"name": "a\"b", "_meta": {meta::PROTOCOL_VERSION: VERSION}});
    let body =
        json!({"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}).to_string();
    let request = Request::parse(body.clone().into()).unwrap();
    assert_eq!(request.body(), &body);
    assert_eq!(request.id().unwrap().as_json(), "7");
    assert_eq!(request.method(), Some(&Method::CallTool));
    assert_eq!(request.name().unwrap(), "a\"b");
    assert_eq!(request.params().to_line(), params.to_string());
    assert!(request.check_version().is_ok());
}

#[test]
fn an_empty_request_has_nothing() {
    let request = Request::default();
    assert!(request.id().is_none() && request.method().is_none() && request.name().is_none());
    assert!(request.params().0.is_empty() && request.check_version().is_err());
}

#[test]
fn each_name_has_one_method() {
    assert_eq!(
        Method::named("resources/templates/list"),
        Method::List(Catalog::Templates)
    );
    assert_eq!(
        Method::named("Tools/Call"),
        Method::Other("Tools/Call".into())
    );
    for name in ["tools/call", "tools/list", "tasks/get", "vendor/own"] {
        assert_eq!(Method::named(name).name(), name);
    }
}
