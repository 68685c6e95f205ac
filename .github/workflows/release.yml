# A tag such as v0.1.0 drafts a release with the command and a wheel for each platform.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { os: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-14, target: aarch64-apple-darwin }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: { python-version: "3.15" }
      - run: rustup default 1.100
      - name: Check that the tag is the version
        run: test "v$(cargo pkgid --package lakewright-cli | sed 's/.*[#@]//')" = "$GITHUB_REF_NAME"

      - name: Build the command
        env:
          NAME: lakewright-${{ github.ref_name }}-${{ matrix.target }}
        run: |
          cargo build --locked --release --package lakewright-cli
          mkdir -p dist "$NAME/completions"
          cp target/release/lakewright LICENSE README.md "$NAME"
          for shell in bash zsh fish; do
            "$NAME/lakewright" completions "$shell" > "$NAME/completions/lakewright.$shell"
          done
          tar -czf "dist/$NAME.tar.gz" "$NAME"

      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: "1.100"
          manylinux: "2_28"
          args: --release --manifest-path python/Cargo.toml --target-dir target/wheel --out dist

      - name: Write and read a table with the wheel
        run: |
          pip install dist/*.whl pyarrow
          python -c "
          import lakewright, pyarrow
          table = lakewright.Table.create('target/smoke', key='id')
          table.upsert(pyarrow.table({'id': [1]}))
          assert table.check()['rows'] == 1"
          target/release/lakewright check target/smoke

      - uses: actions/upload-artifact@v4
        with: { name: "${{ matrix.target }}", path: dist }

  draft:
    needs: build
    runs-on: ubuntu-22.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: { path: dist, merge-multiple: true }
      - run: cd dist && sha256sum -- * > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
