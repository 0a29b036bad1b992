# The config that a checkout uses until you have one of your own.
# docs/config.md describes every key. A saved change takes effect by itself.

projects:
  gateway:
    description: The source of this gateway
    path: ..  # a relative path starts at this file's folder
    checks:
      test: [python, scripts/run.py, test]
      lint: [python, scripts/run.py, lint]
      typecheck: [python, scripts/run.py, typecheck]

  # shop:
  #   description: Web shop
  #   path: D:\Projects\shop     # no quotes, or single ones, around a Windows path
  #   edit: true                 # edit_files works here, and checks run in a sandbox
  #   commit: true               # an apply may commit
  #   agents: [codex-readonly]   # default: all
  #   deny: ["exports/**"]       # on top of the built-in list of secret files

agents:
  codex-readonly:
    description: Codex in its read-only sandbox. Reads code and runs commands; can't write.
    adapter: codex
    # Without --ignore-rules, an `allow` rule would run its command outside the sandbox.
    # Without windows.sandbox, nothing is confined on Windows. Other systems ignore it.
    args:
      - exec
      - --json
      - -s
      - read-only
      - -c
      - approval_policy='never'
      - --ignore-rules
      - -c
      - windows.sandbox='elevated'

  claude-readonly:
    description: Claude Code with only its reading tools. Can't run commands or write.
    adapter: claude
    # dontAsk alone is not read-only: a project's own settings could allow writes and run hooks.
    args:
      - -p
      - --output-format
      - stream-json
      - --verbose
      - --permission-mode
      - dontAsk
      - --setting-sources=
      - --strict-mcp-config
      - --disable-slash-commands
      - --tools=Read,Grep,Glob
      - --disallowedTools=Read(**/.env),Read(**/.env.*)

  # Agents that write. Each thread works in a private copy, and nothing reaches your project
  # until apply_thread. Remove the leading "# " to turn them on.

  # codex-write:
  #   description: Codex, changing a private copy of the project
  #   adapter: codex
  #   isolation: copy
  #   args:
  #     - exec
  #     - --json
  #     - -s
  #     - workspace-write
  #     - -c
  #     - approval_policy='never'
  #     - --ignore-rules
  #     - -c
  #     - windows.sandbox='elevated'

  # claude-write:
  #   description: Claude Code, editing a private copy of the project. Can't run commands.
  #   adapter: claude
  #   isolation: copy
  #   args:
  #     - -p
  #     - --output-format
  #     - stream-json
  #     - --verbose
  #     - --permission-mode
  #     - acceptEdits
  #     - --setting-sources=
  #     - --strict-mcp-config
  #     - --disable-slash-commands
  #     - --tools=Read,Grep,Glob,Edit,Write
  #     - --disallowedTools=Read(**/.env),Read(**/.env.*)
