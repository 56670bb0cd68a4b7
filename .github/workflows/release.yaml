# Needs the variable REGISTRY (HOST/OWNER) and the secrets REGISTRY_USER and REGISTRY_PASSWORD.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  REGISTRY: ${{ vars.REGISTRY }}
jobs:
  test:
    uses: ./.github/workflows/test.yaml

  build:
    needs: test
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, platform: linux-arm64}
          - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag is the version
        run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -Fx "appVersion: ${GITHUB_REF_NAME#v}" charts/podvisa/Chart.yaml
      - name: Build and push the image, and take its binary
        if: runner.os == 'Linux'
        env:
          USER_NAME: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          image=$REGISTRY/podvisa:${GITHUB_REF_NAME#v}-$PLATFORM
          docker build -t "$image" .
          docker cp "$(docker create "$image"):/podvisa" podvisa
          docker login "${REGISTRY%%/*}" -u "$USER_NAME" --password-stdin <<<"$PASSWORD"
          docker push "$image"
      - name: Build the binary
        if: runner.os == 'macOS'
        run: rustup toolchain install 1.95 && cargo +1.95 build --release --locked && cp target/release/podvisa .
      - run: ./podvisa --version && tar -czf "podvisa-$PLATFORM.tar.gz" podvisa LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: podvisa-*.tar.gz

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - name: Publish the image, the chart and the binaries
        env:
          USER_NAME: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
          GH_TOKEN: ${{ github.token }}
        run: |
          version=${GITHUB_REF_NAME#v}
          image=$REGISTRY/podvisa:$version
          docker login "${REGISTRY%%/*}" -u "$USER_NAME" --password-stdin <<<"$PASSWORD"
          docker buildx imagetools create -t "$image" "$image-linux-amd64" "$image-linux-arm64"

          sed -i "s|^  repository: podvisa$|  repository: $REGISTRY/podvisa|" charts/podvisa/values.yaml
          helm package charts/podvisa --version "$version" --destination dist
          helm registry login "${REGISTRY%%/*}" -u "$USER_NAME" --password-stdin <<<"$PASSWORD"
          helm push "dist/podvisa-$version.tgz" "oci://$REGISTRY/charts"

          sed "s|podvisa:$version|$image|" manifests/podvisa.yaml >dist/podvisa.yaml
          (cd dist && sha256sum podvisa* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --notes-file CHANGELOG.md dist/*
