# Publishes a tag such as v0.1.0. It needs the repository variables REGISTRY (such as registry.example.com/team) and
# REGISTRY_USER, and the secret REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

env:
  REGISTRY: ${{ vars.REGISTRY }}
  BINARIES: pod-syncer rb-status seed-sync zservice

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  build:
    needs: test
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check that the tag is the workspace's version
        run: grep --quiet --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95
      - run: cargo xtask dist --registry "$REGISTRY" --source "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.architecture }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: arm64
          path: dist
      - uses: actions/download-artifact@v4
        with:
          name: amd64
          path: dist
      - name: List the crates as an SBOM
        uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: dist/flotilla.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - name: Push two-architecture images and the charts
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          version=${GITHUB_REF_NAME#v}
          buildah login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          helm registry login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          for binary in $BINARIES; do
            buildah manifest create "$binary"
            for architecture in amd64 arm64; do
              buildah manifest add "$binary" "oci-archive:dist/$binary-$version-linux-$architecture.image.tar"
            done
            buildah manifest push --all "$binary" "docker://$REGISTRY/$binary:$version"
            helm push "dist/$binary-$version.tgz" "oci://$REGISTRY/charts"
          done
          helm push "dist/tenant-$version.tgz" "oci://$REGISTRY/charts"
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: dist
        run: |
          rm SHA256SUMS
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*
