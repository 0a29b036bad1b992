#!/usr/bin/env bash
# Install into .cache/ the programs that the tests marked `outside` need. Needs npm and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

# The conformance suite needs Node 22 or later.
if [[ ! -x .cache/nodejs/bin/node ]]; then
    micromamba create --quiet --yes --prefix "$PWD/.cache/nodejs" \
        --override-channels --channel conda-forge 'nodejs>=22'
fi

npm install --prefix .cache/node --no-package-lock --no-audit --no-fund --loglevel error \
    @openai/codex@0.177.3 \
    @anthropic-ai/claude-code@2.1.358 \
    @modelcontextprotocol/sdk@1.32.3 \
    @modelcontextprotocol/conformance@0.2.0-alpha.12

# Debian's own pair, so that the driver matches the browser and Selenium fetches neither.
if ! command -v chromium >/dev/null || ! command -v chromedriver >/dev/null; then
    as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --yes --no-install-recommends chromium chromium-driver
fi
