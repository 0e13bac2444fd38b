"""The hub's set-up as a TOML file: `meshgate export` and `meshgate apply`."""
