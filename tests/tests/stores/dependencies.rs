//! An application can take any patch release of the libraries under the stores.

#[test]
fn no_dependency_is_pinned_and_none_is_a_private_part_of_sqlx() {
    for manifest in [include_str!("../../../Cargo.toml"), include_str!("../../../resilience-runtime/Cargo.toml")] {
        for line in manifest.lines().filter(|line| !line.starts_with("resilience-macros")) {
            let is_part_of_sqlx = line.starts_with("sqlx-") || line.contains("package = \"sqlx-");
            assert!(!line.contains("\"=") && !is_part_of_sqlx, "{line}");
        }
    }
}
