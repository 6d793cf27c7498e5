name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    # The .deb needs the C library that it was built with, or a newer one.
    container: rust:1.94-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # Without the same key each time, no phone could update the app.
      - name: Write the app's signing key
        env:
          KEYSTORE: ${{ secrets.ANDROID_KEYSTORE }}
        run: |
          umask 077
          echo "${KEYSTORE:?set the secret ANDROID_KEYSTORE to the keystore, in Base64}" |
              base64 -d >"$RUNNER_TEMP/android.p12"
      - name: Build
        env:
          PQWG_KEYSTORE_PASSWORD: ${{ secrets.ANDROID_KEYSTORE_PASSWORD }}
          PQWG_TAG: ${{ github.ref_name }}
        run: PQWG_KEYSTORE="$RUNNER_TEMP/android.p12" packaging/release target/dist
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: target/dist

  # Apart, so that nothing which the build runs may write to the repository.
  draft:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
      - name: Draft the release
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: |
          sha256sum --check SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --title "pqwg ${GITHUB_REF_NAME#v}" \
              --notes "See CHANGELOG.md." ./*
