//! Every config in the manual and the examples of 0.1.0.

use super::*;

const SEPARATOR: &str = "\n--- # ";

#[tokio::test]
async fn each_is_valid_and_has_the_routes_that_it_had() {
    let file = stored_text("0.1.0/configs.yaml");
    let configs = Vec::from_iter(file.split(SEPARATOR).skip(1));
    assert!(configs.len() > 30);
    for entry in configs {
        let (heading, config) = entry.split_once('\n').unwrap();
        let (origin, routes) = heading.split_once(", routes:").unwrap();
        let name = if config.starts_with('{') {
            "mcp.json"
        } else {
            "listenmux.yaml"
        };
        let mut launch = launch().file(name, config);
        for rest in config.split("${").skip(1) {
            let variable = rest.split('}').next().unwrap();
            if !variable.contains(":-") {
                launch = launch.env(variable, format!("the-value-of-{variable}"));
            }
        }
        let exit = launch.args(["check", "--config", name]).run().await;
        assert_eq!(exit.code, Some(0), "{origin}: {exit:?}");
        let served = (exit.stdout.lines())
            .filter_map(|line| line.strip_prefix("route ")?.split([' ', ':']).next());
        assert!(served.eq(routes.split_whitespace()), "{origin}: {exit:?}");
    }
}
