//! The program, its crates, the deployments and the changelog name one version.

use super::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(name: impl AsRef<Path>) -> String {
    fs::read_to_string(repository().join(name)).unwrap()
}

#[tokio::test]
async fn the_program_prints_it() {
    let exit = launch().args(["--version"]).run().await;
    assert_eq!(exit.stdout, format!("listenmux {VERSION}\n"));
}

#[test]
fn the_chart_the_images_and_the_changelog_have_it() {
    for (file, before) in [
        ("deploy/helm/listenmux/Chart.yaml", "\nversion: "),
        ("deploy/helm/listenmux/Chart.yaml", "\nappVersion: "),
        ("deploy/sidecar/kustomization.yaml", "newTag: "),
        ("deploy/Dockerfile", "--tag listenmux:"),
        ("docs/guides/kubernetes.md", "example.com/listenmux:"),
        ("docs/guides/one-machine.md", " listenmux:"),
    ] {
        let text = read(file);
        let named = text.split(before).skip(1);
        let mut named = Vec::from_iter(named.filter_map(|rest| rest.split_whitespace().next()));
        named.dedup();
        assert_eq!(named, [VERSION], "{file}");
    }
    assert!(read("CHANGELOG.md").contains(&format!("\n## {VERSION}\n")));
}

#[test]
fn each_crate_that_is_packaged_has_it_with_a_description_and_the_licence() {
    let workspace = read("Cargo.toml");
    for folder in fs::read_dir(repository().join("crates")).unwrap() {
        let folder = folder.unwrap().path();
        let (name, manifest) = (
            folder.file_name().unwrap().display(),
            read(folder.join("Cargo.toml")),
        );
        if manifest.contains("\npublish = false") {
            continue;
        }
        for line in [
            "\nversion.workspace = true",
            "\nlicense.workspace = true",
            "\ndescription = ",
        ] {
            assert!(manifest.contains(line), "{name} lacks {line}");
        }
        assert_eq!(
            fs::read_to_string(folder.join("LICENSE")).ok(),
            Some(read("LICENSE")),
            "{name}"
        );
        let dependency =
            format!(r#"{name} = {{ path = "crates/{name}", version = "={VERSION}" }}"#);
        assert!(
            folder.ends_with("listenmux") || workspace.contains(&dependency),
            "{name}"
        );
    }
}
