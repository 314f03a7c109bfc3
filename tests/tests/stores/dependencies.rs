//! An application can take any patch release of the libraries under the stores.

#[test]
fn no_dependency_is_pinned_and_none_is_a_private_part_of_sqlx() {
    for manifest in [include_str!("../../../Cargo.toml"), include_str!("../../../resilience-runtime/Cargo.toml")] {
        for line in manifest.lines().filter(|line| !line.starts_with("resilience-macros")) {
            assert!(!line.contains("\"=") && !line.contains("sqlx-") && !line.contains("sqlx_"), "{line}");
        }
    }
}
