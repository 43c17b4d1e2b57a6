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

#[test]
fn a_renamed_request_reads_like_one_that_was_sent_with_that_name() {
    let meta = r#""_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientInfo":{"name":"c"}}"#;
    let arguments = r#""arguments":{"name":"inner"}"#;
    let call = |members: [&str; 3]| {
        let params = members.join(" , ");
        let body = format!(r#"{{"id":7,"method":"tools/call","params":{{{params}}}}}"#);
        Request::parse(body.into()).unwrap()
    };
    for new in ["a", "a much longer name than before", "\"é\n"] {
        let renamed = format!(r#""name":{}"#, serde_json::json!(new));
        for place in 0..3 {
            let with = |name: &str| {
                let mut members = [name, arguments, meta];
                members.rotate_right(place);
                call(members)
            };
            let changed = with(r#""name":"files\u005f_read""#).renamed(new).unwrap();
            assert_eq!(format!("{changed:?}"), format!("{:?}", with(&renamed)));
            assert_eq!(changed.name().unwrap(), new);
            assert_eq!(changed.arguments().unwrap().get(), r#"{"name":"inner"}"#);
        }
    }
    assert!(call([arguments, meta, r#""a":1"#]).renamed("a").is_none());
}

#[test]
fn a_repeated_key_is_found_among_any_number_of_others_and_in_any_spelling() {
    let check = |keys: &[String]| {
        let members = Vec::from_iter(keys.iter().map(|key| format!(r#""{key}":1"#)));
        listenmux_wire::ambiguity::check(format!("{{{}}}", members.join(",")).as_bytes())
    };
    for count in 1..20 {
        for escaped in 0..=count {
            let spelled = |at| match at == escaped {
                true => format!(r"\u006b{at}"),
                false => format!("k{at}"),
            };
            let keys = Vec::from_iter((0..count).map(spelled));
            assert!(check(&keys).is_ok());
            for again in (0..count).flat_map(|at| [format!("k{at}"), format!(r"\u006b{at}")]) {
                let keys = [keys.as_slice(), &[again]].concat();
                assert!(check(&keys).is_err(), "{keys:?}");
            }
        }
    }
}

#[test]
fn a_request_with_two_sets_of_arguments_is_refused() {
    let body = r#"{"id":1,"method":"tools/call","params":{"arguments":{},"arguments":{"a":1}}}"#;
    let error = Request::parse(body.into()).unwrap_err();
    assert!(error.message.contains("ambiguous"), "{error}");
}
